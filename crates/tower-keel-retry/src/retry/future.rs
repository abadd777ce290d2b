use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep, sleep_until};
use tower_keel_core::{
    StopReason, Summary,
    protocol::{Classify, Repeatable, Replay},
    scope::{self, BudgetScope},
};
use tower_service::Service;

use crate::{call::Call, error::ErrorMode, polling::poll_and_drop};

pin_project! {
    /// The future of [`Retry`](super::Retry).
    // Fields of associated types would keep the compiler from proving it `Send` inside
    // an async block, so each has a parameter of its own.
    pub struct ResponseFuture<S, P, M, Req, Saved, F> {
        #[pin]
        attempts: Attempts<S, P, Req, Saved, F>,
        budget: BudgetScope,
        mode: PhantomData<fn() -> M>,
    }
}

pin_project! {
    /// The retry loop. It has either an attempt or a pause.
    struct Attempts<S, P, Req, Saved, F> {
        #[pin]
        attempt: Option<F>,
        pause: Option<Box<Pause<Req>>>,
        // Of the request's own timeout.
        timer: Option<Pin<Box<Sleep>>>,
        spare: Spare<S, Saved>,
        protocol: P,
        call: Call,
    }
}

/// What it takes to make another attempt.
pub(super) struct Spare<S, Saved> {
    pub(super) service: S,
    pub(super) saved: Option<Saved>,
}

/// The time between two attempts. Boxed, so that its request does not weigh on every call.
struct Pause<Req> {
    sleep: Pin<Box<Sleep>>,
    request: Req,
}

impl<S, P, M, Req, Saved, F> ResponseFuture<S, P, M, Req, Saved, F> {
    #[inline]
    pub(super) fn new(
        first: F,
        spare: Spare<S, Saved>,
        protocol: P,
        call: Call,
        budget: BudgetScope,
    ) -> Self {
        let attempts =
            Attempts { attempt: Some(first), pause: None, timer: None, spare, protocol, call };
        Self { attempts, budget, mode: PhantomData }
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
        let mut attempts = this.attempts;
        let (mut outcome, summary) = ready!(this.budget.enter(|| attempts.as_mut().poll(cx)));
        // Annotating may allocate, which a plain success should not pay for.
        if summary.attempts() > 1 || summary.reason() != StopReason::Succeeded {
            attempts.protocol.annotate(&mut outcome, summary);
        }
        Poll::Ready(outcome.map_err(|error| M::wrap(error, summary)))
    }
}

impl<S, P, Req, Saved, F> Future for Attempts<S, P, Req, Saved, F>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<S::Response, S::Error>>,
    P: Replay<Req, S::Response, Saved = Saved> + Classify<S::Response, S::Error>,
{
    type Output = (F::Output, Summary);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // The attempt goes first, so that an answer that came in time is not lost to a late poll.
        let finished = self.as_mut().poll_loop(cx);
        let mut this = self.project();
        let Some(expiry) = this.call.expiry() else {
            return finished;
        };
        if let Poll::Ready((mut outcome, summary)) = finished {
            if let Ok(response) = &mut outcome {
                this.protocol.limit_body(response, expiry);
            }
            return Poll::Ready((outcome, summary));
        }
        ready!(this.timer.get_or_insert_with(|| Box::pin(sleep_until(expiry))).as_mut().poll(cx));
        let Some(outcome) = this.protocol.expired(None) else {
            return Poll::Pending;
        };
        let during_attempt = this.attempt.is_some();
        this.call.enter(|| this.attempt.set(None));
        Poll::Ready((outcome, this.call.expire(during_attempt)))
    }
}

impl<S, P, Req, Saved, F> Attempts<S, P, Req, Saved, F>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<S::Response, S::Error>>,
    P: Replay<Req, S::Response, Saved = Saved> + Classify<S::Response, S::Error>,
{
    #[inline]
    fn poll_loop(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<(F::Output, Summary)> {
        let this = self.project();
        let (mut attempt, call, protocol) = (this.attempt, this.call, &*this.protocol);
        let Spare { service, saved } = this.spare;

        loop {
            if let Some(pause) = this.pause {
                ready!(pause.sleep.as_mut().poll(cx));
                if let Err(error) = ready!(service.poll_ready(cx)) {
                    return Poll::Ready((Err(error), call.finish(StopReason::NotReady, None)));
                }
            }
            if let Some(pause) = this.pause.take() {
                let mut request = pause.request;
                if let Some(time_left) = scope::time_left(call.expiry()) {
                    protocol.pass_on_deadline(&mut request, time_left);
                }
                call.resume();
                attempt.set(Some(call.enter(|| service.call(request))));
            }

            let outcome = ready!(call.enter(|| poll_and_drop(attempt.as_mut(), cx)));

            let verdict = protocol.classify(&outcome);
            if verdict.ends_call() == Some(StopReason::Succeeded) {
                return Poll::Ready((outcome, call.succeed(&verdict)));
            }
            // Whoever else was told the deadline may report it first, and in other words.
            if scope::time_left(call.expiry()) == Some(Duration::ZERO)
                && let Some(outcome) = protocol.expired(Some(&verdict))
            {
                return Poll::Ready((outcome, call.expire(true)));
            }
            let (verdict, repeatable) = match saved {
                Some(saved) => (
                    protocol.review(saved, outcome.as_ref().ok(), verdict),
                    protocol.repeatable(saved),
                ),
                // Nothing is saved for an only attempt, and that is not why it is the last.
                None if call.attempts_left() == 0 => (verdict, Repeatable::Idempotent),
                None => (verdict, Repeatable::No),
            };
            match call.conclude(verdict, repeatable, |next| protocol.replay(saved.as_mut()?, next))
            {
                // The outcome is dropped before the sleep, since it may pin a connection.
                Ok((request, delay)) => {
                    *this.pause = Some(Box::new(Pause { sleep: Box::pin(sleep(delay)), request }))
                }
                Err(summary) => return Poll::Ready((outcome, summary)),
            }
        }
    }
}

impl<S, P, M, Req, Saved, F> fmt::Debug for ResponseFuture<S, P, M, Req, Saved, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
