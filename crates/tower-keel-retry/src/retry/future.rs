use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tokio::time::Sleep;
use tower_keel_core::{
    StopReason,
    protocol::{Classify, Repeatable, Replay},
    scope::BudgetScope,
};
use tower_service::Service;

use crate::{call::Call, error::ErrorMode};

pin_project! {
    /// The future of [`Retry`](super::Retry).
    // Fields of associated types would keep the compiler from proving it `Send` inside
    // an async block, so each has a parameter of its own.
    pub struct ResponseFuture<S, P, M, Req, Saved, F> {
        #[pin]
        attempt: Option<F>,
        pause: Option<Pause<Req>>,
        spare: Spare<S, Saved>,
        protocol: P,
        call: Call,
        budget: BudgetScope,
        mode: PhantomData<fn() -> M>,
    }
}

/// What it takes to make another attempt.
pub(super) struct Spare<S, Saved> {
    pub(super) service: S,
    pub(super) saved: Option<Saved>,
}

/// The time between two attempts.
struct Pause<Req> {
    sleep: Pin<Box<Sleep>>,
    request: Req,
}

impl<S, P, M, Req, Saved, F> ResponseFuture<S, P, M, Req, Saved, F> {
    pub(super) fn new(
        first: F,
        spare: Spare<S, Saved>,
        protocol: P,
        call: Call,
        budget: BudgetScope,
    ) -> Self {
        Self { attempt: Some(first), pause: None, spare, protocol, call, budget, mode: PhantomData }
    }
}

impl<S, P, M, Req, Saved, F> Future for ResponseFuture<S, P, M, Req, Saved, F>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<S::Response, S::Error>>,
    P: Replay<Req, S::Response, Saved = Saved> + Classify<S::Response, S::Error>,
    M: ErrorMode<S::Error>,
{
    type Output = Result<S::Response, M::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (mut attempt, call, protocol) = (this.attempt, this.call, &*this.protocol);
        let Spare { service, saved } = this.spare;

        this.budget.enter(|| {
            loop {
                if let Some(pause) = this.pause {
                    ready!(pause.sleep.as_mut().poll(cx));
                    if let Err(error) = ready!(service.poll_ready(cx)) {
                        return Poll::Ready(Err(M::wrap(
                            error,
                            call.finish(StopReason::NotReady, None),
                        )));
                    }
                }
                if let Some(Pause { request, .. }) = this.pause.take() {
                    call.resume();
                    attempt.set(Some(service.call(request)));
                }

                let mut outcome = ready!(call.enter(|| poll_and_drop(attempt.as_mut(), cx)));

                let mut verdict = protocol.classify(&outcome);
                let repeatable = match saved {
                    Some(saved) => {
                        verdict = protocol.review(saved, outcome.as_ref().ok(), verdict);
                        protocol.repeatable(saved)
                    }
                    // Nothing is saved for an only attempt, and that is not why it is the last.
                    None if call.attempts_left() == 0 => Repeatable::Idempotent,
                    None => Repeatable::No,
                };
                let replay = |next| protocol.replay(saved.as_mut()?, next);
                match call.conclude(verdict, repeatable, replay) {
                    // The outcome is dropped before the sleep, since it may pin a connection.
                    Ok((request, delay)) => {
                        *this.pause =
                            Some(Pause { sleep: Box::pin(tokio::time::sleep(delay)), request });
                    }
                    Err(summary) => {
                        // Annotating may allocate, which a plain success should not pay for.
                        if summary.attempts() > 1 || summary.reason() != StopReason::Succeeded {
                            protocol.annotate(&mut outcome, summary);
                        }
                        return Poll::Ready(outcome.map_err(|error| M::wrap(error, summary)));
                    }
                }
            }
        })
    }
}

/// Drops a finished attempt at once: a breaker beneath a timeout learns of it only then.
fn poll_and_drop<F: Future>(
    mut attempt: Pin<&mut Option<F>>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    let future = attempt.as_mut().as_pin_mut().expect("polled after completion");
    let outcome = ready!(future.poll(cx));
    attempt.set(None);
    Poll::Ready(outcome)
}

impl<S, P, M, Req, Saved, F> fmt::Debug for ResponseFuture<S, P, M, Req, Saved, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
