//! The attempts and waits of a call, as its [`Summary`](crate::Summary) lists them.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    Cause,
    internal::{telemetry::printable_member, time::Instant},
};

/// These causes name only where an attempt failed, which alone would read like a success.
const STAGES: [&str; 5] = ["connect", "tls", "proxy authentication", "request body", "redirect"];

/// An attempt or a wait in a call's [timeline](crate::Summary::timeline).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Step {
    pub(crate) kind: StepKind,
    pub(crate) member: Option<Arc<str>>,
    pub(crate) began: Instant,
    pub(crate) duration: Duration,
}

/// What a call was doing during a [`Step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StepKind {
    /// An attempt was out, and ended like this, such as with `status 503`. One that was dropped is `cut off`.
    Attempt(Cause),
    /// A layer would not send an attempt, such as for `circuit open`.
    Rejected(Cause),
    /// It waited.
    Wait(WaitCause),
}

/// Why a call waited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitCause {
    /// The retry policy's own delay.
    Backoff,
    /// The server said when to come back.
    Hint,
    /// A cooldown or a limit on concurrency held it back.
    Queue,
    /// For the next probe of an open circuit.
    OpenCircuit,
    /// For the retry budget.
    Budget,
    /// For the service, or any member of a failover, to be ready.
    Readiness,
}

impl Step {
    /// What the call was doing, and how that ended.
    pub fn kind(&self) -> StepKind {
        self.kind
    }

    /// The member of a `Failover` that it was at.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// How long it took. An attempt ends with the response's head.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

// Its member's name may be a URL with a credential.
impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.to_string()).finish()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(member) = self.member() {
            write!(f, "[{}] ", printable_member(member))?;
        }
        let duration = Rounded(self.duration);
        match self.kind {
            StepKind::Attempt(cause) if STAGES.contains(&cause.label()) => {
                write!(f, "{cause} failed after {duration}")
            }
            StepKind::Attempt(cause) => write!(f, "{cause} after {duration}"),
            StepKind::Rejected(cause) => write!(f, "rejected ({cause})"),
            StepKind::Wait(cause) => write!(f, "waited {duration} ({cause})"),
        }
    }
}

impl fmt::Display for WaitCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Backoff => "backoff",
            Self::Hint => "hint",
            Self::Queue => "queue",
            Self::OpenCircuit => "open circuit",
            Self::Budget => "budget",
            Self::Readiness => "not ready",
        })
    }
}

/// Prints as `480ms` or `39.6s`.
pub(crate) struct Rounded(pub(crate) Duration);

impl fmt::Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_millis() {
            millis @ ..1000 => write!(f, "{millis}ms"),
            _ => write!(f, "{:.1?}", self.0),
        }
    }
}
