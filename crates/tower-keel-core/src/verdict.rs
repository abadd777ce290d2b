use std::time::Duration;

use crate::{
    Cause, RejectReason, Rejected,
    internal::{
        inspect::Inspector,
        timing::{Reach, Timing},
    },
    rejected::Outlook,
};

/// What one attempt's outcome means, to the retry, the breaker and the budget.
///
/// | Verdict | Example | Retried | Breaker counts |
/// |---|---|---|---|
/// | [`success`](Self::success) | 200 | no | healthy |
/// | [`permanent`](Self::permanent) | 400, 404, 501 | no | healthy |
/// | [`quota_spent`](Self::quota_spent) | an LLM API's `insufficient_quota` | only at another member | healthy |
/// | [`local`](Self::local) | the caller's own body failed | no | nothing |
/// | [`throttled`](Self::throttled) | 429 | yes | nothing |
/// | [`unsent`](Self::unsent) | connection refused | yes | failure |
/// | [`transient`](Self::transient) | 503, reset, timeout | if safe to repeat | failure |
/// | [`broken`](Self::broken) | bad certificate, unknown error | no | failure |
/// | [`refused`](Self::refused) | an open circuit | after the next probe | nothing |
///
/// The last two columns can be set apart. An expired token calls for a retry,
/// yet the backend is healthy:
///
/// ```
/// use tower_keel::{Health, Retryable, Verdict};
///
/// let expired = Verdict::permanent().with_retryable(Retryable::Always);
/// assert_eq!(expired.health(), Health::Healthy);
/// ```
// Not `PartialEq`: a 503's would differ from `transient()` by its cause.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Verdict {
    pub(crate) kind: VerdictKind,
    pub(crate) retryable: Retryable,
    health: Health,
    /// The hint, unless the timing says that it is a horizon or the length of a refusal.
    pub(crate) wait: Option<Duration>,
    pub(crate) refusal: Option<RejectReason>,
    cause: Cause,
    pub(crate) timing: Timing,
    pub(crate) reach: Reach,
    pub(crate) outlook: Outlook,
    /// The outcome says that the backend is not there, and so is about no one request.
    pub(crate) is_unavailable: bool,
    /// The response takes nothing from other calls if it is kept through a backoff.
    pub(crate) is_light: bool,
    pub(crate) note: u16,
    pub(crate) inspector: &'static Inspector,
}

/// The row of the [`Verdict`] table that a verdict started from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VerdictKind {
    /// See [`Verdict::success`].
    Success,
    /// See [`Verdict::permanent`].
    Permanent,
    /// See [`Verdict::local`].
    Local,
    /// See [`Verdict::throttled`].
    Throttled,
    /// See [`Verdict::unsent`].
    Unsent,
    /// See [`Verdict::transient`].
    Transient,
    /// See [`Verdict::broken`].
    Broken,
    /// See [`Verdict::refused`].
    Refused,
}

/// Whether an outcome calls for another attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Retryable {
    /// It does not.
    Never,
    /// It might, but the server asked for no retry.
    Declined,
    /// Only if the request is idempotent, since it may have been processed.
    IfIdempotent,
    /// It does, whatever the request.
    Always,
}

/// What an outcome tells a breaker about the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Health {
    /// The backend did its job.
    Healthy,
    /// The backend failed.
    Failure,
    /// Nothing: the attempt is not counted.
    Unknown,
}

impl Verdict {
    const fn new(
        kind: VerdictKind,
        retryable: Retryable,
        health: Health,
        label: &'static str,
    ) -> Self {
        Self {
            kind,
            retryable,
            health,
            wait: None,
            refusal: None,
            timing: Timing::Backoff,
            reach: match kind {
                VerdictKind::Throttled | VerdictKind::Unsent | VerdictKind::Refused => {
                    Reach::Unprocessed
                }
                _ => Reach::Unknown,
            },
            outlook: Outlook::Lasting,
            is_unavailable: matches!(kind, VerdictKind::Unsent),
            is_light: false,
            note: 0,
            inspector: &Inspector::BASIC,
            cause: Cause::new(label),
        }
    }

    /// The call did what was asked.
    pub const fn success() -> Self {
        Self::new(VerdictKind::Success, Retryable::Never, Health::Healthy, "success")
    }

    /// The backend said no, and would again.
    pub const fn permanent() -> Self {
        Self::new(VerdictKind::Permanent, Retryable::Never, Health::Healthy, "permanent")
    }

    /// The backend did not process the request, and waiting will not change that. Its kind is
    /// permanent, but a `Failover` moves on. Once a second call confirms it, that member is asked last for a minute
    /// or for the [hint](Self::with_hint).
    pub const fn quota_spent() -> Self {
        Self::new(VerdictKind::Permanent, Retryable::Never, Health::Healthy, "quota exhausted")
            .with_timing(Timing::Elsewhere)
            .with_reach(Reach::Unprocessed)
    }

    /// The fault is on the caller's side.
    pub const fn local() -> Self {
        Self::new(VerdictKind::Local, Retryable::Never, Health::Unknown, "local")
    }

    /// The backend asks the caller to slow down, and did not process the request.
    pub const fn throttled() -> Self {
        Self::new(VerdictKind::Throttled, Retryable::Always, Health::Unknown, "throttled")
    }

    /// The attempt failed before the backend could process it.
    pub const fn unsent() -> Self {
        Self::new(VerdictKind::Unsent, Retryable::Always, Health::Failure, "unsent")
    }

    /// The attempt failed in a way that may pass, and may have been processed.
    pub const fn transient() -> Self {
        Self::new(VerdictKind::Transient, Retryable::IfIdempotent, Health::Failure, "transient")
    }

    /// The attempt failed in a way that a retry won't mend.
    pub const fn broken() -> Self {
        Self::new(VerdictKind::Broken, Retryable::Never, Health::Failure, "broken")
    }

    /// A layer beneath refused to send the attempt. It is retried only if a probe may soon end the rejection.
    pub fn refused(rejected: &Rejected) -> Self {
        let reason = rejected.reason();
        let retryable = match rejected.outlook {
            Outlook::Lasting => Retryable::Never,
            Outlook::ProbeAtEnd | Outlook::Passing => Retryable::Always,
        };
        let refused = Self::new(VerdictKind::Refused, retryable, Health::Unknown, rejected.label());
        Self {
            refusal: Some(reason),
            wait: Some(rejected.retry_after()),
            timing: Timing::Refused,
            outlook: rejected.outlook,
            ..refused
        }
    }

    /// Sets the least time to wait before the next attempt. Zero is no hint.
    pub const fn with_hint(mut self, wait: Duration) -> Self {
        self.wait = if wait.is_zero() { None } else { Some(wait) };
        if let Timing::Horizon | Timing::Refused = self.timing {
            self.timing = Timing::Backoff;
        }
        self
    }

    /// Sets whether the outcome is retried.
    pub const fn with_retryable(mut self, retryable: Retryable) -> Self {
        self.retryable = retryable;
        self
    }

    /// Sets what a breaker counts.
    pub const fn with_health(mut self, health: Health) -> Self {
        self.health = health;
        self
    }

    /// Names what happened, for hooks and logs.
    pub fn with_cause(mut self, cause: impl Into<Cause>) -> Self {
        self.cause = cause.into();
        self
    }

    /// The kind of outcome.
    pub const fn kind(&self) -> VerdictKind {
        self.kind
    }

    /// Whether the outcome calls for another attempt.
    pub const fn retryable(&self) -> Retryable {
        self.retryable
    }

    /// Whether the backend may have acted on the request. `false` means that it surely has not.
    pub const fn may_have_been_processed(&self) -> bool {
        !matches!(self.reach, Reach::Unprocessed)
    }

    /// What a breaker counts.
    pub const fn health(&self) -> Health {
        self.health
    }

    /// The least time to wait before the next attempt, if the outcome named one.
    pub const fn hint(&self) -> Option<Duration> {
        if let Timing::Horizon | Timing::Refused = self.timing { None } else { self.wait }
    }

    /// What happened. Unless one was set, this is the name of the kind.
    pub const fn cause(&self) -> Cause {
        self.cause
    }
}

/// The answer of a predicate: `true` is transient, `false` permanent.
impl From<bool> for Verdict {
    fn from(retry: bool) -> Self {
        if retry { Self::transient() } else { Self::permanent() }
    }
}
