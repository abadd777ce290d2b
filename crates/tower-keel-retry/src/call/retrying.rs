//! What follows an attempt that has not succeeded.

use std::{ops::ControlFlow, task::Context, time::Duration};

use tower_keel_core::{
    Health, Rejected, StopReason, Summary, Verdict,
    internal::{
        budget::RetryKind,
        protocol::Effect,
        scope::{self, Heard, Returned, Routing, Setbacks, Turn},
        telemetry::Event,
        time::{Instant, after},
    },
    protocol::{Repeatable, Replay},
    timeline::WaitCause,
};

use super::{Call, is_expired};
use crate::{
    attempt::{Judged, Sender},
    decision::{self, Situation},
    hooks::{Exposed, PlannedRetry},
    patience,
};

/// The request of a retry, and the delay before it.
pub(crate) type Next<Req> = (Req, Duration);

/// What the budget says to a retry that it had refused.
pub(crate) enum Funding<Out> {
    /// With the outcome that was held until now, if one was.
    Granted(Option<(Verdict, Out)>),
    AskAgainIn(Duration),
    /// The call has ended, with this outcome.
    Refused(Summary, Verdict, Out),
}

impl<Out> Call<Out> {
    /// Ends the current attempt. Goes on with a retry, or else finishes the call.
    #[inline(never)]
    pub(crate) fn conclude<P: Replay<Req, Res>, Req, Res>(
        &mut self,
        sender: &mut Sender<P, P::Saved>,
        judged: &Judged<impl Sized>,
        error: Option<Exposed<'_>>,
    ) -> ControlFlow<Summary, Next<Req>> {
        let verdict = &judged.verdict;
        self.attempt.end(judged);
        if self.attempt.has_steps() {
            self.note_host::<P, Req, Res>(sender);
        }
        let outlook = self.note_routing(judged);
        let end = outlook.ends_call();
        let turn = self.count_attempt(sender, judged, end.is_none());
        self.may_have_been_processed |= judged.may_have_been_processed();
        self.note_attempt(*verdict);

        let _times = sender.impose_times();
        let reason = match end {
            // A server that was told the deadline may report it first, as an error of its own.
            Some(StopReason::NotRetryable)
                if verdict.health() != Health::Healthy && is_expired() =>
            {
                StopReason::Deadline
            }
            Some(reason) => reason,
            None if scope::is_shutting_down() => StopReason::ShuttingDown,
            None => {
                let mut arrange = |verdict| {
                    self.arrange_retry::<P, Req, Res>(sender, verdict, &judged.heard, turn, error)
                };
                let invited = judged
                    .heard
                    .routing()
                    .and_then(|routing| routing.invited)
                    .filter(|_| verdict.health() == Health::Failure);
                let next = arrange(outlook).or_else(|reason| match (reason, invited) {
                    (StopReason::BudgetSpent, Some(at)) => {
                        arrange(as_throttled_until(at, outlook)).or(Err(reason))
                    }
                    _ => Err(reason),
                });
                match next {
                    Ok(next) => return ControlFlow::Continue(next),
                    Err(reason) => verdict.refusal().map_or(reason, StopReason::from),
                }
            }
        };
        ControlFlow::Break(self.finish(reason, Some(verdict)))
    }

    /// Takes in where a failover sent the attempt. Returns the verdict to plan by, which holds for all its members.
    pub(super) fn note_routing(&mut self, judged: &Judged<impl Sized>) -> Verdict {
        let Some(Routing { member, moves, elsewhere, .. }) = judged.heard.routing() else {
            return judged.verdict;
        };
        let history = self.history.get_or_insert_default();
        (history.member, history.moves) = (member.clone(), history.moves.saturating_add(*moves));
        let wait = elsewhere.map(|at| at.saturating_duration_since(Instant::now()));
        wait.map_or(judged.verdict, |wait| decision::with_member_free_in(wait, judged.verdict))
    }

    /// Counts the attempt that was `judged`. Returns the turn that the call takes, if any.
    fn count_attempt<P, Saved>(
        &mut self,
        sender: &Sender<P, Saved>,
        judged: &Judged<impl Sized>,
        is_retried: bool,
    ) -> Option<Turn> {
        let (verdict, history) = (&judged.verdict, self.history.get_or_insert_default());
        let may_go_on = is_retried && self.max_attempts > 1 && !history.is_last;
        let turn = judged
            .heard
            .turn()
            .filter(|turn| is_retried && history.patience.takes(turn) && may_go_on);
        let is_patient = history.patience.lasts(self.policy.rules(), Instant::now());

        // The next attempt takes the place of one that does not count, and what was paid for it.
        let is_replaced = !verdict.counts() || turn.is_some_and(|turn| turn.is_moving);
        if !is_replaced {
            if !judged.heard.is_reported() {
                sender.report(verdict, if is_retried { Returned::Maybe } else { Returned::Surely });
            }
            self.attempt.settle(verdict);
        }
        let is_waited_out = is_patient && judged.heard.is_outage();
        history.patience.has_waited_out |= is_waited_out;
        if is_replaced || (is_waited_out || verdict.refusal().is_some()) && may_go_on {
            self.max_attempts = self.max_attempts.saturating_add(1);
        }

        let Setbacks { failures, refusals } = &mut self.attempt.scope.setbacks;
        *failures = failures.saturating_add((verdict.health() == Health::Failure).into());
        *refusals = refusals.saturating_add(verdict.asks_to_wait().into());
        turn
    }

    #[cold]
    fn arrange_retry<P: Replay<Req, Res>, Req, Res>(
        &mut self,
        sender: &mut Sender<P, P::Saved>,
        verdict: Verdict,
        heard: &Heard,
        turn: Option<Turn>,
        error: Option<Exposed<'_>>,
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
            own_backoff: history.own_backoff.as_deref(),
            default_jitter: self.default_jitter,
            now: Instant::now(),
            deadline: scope::deadline(),
            rejects: heard.rejects_until(),
            turn,
        };
        let pay = |pace| sender.pay(&mut self.attempt, pace);
        let plan = decision::plan(self.policy.rules(), &situation, &mut history.patience, pay)?;

        // After an attempt that may not count, any may need another.
        let is_patient = history.patience.lasts(self.policy.rules(), situation.now);
        history.is_last = attempts_left == 1
            && !history.patience.has_had_turns()
            && !is_patient
            && verdict.refusal().is_none();
        // Last, because it may take a streamed body away from the attempt before.
        let next = self
            .attempt
            .next(history.is_last)
            .with_in_place(!verdict.counts() || verdict.refusal().is_some());
        let request = sender.replay(next).ok_or(StopReason::NotReplayable)?;
        history.plan = Some(plan);
        if !plan.delay.is_zero() {
            self.attempt.wait(plan.cause);
        }
        sender.keep_place(turn.and_then(|turn| turn.queued_since));
        self.emit(Event::Retrying { attempt: number, verdict: &verdict, delay: plan.delay });
        if let Some(journal) = self.history.as_mut().and_then(|history| history.journal.as_mut()) {
            let retry = PlannedRetry { attempt: number, verdict, delay: plan.delay };
            journal.planned(&self.policy.rules().settings.observers, &retry, error);
        }
        Ok((request, plan.delay))
    }

    /// Whether the retry that has been planned must wait for the budget. Its outcome is then to be held.
    pub(crate) fn is_unpaid(&self) -> bool {
        self.history.as_ref().and_then(|history| history.plan).is_some_and(|plan| plan.is_unpaid)
    }

    pub(crate) fn hold(&mut self, verdict: Verdict, outcome: Out) {
        self.history.get_or_insert_default().held = Some(Box::new((verdict, outcome)));
    }

    pub(crate) fn take_held(&mut self) -> Option<(Verdict, Out)> {
        self.history.as_mut()?.held.take().map(|held| *held)
    }

    /// The outcome that is held, once a shutdown has begun. Until then the task is woken by one.
    pub(crate) fn take_held_at_shutdown(&mut self, cx: &mut Context<'_>) -> Option<(Verdict, Out)> {
        self.history.as_mut()?.shutdown.is_shutting_down(cx).then(|| self.take_held())?
    }

    /// The verdict to make an error of, where a response with this `verdict` is too costly to hold for a shutdown.
    pub(crate) fn at_shutdown(&self, verdict: Verdict) -> Verdict {
        match self.effect != Effect::Read && self.may_have_been_processed {
            true if verdict.may_have_been_processed() => verdict,
            true => verdict.of_last_step(),
            false => Verdict::refused(&Rejected::shutting_down()),
        }
    }

    /// Comes after the delay of each retry.
    pub(crate) fn fund<P, Saved>(&mut self, sender: &Sender<P, Saved>) -> Funding<Out> {
        let Some((verdict, outcome)) = self.is_unpaid().then(|| self.take_held()).flatten() else {
            return Funding::Granted(None);
        };
        let history = self.history.get_or_insert_default();
        if sender.pay(&mut self.attempt, RetryKind::Waited) {
            history.plan.iter_mut().for_each(|plan| plan.is_unpaid = false);
            return Funding::Granted(Some((verdict, outcome)));
        }
        let (_times, rules, now) = (sender.impose_times(), self.policy.rules(), Instant::now());
        let delay = patience::ask_again(rules);
        if history.patience.lasts(rules, now)
            && scope::deadline().is_none_or(|it| after(now, delay) < it)
        {
            self.hold(verdict, outcome);
            self.attempt.wait(WaitCause::Budget);
            return Funding::AskAgainIn(delay);
        }
        Funding::Refused(self.finish(StopReason::BudgetSpent, Some(&verdict)), verdict, outcome)
    }
}

/// A retry that waits as long as one member asked is free, even if another member has failed since.
fn as_throttled_until(at: Instant, verdict: Verdict) -> Verdict {
    let wait = at.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
    Verdict::throttled()
        .with_hint(wait)
        .with_retryable(verdict.retryable())
        .with_cause(verdict.cause())
}
