use std::{
    error::Error,
    fmt,
    hash::{Hash, Hasher},
    time::Duration,
};

use crate::{Summary, internal::sources};

/// A local refusal: the request was not sent.
///
/// A client finds it in the error's source chain, with [`Rejected::find`]. A
/// server's response carries it as an extension. That of a preset or a config's layer also prints the call's [`Summary`].
#[derive(Clone, Eq)]
pub struct Rejected {
    reason: RejectReason,
    retry_after: Duration,
    pub(crate) outlook: Outlook,
    pub(crate) is_forced: bool,
    pub(crate) summary: Option<Box<Summary>>,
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
        (self.label(), self.retry_after()) == (other.label(), other.retry_after())
    }
}

impl Hash for Rejected {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.label(), self.retry_after()).hash(state);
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
    /// The stack is shutting down, and the call would have had to wait.
    ShuttingDown,
}

impl Rejected {
    /// A rejection that is expected to hold for `retry_after`.
    pub fn new(reason: RejectReason, retry_after: Duration) -> Self {
        Self { reason, retry_after, outlook: Outlook::Lasting, is_forced: false, summary: None }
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

    /// Whether somebody has forced the circuit open, so that no wait will end the rejection.
    pub fn is_forced(&self) -> bool {
        self.is_forced
    }

    pub(crate) fn label(&self) -> &'static str {
        if self.is_forced { "circuit forced open" } else { self.reason.as_str() }
    }

    /// How long to wait before calling again.
    pub fn retry_after(&self) -> Duration {
        self.retry_after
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
            Self::ShuttingDown => "shutting down",
        }
    }
}

impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("reason", &self.reason)
            .field("retry_after", &self.retry_after())
            .field("is_forced", &self.is_forced)
            .field("summary", &self.summary)
            .finish()
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label())?;
        if !self.is_forced && self.reason != RejectReason::ShuttingDown {
            write!(f, ": try again in {:.1?}", self.retry_after())?;
        }
        self.summary.iter().try_for_each(|summary| write!(f, "; {summary}"))
    }
}

impl Error for Rejected {}
