use std::{error::Error, fmt, time::Duration};

use crate::internal::chain;

/// A local refusal: the request was not sent.
///
/// A client finds it in the error's source chain, with [`Rejected::find`]. A
/// server's response carries it as an extension.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rejected {
    reason: RejectReason,
    retry_after: Duration,
}

/// Why a request was [`Rejected`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectReason {
    /// The circuit is open, or half-open with all its probes out.
    CircuitOpen,
    /// The server asked for a pause that is longer than this call may wait.
    Cooldown,
}

impl Rejected {
    /// A rejection that is expected to hold for `retry_after`.
    pub fn new(reason: RejectReason, retry_after: Duration) -> Self {
        Self { reason, retry_after }
    }

    /// The rejection that is `error` or one of its sources.
    ///
    /// For a `BoxError`, pass `&*error`.
    pub fn find<'e>(error: &'e (dyn Error + 'static)) -> Option<&'e Self> {
        chain::find(error)
    }

    /// Why the request was refused.
    pub fn reason(&self) -> RejectReason {
        self.reason
    }

    /// How long to wait before calling again.
    pub fn retry_after(&self) -> Duration {
        self.retry_after
    }
}

impl RejectReason {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::CircuitOpen => "circuit open",
            Self::Cooldown => "cooling down",
        }
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = self.reason.as_str();
        write!(f, "{reason}: try again in {:.1?}", self.retry_after)
    }
}

impl Error for Rejected {}
