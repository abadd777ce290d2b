//! What the sibling crates may do with the public types.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    BoxError, ConfigError, DeadlineExceeded, RejectReason, Rejected, RetryError, Retryable,
    StopReason, Summary, Verdict, VerdictKind,
    internal::{
        chain,
        inspect::Inspector,
        telemetry::printable,
        timeline::Timeline,
        timing::{Reach, Timing},
    },
    rejected::Outlook,
    summary::Story,
};

impl Inspector {
    /// Knows boxed errors and those of the standard library, and no response.
    pub const BASIC: Self = Self { view: chain::view, erase: chain::erase, allowance: |_| None };
}

/// A quota is seldom restored sooner, and one call a minute finds out at little cost.
const REST: Duration = Duration::from_secs(60);

#[doc(hidden)]
impl ConfigError {
    pub fn unless(
        valid: bool,
        setting: &'static str,
        value: impl fmt::Debug,
        allowed: impl fmt::Display,
    ) -> Result<(), Self> {
        if valid {
            return Ok(());
        }
        Err(Self { setting, value: format!("{value:?}"), allowed: allowed.to_string() })
    }

    /// For a value that may hold a credential.
    pub fn secret(setting: &'static str, allowed: &str) -> Self {
        Self { setting, value: String::new(), allowed: allowed.into() }
    }

    pub fn if_none(setting: &'static str, count: u64) -> Result<(), Self> {
        Self::unless(count > 0, setting, count, "at least 1")
    }

    pub fn if_zero(setting: &'static str, time: Duration) -> Result<(), Self> {
        Self::unless(!time.is_zero(), setting, time, "longer than zero")
    }
}

#[doc(hidden)]
impl Summary {
    /// Of a call whose first attempt succeeded.
    pub const AT_ONCE: Self = Self {
        attempts: 1,
        reason: StopReason::Succeeded,
        member: None,
        moves: 0,
        may_have_been_processed: true,
        story: None,
    };

    pub fn new(attempts: u32, reason: StopReason, may_have_been_processed: bool) -> Self {
        Self { attempts, reason, may_have_been_processed, ..Self::AT_ONCE }
    }

    /// Puts it in `error`. Our own errors have room for it, and so stay of their type.
    pub fn explain(self: Box<Self>, mut error: BoxError) -> BoxError {
        if let Some(Rejected { summary, .. }) = error.downcast_mut() {
            *summary = Some(self);
        } else if let Some(DeadlineExceeded(summary)) = error.downcast_mut() {
            *summary = Some(self);
        } else {
            return RetryError::new(error, *self).into();
        }
        error
    }

    pub fn with_timeline(self, timeline: Option<&Timeline>, host: Option<&str>) -> Self {
        let story = timeline.filter(|it| !it.is_empty()).map(|timeline| {
            let has_members = timeline.steps.iter().any(|step| step.member.is_some());
            let host = host.filter(|_| !has_members).map(printable);
            Arc::new(Story { timeline: timeline.clone(), host })
        });
        Self { story, ..self }
    }

    #[inline]
    pub fn with_member(self, member: Option<Arc<str>>, moves: u32) -> Self {
        Self { member, moves, ..self }
    }
}

#[doc(hidden)]
impl Verdict {
    pub fn timeout() -> Self {
        Self::transient().with_cause("timeout")
    }

    /// Whether the attempt counts against the limit on attempts, and for the budgets.
    pub fn counts(&self) -> bool {
        self.timing != Timing::InPlace
    }

    #[inline]
    pub const fn with_inspector(mut self, inspector: &'static Inspector) -> Self {
        self.inspector = inspector;
        self
    }

    pub fn inspector(&self) -> &'static Inspector {
        self.inspector
    }

    pub const fn with_timing(mut self, timing: Timing) -> Self {
        self.timing = timing;
        self
    }

    pub const fn with_reach(mut self, reach: Reach) -> Self {
        self.reach = reach;
        self
    }

    pub const fn reach(&self) -> Reach {
        self.reach
    }

    /// The same outcome, where it speaks only of the attempt's last step. An earlier step, such as the
    /// request before a redirect, may have been processed.
    pub fn of_last_step(self) -> Self {
        let retryable = match self.retryable {
            Retryable::Always => Retryable::IfIdempotent,
            other => other,
        };
        self.with_retryable(retryable).with_reach(self.reach.max(Reach::Unknown))
    }

    /// Whether a caller would take the outcome to mean that the request never left.
    pub fn looks_unsent(&self) -> bool {
        matches!(self.kind, VerdictKind::Unsent | VerdictKind::Refused)
            || self.timing == Timing::Refused
    }

    pub const fn with_horizon(self, time: Duration) -> Self {
        self.with_hint(time).with_timing(Timing::Horizon)
    }

    pub const fn horizon(&self) -> Option<Duration> {
        if let Timing::Horizon = self.timing { self.wait } else { None }
    }

    pub const fn timing(&self) -> Timing {
        self.timing
    }

    /// Leaves a status for the same protocol's `review`. The cause is only a label, which users change.
    pub const fn with_note(mut self, note: u16) -> Self {
        self.note = note;
        self
    }

    pub const fn note(&self) -> u16 {
        self.note
    }

    /// Whether it is a success, and that is final.
    #[inline]
    pub fn is_success(&self) -> bool {
        self.kind == VerdictKind::Success
            && self.retryable == Retryable::Never
            && !self.is_provisional()
    }

    #[inline]
    pub fn is_provisional(&self) -> bool {
        self.timing == Timing::Provisional && self.retryable == Retryable::Never
    }

    /// Why a layer beneath refused the attempt, if one did.
    pub fn refusal(&self) -> Option<RejectReason> {
        self.refusal
    }

    pub fn outlook(&self) -> Outlook {
        self.outlook
    }

    pub const fn unavailable(mut self) -> Self {
        self.is_unavailable = true;
        self
    }

    pub fn is_unavailable(&self) -> bool {
        self.is_unavailable
    }

    pub const fn with_lightness(mut self, is_light: bool) -> Self {
        self.is_light = is_light;
        self
    }

    pub fn is_light(&self) -> bool {
        self.is_light
    }

    /// The retry counts these for a call, and the cooldown reads that count.
    pub fn asks_to_wait(&self) -> bool {
        self.kind() == VerdictKind::Throttled || self.hint().is_some()
    }

    /// How long that refusal is expected to hold.
    pub fn refused_for(&self) -> Duration {
        self.wait.filter(|_| self.timing == Timing::Refused).unwrap_or_default()
    }

    /// How long to leave the backend alone, if its account can't serve such calls.
    pub fn rest(&self) -> Option<Duration> {
        (self.timing == Timing::Elsewhere).then(|| self.wait.unwrap_or(REST))
    }

    /// Whether the backend did no work on the request, and another may take it.
    pub fn is_for_another(&self) -> bool {
        matches!(self.timing, Timing::Elsewhere | Timing::Misfit | Timing::Refused)
    }

    /// What it means where another backend could be asked, which need not share this one's fault.
    pub fn with_other_backends(self) -> Self {
        match (self.retryable, self.kind) {
            (Retryable::Never, VerdictKind::Broken) => self.with_retryable(Retryable::IfIdempotent),
            (Retryable::Never, _) if self.is_for_another() => {
                let unprocessed = self.with_retryable(Retryable::Always);
                if self.may_have_been_processed() {
                    unprocessed.of_last_step()
                } else {
                    unprocessed
                }
            }
            _ => self,
        }
    }

    /// Why this verdict ends a call whatever the policy, if it does.
    #[inline]
    pub fn ends_call(&self) -> Option<StopReason> {
        Some(match (self.retryable, self.refusal) {
            (Retryable::IfIdempotent | Retryable::Always, _) => return None,
            (Retryable::Declined, _) => StopReason::Declined,
            (_, Some(rejection)) => rejection.into(),
            _ if self.kind == VerdictKind::Success => StopReason::Succeeded,
            _ => StopReason::NotRetryable,
        })
    }
}

#[doc(hidden)]
impl Rejected {
    /// Another process may take the call after the shortest wait that `Retry-After` can ask for.
    pub fn shutting_down() -> Self {
        Self::new(RejectReason::ShuttingDown, Duration::from_secs(1))
    }

    pub fn with_forcing(mut self, is_forced: bool) -> Self {
        self.is_forced = is_forced;
        self
    }

    pub fn with_outlook(mut self, outlook: Outlook) -> Self {
        self.outlook = outlook;
        self
    }
}
