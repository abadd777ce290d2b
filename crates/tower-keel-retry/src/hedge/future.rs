use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_keel_core::{
    Health, Retryable, Verdict, VerdictKind,
    handle::Pace,
    protocol::{Classify, NextAttempt, Replay},
    scope::{self, Mark, Passed, RetryScope, Withdrawal},
};
use tower_service::Service;

use crate::polling::poll_and_drop;

pin_project! {
    /// The future of [`Hedge`](super::Hedge).
    pub struct ResponseFuture<S, P, Req, Saved, F, Out> {
        #[pin]
        first: Option<F>,
        // Boxed, since few calls have one.
        copy: Option<(Pin<Box<F>>, Withdrawal)>,
        // There until the copy is sent, or is known never to be.
        spare: Option<Spare<S, Saved>>,
        // The failure of the one that came back first.
        failed: Option<Box<(Out, Verdict)>>,
        protocol: P,
        scope: RetryScope,
        request: PhantomData<fn(Req)>,
    }
}

/// What it takes to send the copy.
pub(super) struct Spare<S, Saved> {
    pub(super) service: S,
    pub(super) saved: Saved,
    pub(super) delay: Duration,
    pub(super) timer: Option<Pin<Box<Sleep>>>,
}

const FIRST: Mark = Mark { repeat: false, deadline: None, expiry: None };
const COPY: Mark = Mark { repeat: true, ..FIRST };

impl<S, P, Req, Saved, F, Out> ResponseFuture<S, P, Req, Saved, F, Out> {
    pub(super) fn new(first: F, spare: Option<Spare<S, Saved>>, protocol: P) -> Self {
        let scope = RetryScope::default();
        Self {
            first: Some(first),
            copy: None,
            spare,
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
                this.scope.enter(FIRST, || poll_and_drop(this.first.as_mut(), cx))
        {
            let verdict = this.protocol.classify(&outcome);
            return Poll::Ready((outcome, verdict));
        }
        ready!(self.as_mut().poll_send_copy(cx));

        let this = self.project();
        let Some((copy, _)) = this.copy else {
            return Poll::Pending;
        };
        let outcome = ready!(this.scope.enter(COPY, || copy.as_mut().poll(cx)));
        let verdict = this.protocol.classify(&outcome);
        if let Some((_, withdrawal)) = this.copy.take() {
            withdrawal.settle(&verdict);
        }
        Poll::Ready((outcome, verdict))
    }

    /// Ready once it is settled whether there is a copy.
    fn poll_send_copy(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let Some(Spare { service, saved, delay, timer }) = this.spare else {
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
            *this.copy = Some((Box::pin(service.call(request)), withdrawal));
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
            let good =
                answer.1.health() == Health::Healthy && answer.1.retryable() == Retryable::Never;
            if !good && (this.first.is_some() || this.copy.is_some()) {
                *this.failed = Some(Box::new(answer));
                continue;
            }

            if let Some(mut other) = this.failed.take() {
                // A real failure says more than a rejection.
                if answer.1.kind() == VerdictKind::Refused {
                    std::mem::swap(&mut answer, &mut other);
                }
                this.scope.report(&other.1, Passed::Maybe);
            }
            this.scope.report(&answer.1, Passed::Surely);
            scope::discarding(|| {
                this.first.set(None);
                *this.copy = None;
            });
            *this.spare = None;
            return Poll::Ready(answer.0);
        }
    }
}

impl<S, P, Req, Saved, F, Out> fmt::Debug for ResponseFuture<S, P, Req, Saved, F, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
