//! Further attempts after a call has returned, to carry on a response that was cut.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::timeout;
use tower_keel_core::{
    StopReason, Verdict,
    internal::{
        budget::{Account, Dated, Withdrawal},
        scope::{self, AttemptScope, Caller, Heard, Returned, Role, SenderScope},
        shutdown::Shutdown,
        telemetry::Event,
        time::Instant,
    },
    protocol::Repeatable,
};

use crate::{
    RetryPolicy,
    decision::{self, Plan, Situation},
    failover::itinerary::Itinerary,
    hooks::{News, PlannedRetry},
    patience::Patience,
};

/// A policy's backoff and a stack's budgets, for one response.
#[derive(Debug)]
pub struct Resumption {
    policy: RetryPolicy,
    scope: SenderScope,
    attempt: AttemptScope,
    heard: Option<Heard>,
    /// Noted at the head, since the layers above are gone when the body is read.
    funds: Vec<(Arc<dyn Account>, Option<Dated>)>,
    /// These three are since the last progress.
    failures: u32,
    last: Option<Plan>,
    paid: Vec<Withdrawal>,
    has_progressed: bool,
    itinerary: Itinerary,
    /// The next request goes to another member, which is succeeding.
    is_moving: bool,
    /// Noted at the head too.
    shutdown: Option<Shutdown>,
}

impl Resumption {
    /// For a call that is being made now.
    pub fn new(policy: RetryPolicy) -> Self {
        Self {
            policy,
            // Like a hedge, it shares the budgets of a retry above or beneath it.
            scope: SenderScope::new(Role::Hedge, Caller::note_call()),
            attempt: AttemptScope { number: 1, ..AttemptScope::default() },
            heard: None,
            funds: Vec::new(),
            failures: 0,
            last: None,
            paid: Vec::new(),
            has_progressed: false,
            itinerary: Itinerary::default(),
            is_moving: false,
            shutdown: None,
        }
    }

    /// Polls a request's future in view of the layers beneath.
    pub fn enter<R>(&mut self, beneath: impl FnOnce() -> R) -> R {
        self.heard = None;
        let result =
            self.itinerary.enter(|| self.scope.enter(self.attempt, &mut self.heard, beneath));
        self.heard.iter().filter_map(Heard::routing).for_each(|it| self.itinerary.note_answer(it));
        result
    }

    /// The answer has stopped coming, or has brought nothing. Over a failover, the next request goes elsewhere.
    pub fn stall(&mut self) {
        self.is_moving |= self.itinerary.leave(true);
    }

    /// Leaves the member of a failover that has answered, unless it is that of the first answer. Returns whether it does.
    pub fn leave_mirror(&mut self) -> bool {
        let is_mirror = self.itinerary.is_at_another_member();
        self.is_moving = is_mirror && self.itinerary.leave(false);
        is_mirror
    }

    /// The first request has ended with `verdict`, and its outcome goes to the layers above.
    pub fn pass_up(&mut self, verdict: &Verdict) {
        let heard = self.heard.take().unwrap_or_default();
        if !heard.is_reported() {
            self.scope.report(verdict, Returned::Surely);
        }
        self.scope.pass_up(heard);
        (self.funds, self.shutdown) = (self.scope.funds(), scope::shutdown());
    }

    /// Makes the next request a repeat of this call, and no new one, for the budgets beneath.
    pub fn advance(&mut self) {
        self.attempt.number = self.attempt.number.saturating_add(1);
        self.paid.iter_mut().for_each(Withdrawal::mark_sent);
    }

    /// Pays for another request after a failure, and returns the delay before it.
    pub fn plan(&mut self, verdict: Verdict) -> Result<Duration, StopReason> {
        if let Some(reason) = verdict.ends_call() {
            return Err(reason);
        }
        if self.is_shutting_down() {
            return Err(StopReason::ShuttingDown);
        }
        if mem::take(&mut self.is_moving) {
            return Ok(Duration::ZERO);
        }
        let rules = self.policy.rules();
        self.failures = self.failures.saturating_add(1);
        let situation = Situation {
            verdict,
            repeatable: Repeatable::Idempotent,
            attempts_left: rules.settings.max_attempts.saturating_sub(self.failures),
            last: self.last,
            own_backoff: None,
            default_jitter: Default::default(),
            now: Instant::now(),
            deadline: None,
            rejects: None,
            turn: None,
        };
        // A blip cuts many downloads at once, and each has shown that its requests are of use.
        let is_earned = mem::take(&mut self.has_progressed);
        let pay = |kind| {
            is_earned
                || Withdrawal::from_all(self.funds.clone(), kind)
                    .map(|it| self.paid.push(it))
                    .is_some()
        };
        let (attempt, plan) = (
            self.failures,
            decision::plan(rules, &situation, &mut Patience::spent(situation.now), pay)?,
        );
        self.last = Some(plan);
        rules.source.emit(Event::Retrying { attempt, verdict: &verdict, delay: plan.delay });
        rules
            .settings
            .observers
            .notify(News::Planned(&PlannedRetry { attempt, verdict, delay: plan.delay }, None));
        Ok(plan.delay)
    }

    /// Sleeps for the `delay` that was planned, unless a shutdown begins.
    pub async fn back_off(&mut self, delay: Duration) -> Result<(), StopReason> {
        let shutdown = self.shutdown.clone().unwrap_or_default();
        timeout(delay, shutdown.begun()).await.map_or(Ok(()), |()| Err(StopReason::ShuttingDown))
    }

    fn is_shutting_down(&self) -> bool {
        self.shutdown.as_ref().is_some_and(Shutdown::has_begun)
    }

    /// Whether there may be another attempt at all.
    pub fn allows_retries(&self) -> bool {
        self.policy.allows_retries() && !self.is_shutting_down()
    }

    /// Whether new bytes have come since the last retry.
    pub fn has_progressed(&self) -> bool {
        self.has_progressed
    }

    /// New bytes have come. That restores the attempts, and the request that brought them was no waste.
    pub fn progress(&mut self) {
        self.paid.pop().into_iter().for_each(Withdrawal::refund);
        self.paid.clear();
        self.itinerary.note_progress();
        (self.failures, self.last, self.has_progressed) = (0, None, true);
    }
}
