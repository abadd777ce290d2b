use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tower_keel_core::{
    Health, Retryable, Summary, Verdict,
    internal::{
        budget::RetryKind,
        key::Key,
        protocol::Reach,
        scope::{self, Caller, Recipient, Returned, Role, SenderScope, Sign, Times, Watch},
        telemetry::AttemptSpan,
        time::{Instant, earliest},
    },
    protocol::{CallLimits, Classify, EndListener, NextAttempt, Repeatable, Replay},
};

use super::{Attempt, Judged, own_terms::OwnTerms};
use crate::polling::poll_and_drop;

/// Makes the attempts of one call. Its methods are in the order of an attempt's life.
pub(crate) struct Sender<P, Saved> {
    protocol: P,
    saved: Option<Saved>,
    scope: SenderScope,
    own: Option<Box<OwnTerms>>,
}

impl<P, Saved> Sender<P, Saved> {
    /// Saves `request`, which may change the `limits`.
    #[inline(always)]
    pub(crate) fn save<Req, Res>(
        role: Role,
        caller: Caller,
        protocol: P,
        request: &mut Req,
        limits: &mut CallLimits,
    ) -> Self
    where
        P: Replay<Req, Res, Saved = Saved>,
    {
        let saved = protocol.save(request, limits);

        // A retry above has written the scope's deadline into the request, and keeps to it itself.
        let is_own = |timeout: &Duration| {
            role == Role::Retry || scope::time_left().is_none_or(|left| *timeout < left)
        };
        let own = OwnTerms::of(limits.own.timeout.filter(is_own), &mut limits.own);
        Self { protocol, saved, scope: SenderScope::new(role, caller), own }
    }

    /// Runs a part of `attempt` in view of the layers beneath.
    #[inline(always)]
    pub(crate) fn enter<R>(&mut self, attempt: &mut Attempt, beneath: impl FnOnce() -> R) -> R {
        let mut heard = None;
        let result = {
            let _span = attempt.span().map(AttemptSpan::enter);
            let _terms = self.own.as_deref().map(OwnTerms::impose);
            self.scope.enter(attempt.scope, &mut heard, beneath)
        };
        if heard.is_some() || attempt.rest.is_some() {
            attempt.hear(heard);
        }
        result
    }

    /// Polls the `future` of `attempt`.
    #[inline(always)]
    pub(crate) fn poll<F: Future>(
        &mut self,
        attempt: &mut Attempt,
        future: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let watch = attempt.redirects.map(|_| Watch::begin());
        let outcome = self.enter(
            attempt,
            #[inline(always)]
            || poll_and_drop(future, cx),
        );
        if outcome.is_pending() {
            attempt.note_pending();
        }
        if let Some((redirects, watch)) = attempt.redirects.as_mut().zip(watch) {
            redirects.note_poll(watch.seen(), outcome.is_pending());
            // A retry or a failover may go on to further attempts, and sums them up for those above it.
            if self.scope.role() != Role::Hedge {
                [Sign::BodyDropped, Sign::NotRedirected].into_iter().for_each(Sign::withdraw);
            }
        }
        outcome
    }

    /// What `outcome` means, whatever the request.
    #[inline(always)]
    pub(crate) fn classify<Res, Err>(&self, outcome: &Result<Res, Err>) -> Verdict
    where
        P: Classify<Res, Err>,
    {
        self.protocol.classify(outcome)
    }

    /// Revises that `verdict` in the light of the request.
    pub(crate) fn judge<Req, Res, Err>(
        &mut self,
        attempt: &mut Attempt,
        mut outcome: Result<Res, Err>,
        mut verdict: Verdict,
    ) -> Judged<Result<Res, Err>>
    where
        P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err>,
    {
        let redirects = attempt.redirects.unwrap_or_default();
        if redirects.has_called_again && verdict.refusal().is_some() {
            verdict = Verdict::transient()
                .with_health(Health::Unknown)
                .with_cause("a later step rejected");
            outcome = self.protocol.stand_in(verdict).map_or(outcome, Err);
        } else if redirects.has_outlived_body && outcome.is_ok() {
            verdict = verdict.of_last_step();
        }
        if let Some(saved) = self.saved.as_mut().filter(|_| !verdict.is_success()) {
            verdict = self.protocol.review(saved, outcome.as_ref().ok(), verdict);
        } else if outcome.is_ok() && verdict.refusal().is_none() {
            // Only the request could show that the response is not that of a redirect.
            verdict = verdict.with_reach(verdict.reach().max(Reach::Unknown));
        }
        attempt.judged(outcome, verdict)
    }

    /// Tells the budgets how `attempt` ended.
    #[inline(always)]
    pub(crate) fn settle(&self, attempt: &mut Attempt, verdict: &Verdict, returned: Returned) {
        self.report(verdict, returned);
        attempt.settle(verdict);
    }

    /// The part of that which all budgets hear, whether or not they paid for the attempt.
    #[inline(always)]
    pub(crate) fn report(&self, verdict: &Verdict, returned: Returned) {
        if !verdict.is_provisional() {
            self.scope.report(verdict, returned);
        }
    }

    pub(crate) fn repeatable<Req, Res>(&self) -> Repeatable
    where
        P: Replay<Req, Res, Saved = Saved>,
    {
        self.saved.as_ref().map_or(Repeatable::No, |saved| self.protocol.repeatable(saved))
    }

    /// Whether a copy could go while an attempt is out. If not, `waker` hears when to ask again,
    /// provided that the protocol can tell.
    pub(crate) fn can_overlap<Req, Res>(&self, waker: &Waker) -> bool
    where
        P: Replay<Req, Res, Saved = Saved>,
    {
        self.saved.as_ref().is_some_and(|saved| {
            self.protocol.wake_on_overlap(saved, waker);
            self.protocol.can_overlap(saved)
        })
    }

    /// The scheme, host and port of the saved request, or else those that its budget is for.
    pub(crate) fn host<Req, Res>(&self) -> Option<Box<str>>
    where
        P: Replay<Req, Res, Saved = Saved>,
    {
        match &self.saved {
            Some(saved) => Some(Key::of_host(self.protocol.saved_backend(saved)?).as_str().into()),
            None => self.scope.funds().iter().find_map(|(account, _)| account.host()),
        }
    }

    pub(super) fn has_saved(&self) -> bool {
        self.saved.is_some()
    }

    /// Frees the saved request.
    pub(crate) fn send_no_more(&mut self) {
        self.saved = None;
    }

    /// Has the next attempt go ahead of the calls that joined a cooldown's queue after `since`.
    pub(crate) fn keep_place(&mut self, since: Option<Instant>) {
        if since.is_some() || self.own.is_some() {
            self.own.get_or_insert_default().times.get_or_insert_default().queued_since = since;
        }
    }

    /// Pays for the attempt after `attempt`. That is refunded unless it comes to [`Attempt::advance`].
    pub(crate) fn pay(&self, attempt: &mut Attempt, kind: RetryKind) -> bool {
        let rest = attempt.rest.get_or_insert_default();
        rest.withdrawal = self.scope.withdraw(kind);
        rest.withdrawal.is_some()
    }

    pub(crate) fn replay<Req, Res>(&mut self, next: NextAttempt) -> Option<Req>
    where
        P: Replay<Req, Res, Saved = Saved>,
    {
        self.protocol.replay(self.saved.as_mut()?, next)
    }

    /// The request for `attempt` once more, since no server saw the one before.
    pub(crate) fn replay_in_place<Req, Res>(&mut self, attempt: &mut Attempt) -> Option<Req>
    where
        P: Replay<Req, Res, Saved = Saved>,
    {
        let request = self.replay(NextAttempt::new(attempt.number(), false).with_in_place(true))?;
        attempt.forget_redirects();
        self.scope.restart(attempt.number());
        Some(request)
    }

    /// The outcome of a call that its request's own timeout cuts off, once it does.
    #[inline]
    pub(crate) fn poll_timeout<Res, Err>(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Judged<Result<Res, Err>>>
    where
        P: Classify<Res, Err>,
    {
        let Some(own) = &mut self.own else { return Poll::Pending };
        ready!(own.poll_expiry(cx));
        let Some(outcome) = self.protocol.expired() else { return Poll::Pending };
        Poll::Ready(Judged::new(outcome, Verdict::timeout()))
    }

    /// Hands the last outcome up, with what was learned of it.
    #[inline]
    pub(crate) fn deliver<Res, Err>(
        &self,
        mut last: Judged<Result<Res, Err>>,
        summary: &Summary,
    ) -> Result<Res, Err>
    where
        P: Classify<Res, Err>,
    {
        self.pass_up(&mut last);
        let mut outcome = last.outcome;
        let timeout = self.own.as_ref().and_then(|own| own.expiry());
        // Annotating may allocate, which a plain success should not pay for.
        if *summary != Summary::AT_ONCE || timeout.is_some() {
            // The response keeps to its request's timeout, but may outlive the layers above.
            let _only = timeout.or(scope::expiry()).map(|_| {
                let expired = scope::expiry().filter(|&expiry| expiry <= Instant::now());
                Times::expiring(earliest(timeout, expired)).replace()
            });
            self.protocol.annotate(&mut outcome, summary.clone());
        }
        if let Some(response) = outcome.as_mut().ok().filter(|_| last.verdict.is_provisional()) {
            let budgets = self.scope.hearers();
            if !budgets.is_empty() {
                let report = move |end| budgets.iter().for_each(|budget| budget.record(&end));
                self.protocol.on_end(response, EndListener::new(last.verdict, report));
            }
        }
        outcome
    }

    /// The layers above face the same circuit, and the same server that wants no retry.
    pub(crate) fn pass_up<Out>(&self, last: &mut Judged<Out>) {
        if !last.heard.0.is_empty() {
            self.scope.pass_up(std::mem::take(&mut last.heard));
        }
        if last.verdict.retryable() == Retryable::Declined {
            Sign::GaveUp.raise();
        }
    }

    pub(crate) fn protocol(&self) -> &P {
        &self.protocol
    }

    /// The sender above this one in its stack.
    pub(crate) fn above(&self) -> Recipient {
        self.scope.above()
    }

    /// Whether a success can be returned as it is.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.own.as_ref().is_none_or(|own| own.times.is_none())
    }

    /// The call's own times hold for the layers beneath, and this one, until the result is dropped.
    #[inline(always)]
    pub(crate) fn impose_times(&self) -> impl Sized + use<P, Saved> {
        self.own.as_ref().and_then(|own| own.times).map(Times::impose)
    }
}
