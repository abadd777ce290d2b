//! One call's progress under a policy: the decision after each attempt, and who hears of it.
//! The layer and both closure forms drive this.

use std::{ops::ControlFlow, time::Duration};

use tower_keel_core::{
    Health, StopReason, Summary, Verdict,
    internal::{
        protocol::OwnBackoff,
        scope::{self, Returned, Turn},
        telemetry::{self, Event, Stopwatch},
        time::Instant,
    },
    protocol::{CallLimits, Repeatable, Replay},
};

use crate::{
    RetryPolicy,
    attempt::{Attempt, Judged, Sender},
    decision::{self, Plan, Situation},
    journal::Journal,
    policy::Rules,
};

#[derive(Debug)]
pub(crate) struct Call {
    policy: RetryPolicy,
    /// The one that is out, or was last.
    pub(crate) attempt: Attempt,
    max_attempts: u32,
    finished: bool,
    stopwatch: Stopwatch,
    /// Most calls succeed at once, and never need this.
    history: Option<Box<History>>,
}

#[derive(Debug, Default)]
struct History {
    own_backoff: Option<OwnBackoff>,
    waited: Duration,
    /// The retry that is being slept for, or was sent last.
    plan: Option<Plan>,
    /// There if the policy has hooks.
    journal: Option<Journal>,
    /// How often a cooldown has offered the call a turn.
    turns: u32,
    /// The protocol was told that the attempt that is out is the last.
    is_last: bool,
}

/// A server may throttle one request whatever the pace, such as one with more tokens than its limit.
const MAX_TURNS: u32 = 32;

/// The request of a retry, and the delay before it.
pub(crate) type Next<Req> = (Req, Duration);

impl Call {
    /// Begins a call whose request has been saved with these `limits`.
    #[inline(always)]
    pub(crate) fn start(policy: RetryPolicy, limits: &CallLimits) -> Self {
        let rules = policy.rules();
        let plain = rules.settings.observers.is_empty() && limits.own.backoff.is_none();
        Self {
            history: if plain && !telemetry::METERED {
                None
            } else {
                History::begin(rules, limits)
            },
            policy,
            attempt: Attempt::first(limits),
            max_attempts: limits.max_attempts(),
            finished: false,
            stopwatch: Stopwatch::start(),
        }
    }

    /// Finishes the call if `verdict` is a first attempt's success that only the budgets care for.
    #[inline(always)]
    pub(crate) fn succeeds_unwatched<P, Saved>(
        &mut self,
        sender: &Sender<P, Saved>,
        verdict: &Verdict,
    ) -> bool {
        let watched = telemetry::METERED || self.history.is_some() || !sender.is_plain();
        let done = !watched && verdict.is_success();
        if done {
            sender.settle(&mut self.attempt, verdict, Returned::Surely);
            self.finished = true;
        }
        done
    }

    /// Ends the current attempt. Goes on with a retry, or else finishes the call.
    #[inline(never)]
    pub(crate) fn conclude<P: Replay<Req, Res>, Req, Res, Err>(
        &mut self,
        sender: &mut Sender<P, P::Saved>,
        judged: &Judged<Result<Res, Err>>,
    ) -> ControlFlow<Summary, Next<Req>> {
        let (verdict, end) = (&judged.verdict, judged.verdict.ends_call());
        let turn =
            judged.notice.filter(|_| end.is_none()).and_then(|notice| self.accept(notice.turn?));
        if verdict.counts() && !turn.is_some_and(|turn| turn.is_moving) {
            let returned = if end.is_some() { Returned::Surely } else { Returned::Maybe };
            sender.settle(&mut self.attempt, verdict, returned);
        } else {
            // The next attempt takes this one's place, and what was paid for it.
            self.max_attempts = self.max_attempts.saturating_add(1);
        }
        self.note_attempt(*verdict);

        let _limits = sender.impose_limits();
        let reason = match end {
            // Whoever else was told the deadline may report it first, and in other words.
            Some(StopReason::NotRetryable)
                if verdict.health() != Health::Healthy && is_expired() =>
            {
                StopReason::Deadline
            }
            Some(reason) => reason,
            None => match self.arrange_retry(sender, judged, turn) {
                Ok(next) => return ControlFlow::Continue(next),
                Err(reason) => verdict.refusal().map_or(reason, StopReason::from),
            },
        };
        ControlFlow::Break(self.finish(reason, Some(verdict)))
    }

    /// `turn`, if the call may still take one.
    fn accept(&mut self, turn: Turn) -> Option<Turn> {
        let history = self.history.get_or_insert_default();
        history.turns = history.turns.saturating_add(1);
        Some(turn)
            .filter(|_| self.max_attempts > 1 && !history.is_last && history.turns <= MAX_TURNS)
    }

    #[cold]
    fn arrange_retry<P: Replay<Req, Res>, Req, Res, Err>(
        &mut self,
        sender: &mut Sender<P, P::Saved>,
        &Judged { verdict, notice, .. }: &Judged<Result<Res, Err>>,
        turn: Option<Turn>,
    ) -> Result<Next<Req>, StopReason> {
        let (number, history) = (self.attempt.number(), self.history.get_or_insert_default());
        let attempts_left = self.max_attempts.saturating_sub(number);
        let situation = Situation {
            verdict,
            // With one attempt allowed, no copy is saved. Report `Exhausted`, not `NotReplayable`.
            repeatable: if self.max_attempts == 1 {
                Repeatable::Idempotent
            } else {
                sender.repeatable()
            },
            attempts_left,
            last: history.plan,
            own_backoff: history.own_backoff.as_ref(),
            now: Instant::now(),
            deadline: scope::deadline(),
            notice,
            turn,
        };
        let pay = |pace| sender.pay(&mut self.attempt, pace);
        let plan = decision::plan(self.policy.rules(), &situation, pay)?;

        // A throttled attempt may not count, so after one, any may need another.
        history.is_last = attempts_left == 1 && history.turns == 0;
        // Last, because it may take a streamed body away from the attempt before.
        let next = self.attempt.next(history.is_last).with_in_place(!verdict.counts());
        let request = sender.replay(next).ok_or(StopReason::NotReplayable)?;
        history.plan = Some(plan);
        let may_keep_place = history.turns <= MAX_TURNS / 2;
        self.attempt.keep_place(may_keep_place && turn.is_some_and(|turn| turn.keeps_place));
        self.emit(Event::Retrying { attempt: number, verdict: &verdict, delay: plan.delay });
        Ok((request, plan.delay))
    }

    /// Begins the attempt that was slept for.
    pub(crate) fn resume(&mut self) {
        let history = self.history.get_or_insert_default();
        let delay = history.plan.map_or(Duration::ZERO, |plan| plan.delay);
        history.waited = history.waited.saturating_add(delay);
        self.attempt.advance();
        self.emit(Event::AttemptBegan { after_delay: Some(delay) });
    }

    /// Tells the hooks that the current attempt has ended.
    pub(crate) fn note_attempt(&mut self, verdict: Verdict) {
        if let Some(journal) = self.history.as_mut().and_then(|history| history.journal.as_mut()) {
            let observers = &self.policy.rules().settings.observers;
            journal.attempted(observers, self.attempt.number(), verdict);
        }
    }

    pub(crate) fn finish(&mut self, reason: StopReason, verdict: Option<&Verdict>) -> Summary {
        self.finished = true;
        self.attempt.release();
        let waited = self.history.as_ref().map_or(Duration::ZERO, |history| history.waited);
        let summary = Summary::new(self.attempt.number(), waited, reason);
        let failed = verdict.is_some_and(|verdict| verdict.health() != Health::Healthy);
        if failed && summary.attempts() > 1 {
            scope::post_give_up();
        }
        self.emit(Event::Finished { summary, verdict, elapsed: self.stopwatch.elapsed() });
        summary
    }

    #[cold]
    fn abandon(&mut self) {
        // A `DeadlineLayer` above drops its call within the scope.
        if is_expired() {
            self.finish(StopReason::Deadline, Some(&Verdict::timeout()));
        } else {
            self.finish(StopReason::Cancelled, None);
        }
    }

    fn emit(&mut self, event: Event<'_>) {
        self.policy.rules().source.emit(event);
        if let Some(journal) = self.history.as_mut().and_then(|history| history.journal.as_mut()) {
            journal.hear(&self.policy.rules().settings.observers, event);
        }
    }
}

fn is_expired() -> bool {
    scope::time_left() == Some(Duration::ZERO)
}

impl History {
    /// Announces a call that somebody watches, and makes its history if it needs one from the start.
    fn begin(rules: &Rules, limits: &CallLimits) -> Option<Box<Self>> {
        let (began, observers) =
            (Event::AttemptBegan { after_delay: None }, &rules.settings.observers);
        rules.source.emit(began);
        let mut journal = (!observers.is_empty()).then(|| Journal::new(Instant::now()));
        journal.iter_mut().for_each(|journal| journal.hear(observers, began));
        let own_backoff = limits.own.backoff.clone();
        (journal.is_some() || own_backoff.is_some())
            .then(|| Box::new(Self { own_backoff, journal, ..Self::default() }))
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
