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
    StopReason, Summary, Verdict,
    internal::scope::{self, BudgetScope},
    protocol::{Classify, Repeatable, Replay},
};
use tower_service::Service;

use crate::{call::Call, error::ErrorMode, polling::poll_and_drop};

pin_project! {
    /// The future of [`Retry`](super::Retry).
    // Fields of associated types would keep the compiler from proving it `Send` inside
    // an async block, so each has a parameter of its own.
    pub struct ResponseFuture<S, P, M, Req, Saved, F> {
        #[pin]
        attempts: Attempts<S, P, M, Req, Saved, F>,
        budget: Option<BudgetScope>,
    }
}

pin_project! {
    /// The retry loop. It has either an attempt or a pause.
    struct Attempts<S, P, M, Req, Saved, F> {
        #[pin]
        attempt: Option<F>,
        pause: Option<Box<Pause<Req>>>,
        spare: Spare<S, Saved>,
        protocol: P,
        call: Call,
        mode: PhantomData<fn() -> M>,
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
        budget: Option<BudgetScope>,
    ) -> Self {
        let attempts = Attempts {
            attempt: Some(first),
            pause: None,
            spare,
            protocol,
            call,
            mode: PhantomData,
        };
        Self { attempts, budget }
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

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        BudgetScope::enter_any(this.budget, || this.attempts.poll(cx))
    }
}

impl<S, P, M, Req, Saved, F, Res, Err> Attempts<S, P, M, Req, Saved, F>
where
    S: Service<Req, Response = Res, Error = Err, Future = F>,
    F: Future<Output = Result<Res, Err>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err>,
    M: ErrorMode<Err>,
{
    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Res, M::Error>> {
        loop {
            if self.pause.is_some() {
                match self.as_mut().poll_pause(cx) {
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(error)) => return Poll::Ready(self.end_unready(error)),
                    Poll::Pending => break,
                }
            }
            let this = self.as_mut().project();
            let Poll::Ready(outcome) = this.call.enter(|| poll_and_drop(this.attempt, cx)) else {
                break;
            };
            let verdict = this.protocol.classify(&outcome);
            if this.call.succeeds_unwatched(&verdict) {
                return Poll::Ready(outcome.map_err(|error| M::wrap(error, Summary::AT_ONCE)));
            }
            if let Some(result) = self.as_mut().conclude(outcome, verdict) {
                return Poll::Ready(result);
            }
        }
        // The attempt went first, so that an answer that came in time is not lost to a late poll.
        if self.call.expiry().is_some() { self.poll_expiry(cx) } else { Poll::Pending }
    }

    /// Gives the call's result, or else begins a pause. The outcome is dropped before
    /// that, since it may pin a connection.
    #[inline(never)]
    fn conclude(
        mut self: Pin<&mut Self>,
        outcome: Result<Res, Err>,
        mut verdict: Verdict,
    ) -> Option<Result<Res, M::Error>> {
        let this = self.as_mut().project();
        let (call, protocol, saved) = (this.call, &*this.protocol, &mut this.spare.saved);
        // Nothing is saved for an only attempt, and that is not why it is the last.
        let mut repeatable =
            if call.attempts_left() == 0 { Repeatable::Idempotent } else { Repeatable::No };
        if verdict.ends_call() != Some(StopReason::Succeeded) {
            // Whoever else was told the deadline may report it first, and in other words.
            if scope::time_left(call.expiry()) == Some(Duration::ZERO)
                && let Some(outcome) = protocol.expired(Some(&verdict))
            {
                let summary = call.expire(true);
                return Some(self.deliver(outcome, summary));
            }
            if let Some(saved) = saved {
                verdict = protocol.review(saved, outcome.as_ref().ok(), verdict);
                repeatable = protocol.repeatable(saved);
            }
        }
        match call.conclude(verdict, repeatable, |next| protocol.replay(saved.as_mut()?, next)) {
            Ok((request, delay)) => {
                *this.pause = Some(Box::new(Pause { sleep: Box::pin(sleep(delay)), request }));
                None
            }
            Err(summary) => Some(self.deliver(outcome, summary)),
        }
    }

    /// Sends the next attempt, once the delay is over and the service is ready.
    #[cold]
    fn poll_pause(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Err>> {
        let mut this = self.project();
        let (call, service) = (this.call, &mut this.spare.service);
        if let Some(pause) = this.pause {
            ready!(pause.sleep.as_mut().poll(cx));
            ready!(service.poll_ready(cx))?;
        }
        if let Some(pause) = this.pause.take() {
            let mut request = pause.request;
            if let Some(time_left) = scope::time_left(call.expiry()) {
                this.protocol.pass_on_deadline(&mut request, time_left);
            }
            call.resume();
            this.attempt.set(Some(call.enter(|| service.call(request))));
        }
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn end_unready(mut self: Pin<&mut Self>, error: Err) -> Result<Res, M::Error> {
        let summary = self.as_mut().project().call.finish(StopReason::NotReady, None);
        self.deliver(Err(error), summary)
    }

    #[inline(never)]
    fn poll_expiry(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Res, M::Error>> {
        let mut this = self.as_mut().project();
        ready!(this.call.poll_expiry(cx));
        let Some(outcome) = this.protocol.expired(None) else {
            return Poll::Pending;
        };
        let during_attempt = this.attempt.is_some();
        this.call.enter(|| this.attempt.set(None));
        let summary = this.call.expire(during_attempt);
        Poll::Ready(self.deliver(outcome, summary))
    }

    /// Turns the last outcome into the call's result.
    fn deliver(&self, mut outcome: Result<Res, Err>, summary: Summary) -> Result<Res, M::Error> {
        if let (Ok(response), Some(expiry)) = (&mut outcome, self.call.expiry()) {
            self.protocol.limit_body(response, expiry);
        }
        // Annotating may allocate, which a plain success should not pay for.
        if summary != Summary::AT_ONCE {
            self.protocol.annotate(&mut outcome, summary);
        }
        outcome.map_err(|error| M::wrap(error, summary))
    }
}

impl<S, P, M, Req, Saved, F> fmt::Debug for ResponseFuture<S, P, M, Req, Saved, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
