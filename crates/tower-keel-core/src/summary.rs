use std::{fmt, sync::Arc, time::Duration};

use crate::RejectReason;

/// How a call went, over all its attempts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Summary {
    pub(crate) attempts: u32,
    pub(crate) waited: Duration,
    pub(crate) reason: StopReason,
    pub(crate) member: Option<Arc<str>>,
    pub(crate) moves: u32,
    pub(crate) may_have_been_processed: bool,
}

impl Summary {
    /// The attempts made, including the first and one that a breaker rejected. A pass through the
    /// members of a `Failover` is one attempt.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The sum of the delays between those attempts.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// Why there was no further attempt.
    pub fn reason(&self) -> StopReason {
        self.reason
    }

    /// Whether a backend may have acted on any attempt, whatever the last one's outcome says. `false`
    /// means that none has, so the call can be made anew.
    pub fn may_have_been_processed(&self) -> bool {
        self.may_have_been_processed
    }

    /// The member of a `Failover` whose outcome the caller got. `None` if all rejected the call.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// How often a `Failover` went on to another member after a failure. Skipping one is no move.
    pub fn moves(&self) -> u32 {
        self.moves
    }
}

/// Why a call made no further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The last attempt succeeded.
    Succeeded,
    /// A retry would not change the outcome.
    NotRetryable,
    /// The server asked for no retry.
    Declined,
    /// The server may have processed the request, and it is not idempotent.
    UnsafeToRepeat,
    /// The request could not be produced again.
    NotReplayable,
    /// All attempts were used.
    Exhausted,
    /// The server asked for a longer wait than the policy allows.
    HintTooLong,
    /// The next attempt would have started too late.
    Deadline,
    /// The circuit was open, or would still have been at the next attempt.
    CircuitOpen,
    /// A cooldown would have held the attempt back for too long.
    Cooldown,
    /// A limit on concurrency shed the attempt.
    Overloaded,
    /// A retry budget had nothing left.
    BudgetSpent,
    /// The inner service's `poll_ready` failed, or a failover had no member.
    NotReady,
    /// The caller dropped the call.
    Cancelled,
    /// The response failed after the caller had been given its head, as in gRPC's trailers.
    Committed,
}

impl From<RejectReason> for StopReason {
    fn from(reason: RejectReason) -> Self {
        match reason {
            RejectReason::CircuitOpen => Self::CircuitOpen,
            RejectReason::Cooldown => Self::Cooldown,
            RejectReason::NoMembers => Self::NotReady,
            RejectReason::Overloaded => Self::Overloaded,
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Succeeded => "succeeded",
            Self::NotRetryable => "not retryable",
            Self::Declined => "declined by the server",
            Self::UnsafeToRepeat => "unsafe to repeat",
            Self::NotReplayable => "not replayable",
            Self::Exhausted => "attempts exhausted",
            Self::HintTooLong => "hint too long",
            Self::Deadline => "deadline",
            Self::CircuitOpen => "circuit open",
            Self::Cooldown => "cooling down",
            Self::Overloaded => "overloaded",
            Self::BudgetSpent => "budget spent",
            Self::NotReady => "service not ready",
            Self::Cancelled => "cancelled",
            Self::Committed => "committed",
        })
    }
}
