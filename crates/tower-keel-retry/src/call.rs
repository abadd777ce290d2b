//! One call's progress through its attempts. The layer and both closure forms drive this.

use std::time::Duration;

use tower_keel_core::{
    StopReason, Summary, Verdict,
    protocol::{CallLimits, NextAttempt, Repeatable},
    scope::{self, Mark, RetryScope, Withdrawal},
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
    waited: Duration,
    deadline: Option<Instant>,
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
        Self {
            scope: RetryScope::default(),
            limits,
            attempts: 1,
            waited: Duration::ZERO,
            deadline: settings.max_elapsed.map(|limit| after(Instant::now(), limit)),
            plan: None,
            withdrawal: None,
            journal: Journal::open(&settings.observers),
            policy,
        }
    }

    pub(crate) fn attempts_left(&self) -> u32 {
        self.limits.max_attempts().saturating_sub(self.attempts)
    }

    /// Runs a part of the current attempt, in view of the layers beneath.
    pub(crate) fn enter<R>(&mut self, beneath: impl FnOnce() -> R) -> R {
        self.scope.enter(Mark { repeat: self.attempts > 1, deadline: self.deadline }, beneath)
    }

    /// Ends the current attempt. Gives the next request and the delay before it, or
    /// else finishes the call.
    pub(crate) fn conclude<Req>(
        &mut self,
        verdict: Verdict,
        repeatable: Repeatable,
        replay: impl FnOnce(NextAttempt) -> Option<Req>,
    ) -> Result<(Req, Duration), Summary> {
        self.scope.report(&verdict);
        if let Some(withdrawal) = self.withdrawal.take() {
            withdrawal.settle(&verdict);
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
            attempts: self.attempts,
            attempts_left: self.attempts_left(),
            last_backoff: self.plan.map(|plan| plan.backoff),
            now: Instant::now(),
            deadline: earliest(self.deadline, scope::deadline()),
            open_until: self.scope.open_until(),
        };
        let plan = decision::plan(&self.policy.0, &situation)?;
        let withdrawal = self.scope.withdraw(plan.pace).ok_or(StopReason::BudgetSpent)?;
        // Last, because it may take a streamed body away from the attempt before.
        let next = NextAttempt::new(self.attempts + 1, self.attempts_left() == 1);
        let request = replay(next).ok_or(StopReason::NotReplayable)?;

        self.plan = Some(plan);
        self.withdrawal = Some(withdrawal);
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

    pub(crate) fn finish(&mut self, reason: StopReason, verdict: Option<&Verdict>) -> Summary {
        self.withdrawal = None;
        let summary = Summary::new(self.attempts, self.waited, reason);
        #[cfg(feature = "tracing")]
        crate::trace::finished(&summary, verdict);
        #[cfg(not(feature = "tracing"))]
        let _ = verdict;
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
