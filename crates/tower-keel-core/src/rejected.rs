use std::{
    error::Error,
    fmt,
    hash::{Hash, Hasher},
    time::Duration,
};

use crate::internal::sources;

/// A local refusal: the request was not sent.
///
/// A client finds it in the error's source chain, with [`Rejected::find`]. A
/// server's response carries it as an extension.
#[derive(Clone, Eq)]
pub struct Rejected {
    reason: RejectReason,
    // In a `Duration` these would take 8 bytes more, in every future of a stack with a breaker.
    seconds: u64,
    nanos: u32,
    pub(crate) outlook: Outlook,
}

/// Whether another attempt may soon be let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Nothing will end the rejection soon.
    Lasting,
    /// A probe goes once the rejection has ended.
    ProbeAtEnd,
    /// A probe may end it at any moment.
    Passing,
}

/// By what its methods show.
impl PartialEq for Rejected {
    fn eq(&self, other: &Self) -> bool {
        (self.reason, self.retry_after()) == (other.reason, other.retry_after())
    }
}

impl Hash for Rejected {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.reason, self.retry_after()).hash(state);
    }
}

/// Why a request was [`Rejected`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectReason {
    /// The circuit is open, or half-open with no place for another probe.
    CircuitOpen,
    /// The server's pause, or the wait for a turn at its rate, is longer than this call may wait, or the
    /// queue is full.
    Cooldown,
    /// A failover has discovered no member yet.
    NoMembers,
    /// A limit on concurrency has shed the call.
    Overloaded,
}

impl Rejected {
    /// A rejection that is expected to hold for `retry_after`.
    pub fn new(reason: RejectReason, retry_after: Duration) -> Self {
        let (seconds, nanos) = (retry_after.as_secs(), retry_after.subsec_nanos());
        Self { reason, seconds, nanos, outlook: Outlook::Lasting }
    }

    /// The rejection that is `error` or one of its sources.
    ///
    /// For a `BoxError`, pass `&*error`.
    pub fn find<'e>(error: &'e (dyn Error + 'static)) -> Option<&'e Self> {
        sources::find(error)
    }

    /// Why the request was refused.
    pub fn reason(&self) -> RejectReason {
        self.reason
    }

    /// How long to wait before calling again.
    pub fn retry_after(&self) -> Duration {
        Duration::new(self.seconds, self.nanos)
    }
}

impl RejectReason {
    /// In words, such as `circuit open`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CircuitOpen => "circuit open",
            Self::Cooldown => "cooling down",
            Self::NoMembers => "no member discovered",
            Self::Overloaded => "overloaded",
        }
    }
}

impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("reason", &self.reason)
            .field("retry_after", &self.retry_after())
            .finish()
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = self.reason.as_str();
        write!(f, "{reason}: try again in {:.1?}", self.retry_after())
    }
}

impl Error for Rejected {}
