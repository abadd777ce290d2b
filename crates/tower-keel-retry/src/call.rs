//! One call's progress through its attempts. The layer and both closure forms drive this.

use std::time::Duration;

use tower_keel_core::{
    Health, StopReason, Summary, Timing, Verdict,
    protocol::{CallLimits, NextAttempt, Repeatable},
    scope::{self, Mark, Passed, RetryScope, Withdrawal},
    time::{Instant, after, earliest},
};

use crate::{
    RetryPolicy,
    decision::{self, Plan, Situation},
    event::PlannedRetry,
    journal::Journal,
};

#[derive(Debug)]
pub(crate) struct Call {
    policy: RetryPolicy,
    scope: RetryScope,
    limits: CallLimits,
    attempts: u32,
    /// Attempts that were retried transparently.
    uncounted: u32,
    waited: Duration,
    deadline: Option<Instant>,
    expiry: Option<Instant>,
    /// The retry that is being slept for, or was sent last.
    plan: Option<Plan>,
    withdrawal: Option<Withdrawal>,
    /// There while somebody listens and the call has not finished.
    journal: Option<Box<Journal>>,
}

impl Call {
    /// Begins a call with its first attempt.
    pub(crate) fn start(policy: RetryPolicy, limits: CallLimits) -> Self {
        let settings = &policy.0.settings;
        let from_now = |limit: Option<Duration>| limit.map(|limit| after(Instant::now(), limit));
        let expiry = from_now(limits.timeout);
        Self {
            scope: RetryScope::default(),
            attempts: 1,
            uncounted: 0,
            waited: Duration::ZERO,
            deadline: earliest(from_now(settings.max_elapsed), expiry),
            expiry,
            plan: None,
            withdrawal: None,
            journal: Journal::open(&settings.observers),
            limits,
            policy,
        }
    }

    /// When the request's own timeout cuts the call off.
    pub(crate) fn expiry(&self) -> Option<Instant> {
        self.expiry
    }

    pub(crate) fn attempts_left(&self) -> u32 {
        self.limits.max_attempts().saturating_sub(self.attempts - self.uncounted)
    }

    /// Runs a part of the current attempt, in view of the layers beneath.
    pub(crate) fn enter<R>(&mut self, beneath: impl FnOnce() -> R) -> R {
        self.scope.enter(
            Mark { repeat: self.attempts > 1, deadline: self.deadline, expiry: self.expiry },
            beneath,
        )
    }

    /// Ends the current attempt. Gives the next request and the delay before it, or
    /// else finishes the call.
    pub(crate) fn conclude<Req>(
        &mut self,
        verdict: Verdict,
        repeatable: Repeatable,
        replay: impl FnOnce(NextAttempt) -> Option<Req>,
    ) -> Result<(Req, Duration), Summary> {
        if verdict.timing() == Timing::Transparent {
            // The next attempt takes this one's place, and what was paid for it.
            self.uncounted += 1;
        } else {
            let passed = if verdict.ends_call().is_some() { Passed::Surely } else { Passed::Maybe };
            self.scope.report(&verdict, passed);
            if let Some(withdrawal) = self.withdrawal.take() {
                withdrawal.settle(&verdict);
            }
        }
        if let Some(journal) = &mut self.journal {
            journal.attempted(self.attempts, verdict);
        }
        let next = match verdict.ends_call() {
            Some(reason) => Err(reason),
            None => self.arrange_retry(verdict, repeatable, replay),
        };
        next.map_err(|reason| self.finish(reason, Some(&verdict)))
    }

    fn arrange_retry<Req>(
        &mut self,
        verdict: Verdict,
        repeatable: Repeatable,
        replay: impl FnOnce(NextAttempt) -> Option<Req>,
    ) -> Result<(Req, Duration), StopReason> {
        let situation = Situation {
            verdict,
            repeatable,
            attempts_left: self.attempts_left(),
            streak: self.plan.map(|plan| plan.streak).unwrap_or_default(),
            now: Instant::now(),
            deadline: earliest(self.deadline, scope::deadline()),
            rejection: self.scope.rejection(),
        };
        let plan = decision::plan(&self.policy.0, self.limits.backoff.as_ref(), &situation)?;
        if verdict.timing() != Timing::Transparent {
            self.withdrawal = Some(self.scope.withdraw(plan.pace).ok_or(StopReason::BudgetSpent)?);
        }
        // Last, because it may take a streamed body away from the attempt before.
        let next = NextAttempt::new(self.attempts + 1, self.attempts_left() == 1);
        let request = replay(next).ok_or(StopReason::NotReplayable)?;

        self.plan = Some(plan);
        let retry = PlannedRetry { attempt: self.attempts, verdict, delay: plan.delay };
        #[cfg(feature = "tracing")]
        crate::trace::retrying(&retry);
        if let Some(journal) = &mut self.journal {
            journal.planned(&retry);
        }
        Ok((request, plan.delay))
    }

    /// Begins the attempt that was slept for.
    pub(crate) fn resume(&mut self) {
        let delay = self.plan.map_or(Duration::ZERO, |plan| plan.delay);
        self.attempts += 1;
        self.waited = self.waited.saturating_add(delay);
        if let Some(withdrawal) = &mut self.withdrawal {
            withdrawal.mark_sent();
        }
        if let Some(journal) = &mut self.journal {
            journal.resumed(delay);
        }
    }

    /// Finishes a call whose time is up, during an attempt or between two.
    pub(crate) fn expire(&mut self, during_attempt: bool) -> Summary {
        let verdict = Verdict::transient().with_cause("timeout");
        if during_attempt && let Some(journal) = &mut self.journal {
            journal.attempted(self.attempts, verdict);
        }
        self.finish(StopReason::Deadline, Some(&verdict))
    }

    pub(crate) fn finish(&mut self, reason: StopReason, verdict: Option<&Verdict>) -> Summary {
        self.withdrawal = None;
        let summary = Summary::new(self.attempts, self.waited, reason);
        let retried_in_vain =
            self.attempts > 1 && verdict.is_some_and(|verdict| verdict.health() != Health::Healthy);
        if retried_in_vain || reason == StopReason::Declined {
            scope::post_give_up();
        }
        #[cfg(feature = "tracing")]
        crate::trace::finished(&summary, verdict);
        if let Some(journal) = self.journal.take() {
            journal.close(summary);
        }
        summary
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // A second panic, from a hook, would abort the process.
        if self.journal.is_some() && !std::thread::panicking() {
            self.finish(StopReason::Cancelled, None);
        }
    }
}
