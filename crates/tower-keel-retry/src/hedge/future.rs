use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_keel_core::{
    Health, Retryable, Verdict, VerdictKind,
    internal::{
        budget::{Pace, Withdrawal},
        scope::{self, Mark, Passed, RetryScope},
        telemetry::{Event, ResendSpan, Source},
    },
    protocol::{Classify, NextAttempt, Replay},
};
use tower_service::Service;

use crate::polling::poll_and_drop;

pin_project! {
    /// The future of [`Hedge`](super::Hedge).
    pub struct ResponseFuture<S, P, Req, Saved, F, Out> {
        #[pin]
        first: Option<F>,
        // Boxed, since few calls have one.
        copy: Option<SentCopy<F>>,
        // There until the copy is sent, or is known never to be.
        spare: Option<Spare<S>>,
        saved: Option<Saved>,
        // The failure of the one that came back first.
        failed: Option<Box<(Out, Verdict)>>,
        protocol: P,
        scope: RetryScope,
        request: PhantomData<fn(Req)>,
    }
}

/// What it takes to send the copy.
pub(super) struct Spare<S> {
    pub(super) service: S,
    pub(super) delay: Duration,
    pub(super) timer: Option<Pin<Box<Sleep>>>,
    pub(super) source: Arc<Source>,
}

struct SentCopy<F> {
    future: Pin<Box<F>>,
    withdrawal: Withdrawal,
    span: ResendSpan,
    source: Arc<Source>,
}

impl<S, P, Req, Saved, F, Out> ResponseFuture<S, P, Req, Saved, F, Out> {
    pub(super) fn new(
        first: F,
        spare: Option<Spare<S>>,
        saved: Option<Saved>,
        protocol: P,
    ) -> Self {
        let scope = RetryScope::default();
        Self {
            first: Some(first),
            copy: None,
            spare,
            saved,
            failed: None,
            protocol,
            scope,
            request: PhantomData,
        }
    }
}

impl<S, P, Req, Saved, F, Res, Err> ResponseFuture<S, P, Req, Saved, F, Result<Res, Err>>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<Res, Err>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err>,
{
    /// The next outcome of either attempt.
    fn poll_either(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<(F::Output, Verdict)> {
        let mut this = self.as_mut().project();
        if this.first.is_some()
            && let Poll::Ready(outcome) =
                this.scope.enter(Mark::First, || poll_and_drop(this.first.as_mut(), cx))
        {
            let verdict = judge(this.protocol, this.saved, &outcome);
            return Poll::Ready((outcome, verdict));
        }
        ready!(self.as_mut().poll_send_copy(cx));

        let this = self.project();
        let Some(SentCopy { future, span, .. }) = this.copy else {
            return Poll::Pending;
        };
        let outcome =
            ready!(span.in_scope(|| this.scope.enter(Mark::Repeat, || future.as_mut().poll(cx))));
        let verdict = judge(this.protocol, this.saved, &outcome);
        if let Some(SentCopy { withdrawal, source, .. }) = this.copy.take() {
            if is_good(&verdict) {
                source.emit(Event::HedgeWon);
            }
            withdrawal.settle(&verdict);
        }
        Poll::Ready((outcome, verdict))
    }

    /// Ready once it is settled whether there is a copy.
    fn poll_send_copy(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let (Some(Spare { service, delay, timer, source }), Some(saved)) =
            (&mut *this.spare, this.saved)
        else {
            return Poll::Ready(());
        };
        ready!(timer.get_or_insert_with(|| Box::pin(sleep(*delay))).as_mut().poll(cx));
        if this.protocol.can_overlap(saved)
            && ready!(service.poll_ready(cx)).is_ok()
            && let Some(mut withdrawal) = this.scope.withdraw(Pace::Client)
            && let Some(mut request) = this.protocol.replay(saved, NextAttempt::new(2, true))
        {
            if let Some(time_left) = scope::time_left(None) {
                this.protocol.pass_on_deadline(&mut request, time_left);
            }
            withdrawal.mark_sent();
            source.emit(Event::HedgeSent);
            let span = ResendSpan::new(1);
            let future = Box::pin(span.in_scope(|| service.call(request)));
            *this.copy = Some(SentCopy { future, withdrawal, span, source: Arc::clone(source) });
        }
        *this.spare = None;
        Poll::Ready(())
    }
}

impl<S, P, Req, Saved, F, Res, Err> Future for ResponseFuture<S, P, Req, Saved, F, Result<Res, Err>>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<Res, Err>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err>,
{
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        loop {
            let mut answer = ready!(self.as_mut().poll_either(cx));
            let mut this = self.as_mut().project();
            if !is_good(&answer.1) && (this.first.is_some() || this.copy.is_some()) {
                *this.failed = Some(Box::new(answer));
                continue;
            }

            if let Some(mut other) = this.failed.take() {
                if !is_good(&answer.1) && weight(&other.1) > weight(&answer.1) {
                    std::mem::swap(&mut answer, &mut other);
                }
                this.scope.report(&other.1, Passed::Maybe);
            }
            this.scope.report(&answer.1, Passed::Surely);
            if answer.1.retryable() == Retryable::Declined {
                scope::post_give_up();
            }
            scope::discarding(|| {
                this.first.set(None);
                *this.copy = None;
            });
            *this.spare = None;
            return Poll::Ready(answer.0);
        }
    }
}

fn judge<P, Req, Res, Err>(
    protocol: &P,
    saved: &mut Option<P::Saved>,
    outcome: &Result<Res, Err>,
) -> Verdict
where
    P: Replay<Req, Res> + Classify<Res, Err>,
{
    let verdict = protocol.classify(outcome);
    saved.as_mut().map_or(verdict, |saved| protocol.review(saved, outcome.as_ref().ok(), verdict))
}

/// Of two failures, the retry above should see the one that holds it back more, and a
/// real one rather than a rejection.
fn weight(verdict: &Verdict) -> impl Ord {
    (
        verdict.retryable() == Retryable::Declined,
        verdict.hint(),
        verdict.kind() != VerdictKind::Refused,
    )
}

fn is_good(verdict: &Verdict) -> bool {
    verdict.health() == Health::Healthy && verdict.retryable() == Retryable::Never
}

impl<S, P, Req, Saved, F, Out> fmt::Debug for ResponseFuture<S, P, Req, Saved, F, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
