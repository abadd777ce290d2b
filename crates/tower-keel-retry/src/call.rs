//! One call's progress through its attempts. The layer and both closure forms drive this.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::{
    Health, StopReason, Summary, Verdict,
    internal::{
        budget::Withdrawal,
        protocol::{OwnBackoff, Timing},
        scope::{self, Limits, Mark, Passed, RetryScope},
        telemetry::{self, Event, ResendSpan, Stopwatch},
        time::{Instant, after, earliest},
    },
    protocol::{CallLimits, NextAttempt, Repeatable},
};

use crate::{
    RetryPolicy,
    decision::{self, Plan, Situation},
    journal::Journal,
    policy::Rules,
};

#[derive(Debug)]
pub(crate) struct Call {
    policy: RetryPolicy,
    scope: RetryScope,
    max_attempts: u32,
    attempts: u32,
    finished: bool,
    stopwatch: Stopwatch,
    /// Most calls succeed at once, and never need this.
    extras: Option<Box<Extras>>,
}

#[derive(Debug, Default)]
struct Extras {
    own_backoff: Option<OwnBackoff>,
    limits: Limits,
    /// For the expiry.
    timer: Option<Pin<Box<Sleep>>>,
    waited: Duration,
    /// The retry that is being slept for, or was sent last.
    plan: Option<Plan>,
    withdrawal: Option<Withdrawal>,
    span: ResendSpan,
    /// There if the policy has hooks.
    journal: Option<Journal>,
}

impl Call {
    /// Begins a call with its first attempt.
    #[inline(always)]
    pub(crate) fn start(policy: RetryPolicy, limits: CallLimits) -> Self {
        let max_attempts = limits.max_attempts();
        let extras = match policy.rules().is_plain() && limits.is_plain() && !telemetry::METERED {
            true => None,
            false => Extras::begin(policy.rules(), limits),
        };
        Self {
            policy,
            scope: RetryScope::default(),
            max_attempts,
            attempts: 1,
            finished: false,
            stopwatch: Stopwatch::start(),
            extras,
        }
    }

    /// When the request's own timeout cuts the call off.
    #[inline]
    pub(crate) fn expiry(&self) -> Option<Instant> {
        self.extras.as_ref()?.limits.expiry
    }

    /// Ready once the [`expiry`](Self::expiry) has come.
    pub(crate) fn poll_expiry(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.extras.as_deref_mut() {
            Some(Extras { limits: Limits { expiry: Some(expiry), .. }, timer, .. }) => {
                timer.get_or_insert_with(|| Box::pin(sleep_until(*expiry))).as_mut().poll(cx)
            }
            _ => Poll::Pending,
        }
    }

    #[inline]
    pub(crate) fn attempts_left(&self) -> u32 {
        self.max_attempts.saturating_sub(self.attempts)
    }

    /// Runs a part of the current attempt, in view of the layers beneath.
    #[inline(always)]
    pub(crate) fn enter<R>(&mut self, beneath: impl FnOnce() -> R) -> R {
        let _entered = self.extras.as_deref().map(Extras::enter);
        self.scope.enter(if self.attempts > 1 { Mark::Repeat } else { Mark::First }, beneath)
    }

    /// Finishes the call if `verdict` is a first attempt's success that only the budgets care for.
    #[inline(always)]
    pub(crate) fn succeeds_unwatched(&mut self, verdict: &Verdict) -> bool {
        let done = verdict.ends_call() == Some(StopReason::Succeeded) && !self.is_watched();
        if done {
            self.scope.report(verdict, Passed::Surely);
            self.finished = true;
        }
        done
    }

    /// Ends the current attempt. Gives the next request and the delay before it, or
    /// else finishes the call.
    #[inline(never)]
    pub(crate) fn conclude<Req>(
        &mut self,
        verdict: Verdict,
        repeatable: Repeatable,
        replay: impl FnOnce(NextAttempt) -> Option<Req>,
    ) -> Result<(Req, Duration), Summary> {
        let end = verdict.ends_call();
        if verdict.timing() == Timing::Transparent {
            // The next attempt takes this one's place, and what was paid for it.
            self.max_attempts = self.max_attempts.saturating_add(1);
            self.note_attempt(verdict);
        } else {
            self.end_attempt(&verdict, if end.is_some() { Passed::Surely } else { Passed::Maybe });
        }
        let next = match end {
            Some(reason) => Err(reason),
            None => self.arrange_retry(verdict, repeatable, replay),
        };
        next.map_err(|reason| self.finish(reason, Some(&verdict)))
    }

    fn end_attempt(&mut self, verdict: &Verdict, passed: Passed) {
        self.scope.report(verdict, passed);
        if let Some(extras) = &mut self.extras {
            if let Some(withdrawal) = extras.withdrawal.take() {
                withdrawal.settle(verdict);
            }
            self.note_attempt(*verdict);
        }
    }

    #[cold]
    fn arrange_retry<Req>(
        &mut self,
        verdict: Verdict,
        repeatable: Repeatable,
        replay: impl FnOnce(NextAttempt) -> Option<Req>,
    ) -> Result<(Req, Duration), StopReason> {
        let attempts_left = self.attempts_left();
        let extras = self.extras.get_or_insert_default();
        let situation = Situation {
            verdict,
            repeatable,
            attempts_left,
            streak: extras.plan.map(|plan| plan.streak).unwrap_or_default(),
            now: Instant::now(),
            deadline: earliest(extras.limits.deadline, scope::deadline()),
            rejection: scope::rejection(),
        };
        let plan = decision::plan(self.policy.rules(), extras.own_backoff.as_ref(), &situation)?;
        if verdict.timing() != Timing::Transparent {
            extras.withdrawal =
                Some(self.scope.withdraw(plan.pace).ok_or(StopReason::BudgetSpent)?);
        }
        // Last, because it may take a streamed body away from the attempt before.
        let request = replay(NextAttempt::new(self.attempts + 1, attempts_left == 1))
            .ok_or(StopReason::NotReplayable)?;

        (extras.plan, extras.span) = (Some(plan), ResendSpan::default());
        self.emit(Event::Retrying { attempt: self.attempts, verdict: &verdict, delay: plan.delay });
        Ok((request, plan.delay))
    }

    /// Begins the attempt that was slept for.
    pub(crate) fn resume(&mut self) {
        let extras = self.extras.get_or_insert_default();
        let delay = extras.plan.map_or(Duration::ZERO, |plan| plan.delay);
        extras.waited = extras.waited.saturating_add(delay);
        extras.span = ResendSpan::new(self.attempts);
        if let Some(withdrawal) = &mut extras.withdrawal {
            withdrawal.mark_sent();
        }
        self.attempts += 1;
        self.emit(Event::AttemptBegan { after_delay: Some(delay) });
    }

    /// Finishes a call whose time is up, during an attempt or between two.
    pub(crate) fn expire(&mut self, during_attempt: bool) -> Summary {
        let verdict = Verdict::transient().with_cause("timeout");
        if during_attempt {
            self.note_attempt(verdict);
        }
        self.finish(StopReason::Deadline, Some(&verdict))
    }

    pub(crate) fn finish(&mut self, reason: StopReason, verdict: Option<&Verdict>) -> Summary {
        self.finished = true;
        let waited = self.extras.as_ref().map_or(Duration::ZERO, |extras| extras.waited);
        let summary = Summary::new(self.attempts, waited, reason);
        if reason != StopReason::Succeeded || self.is_watched() {
            self.announce_end(summary, verdict);
        }
        summary
    }

    #[cold]
    fn abandon(&mut self) {
        // A `DeadlineLayer` above drops its call within the scope.
        if scope::time_left(None) == Some(Duration::ZERO) {
            self.expire(false);
        } else {
            self.finish(StopReason::Cancelled, None);
        }
    }

    fn announce_end(&mut self, summary: Summary, verdict: Option<&Verdict>) {
        let retried_in_vain =
            self.attempts > 1 && verdict.is_some_and(|verdict| verdict.health() != Health::Healthy);
        if retried_in_vain || summary.reason() == StopReason::Declined {
            scope::post_give_up();
        }
        if let Some(extras) = &mut self.extras {
            (extras.withdrawal, extras.span) = (None, ResendSpan::default());
        }
        self.emit(Event::Finished { summary, verdict, elapsed: self.stopwatch.elapsed() });
    }

    /// Whether anybody cares for a call that simply succeeds.
    #[inline]
    fn is_watched(&self) -> bool {
        telemetry::METERED || self.extras.is_some()
    }

    fn note_attempt(&mut self, verdict: Verdict) {
        if let Some(journal) = self.extras.as_mut().and_then(|extras| extras.journal.as_mut()) {
            journal.attempted(&self.policy.rules().settings.observers, self.attempts, verdict);
        }
    }

    fn emit(&mut self, event: Event<'_>) {
        self.policy.rules().source.emit(event);
        if let Some(journal) = self.extras.as_mut().and_then(|extras| extras.journal.as_mut()) {
            journal.hear(&self.policy.rules().settings.observers, event);
        }
    }
}

impl Extras {
    fn enter(&self) -> impl Sized {
        (self.span.enter(), self.limits.impose())
    }

    /// Announces a call that somebody watches, and makes its extras if it has any.
    fn begin(rules: &Rules, limits: CallLimits) -> Option<Box<Self>> {
        let began = Event::AttemptBegan { after_delay: None };
        rules.source.emit(began);
        if rules.is_plain() && limits.is_plain() {
            return None;
        }
        let (now, observers) = (Instant::now(), &rules.settings.observers);
        let mut journal = (!observers.is_empty()).then(|| Journal::new(now));
        if let Some(journal) = &mut journal {
            journal.hear(observers, began);
        }
        let expiry = limits.timeout.map(|timeout| after(now, timeout));
        let deadline = earliest(rules.settings.max_elapsed.map(|limit| after(now, limit)), expiry);
        Some(Box::new(Self {
            own_backoff: limits.backoff,
            limits: Limits { deadline, expiry },
            journal,
            ..Self::default()
        }))
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        // A second panic, from a hook, would abort the process.
        if !self.finished && !std::thread::panicking() {
            self.abandon();
        }
    }
}
