use std::{
    fmt,
    marker::PhantomData,
    ops::ControlFlow::{self, Break, Continue},
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep};
use tower_keel_core::{
    StopReason, Summary, Verdict,
    internal::scope::{self, BudgetScope},
    protocol::{Classify, Replay},
    timeline::WaitCause,
};
use tower_service::Service;

use super::kept::{Kept, erase, restore};
use crate::{
    attempt::{Judged, Sender},
    call::{Call, Funding},
    error::ErrorMode,
    hooks::Exposed,
};

pin_project! {
    /// The future of [`Retry`](super::Retry).
    // Fields of associated types would keep the compiler from proving it `Send` inside
    // an async block, so each has a parameter of its own.
    pub struct ResponseFuture<S, P, M, Req, Saved, F, Res> {
        #[pin]
        retry_loop: RetryLoop<S, P, M, Req, Saved, F, Res>,
        budget: BudgetScope,
    }
}

pin_project! {
    // In this order, no run of fields is long enough to be moved by a call to `memcpy`.
    #[repr(C)]
    struct RetryLoop<S, P, M, Req, Saved, F, Res> {
        #[pin]
        state: State<F, Req>,
        service: S,
        sender: Sender<P, Saved>,
        call: Call<Kept<Res>>,
        mode: PhantomData<fn() -> M>,
    }
}

pin_project! {
    // The request is boxed, so that it does not weigh on the calls that succeed at once.
    #[project = StateProjection]
    #[project_replace = OwnedState]
    enum State<F, Req> {
        Attempting { #[pin] future: Option<F> },
        BackingOff { sleep: Pin<Box<Sleep>>, request: Box<Req> },
        Done,
    }
}

impl<S, P, M, Req, Saved, F, Res> ResponseFuture<S, P, M, Req, Saved, F, Res> {
    #[inline(always)]
    pub(super) fn new(
        first: F,
        service: S,
        sender: Sender<P, Saved>,
        call: Call<Kept<Res>>,
        budget: BudgetScope,
    ) -> Self {
        let state = State::Attempting { future: Some(first) };
        Self { retry_loop: RetryLoop { state, service, sender, call, mode: PhantomData }, budget }
    }
}

impl<S, P, M, Req, Saved, F, Res> Future for ResponseFuture<S, P, M, Req, Saved, F, Res>
where
    S: Service<Req, Response = Res, Error: 'static, Future = F>,
    F: Future<Output = Result<Res, S::Error>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, S::Error>,
    M: ErrorMode<S::Error>,
{
    type Output = Result<Res, M::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let _entered = this.budget.enter();
        // The attempt goes first, so that an answer that came in time is not lost to a late poll.
        match this.retry_loop.as_mut().poll(cx) {
            Poll::Pending => this.retry_loop.poll_timeout(cx),
            ready => ready,
        }
    }
}

impl<S, P, M, Req, Saved, F, Res, Err: 'static> RetryLoop<S, P, M, Req, Saved, F, Res>
where
    S: Service<Req, Response = Res, Error = Err, Future = F>,
    F: Future<Output = Result<Res, Err>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err>,
    M: ErrorMode<Err>,
{
    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Res, M::Error>> {
        loop {
            let this = self.as_mut().project();
            let (call, sender) = (this.call, this.sender);
            match this.state.project() {
                StateProjection::Attempting { future } => {
                    let outcome = ready!(sender.poll(&mut call.attempt, future, cx));
                    let verdict = sender.classify(&outcome);
                    if call.succeeds_unwatched(sender, &verdict) {
                        return Poll::Ready(
                            outcome.map_err(|error| M::wrap(error, Summary::AT_ONCE)),
                        );
                    }
                    if let Break(result) = self.as_mut().conclude(outcome, verdict) {
                        return Poll::Ready(result);
                    }
                }
                StateProjection::BackingOff { sleep, .. } => {
                    if let Some((verdict, held)) = call.take_held_at_shutdown(cx) {
                        let summary = call.finish(StopReason::ShuttingDown, Some(&verdict));
                        return Poll::Ready(self.finish(restore(verdict, held), summary));
                    }
                    ready!(sleep.as_mut().poll(cx));
                    match call.fund(sender) {
                        Funding::Granted(None) => {}
                        Funding::Granted(Some((verdict, held))) => {
                            call.put_away(sender.protocol(), restore(verdict, held));
                        }
                        Funding::AskAgainIn(delay) => {
                            sleep.as_mut().reset(Instant::now() + delay);
                            continue;
                        }
                        Funding::Refused(summary, verdict, held) => {
                            return Poll::Ready(self.finish(restore(verdict, held), summary));
                        }
                    }
                    match this.service.poll_ready(cx) {
                        Poll::Ready(Ok(())) => self.as_mut().send_retry(),
                        Poll::Ready(Err(error)) => return Poll::Ready(self.fail_unready(error)),
                        Poll::Pending => {
                            call.attempt.wait(WaitCause::Readiness);
                            return Poll::Pending;
                        }
                    }
                }
                StateProjection::Done => panic!("polled after completion"),
            }
        }
    }

    /// Backs off, or else gives the call's result.
    #[inline(never)]
    fn conclude(
        mut self: Pin<&mut Self>,
        outcome: Result<Res, Err>,
        verdict: Verdict,
    ) -> ControlFlow<Result<Res, M::Error>> {
        let mut this = self.as_mut().project();
        let judged = this.sender.judge(&mut this.call.attempt, outcome, verdict);
        if judged.verdict.is_provisional() {
            let (summary, listener) = this.call.finish_later(&judged);
            let mut result = self.as_mut().finish(judged, summary);
            if let Ok(response) = &mut result {
                self.sender.protocol().on_end(response, listener);
            }
            return Break(result);
        }
        let error = judged.outcome.as_ref().err().map(|error| Exposed::new(error, &verdict));
        match this.call.conclude::<P, Req, Res>(this.sender, &judged, error) {
            Continue((request, delay)) => {
                let reviewed = judged.verdict.with_inspector(verdict.inspector());
                if this.call.is_unpaid() {
                    match erase(judged.outcome, &reviewed) {
                        Ok(held) => this.call.hold(reviewed, held),
                        // An error of a type that is not known can't be held, so the call can't wait.
                        Err(error) => {
                            let summary =
                                this.call.finish(StopReason::BudgetSpent, Some(&reviewed));

                            return Break(self.finish(Judged::new(Err(error), reviewed), summary));
                        }
                    }
                } else {
                    this.call
                        .put_away(this.sender.protocol(), Judged::new(judged.outcome, reviewed));
                }
                this.state.set(State::BackingOff {
                    sleep: Box::pin(sleep(delay)),
                    request: Box::new(request),
                });
                Continue(())
            }
            Break(summary) => Break(self.finish(judged, summary)),
        }
    }

    #[cold]
    fn send_retry(self: Pin<&mut Self>) {
        let mut this = self.project();
        if let OwnedState::BackingOff { request, .. } =
            this.state.as_mut().project_replace(State::Done)
        {
            this.call.release(this.sender.protocol());
            this.call.resume();
            let future = this.sender.send(&mut this.call.attempt, None, this.service, *request);
            this.state.set(State::Attempting { future: Some(future) });
        }
    }

    #[cold]
    fn fail_unready(mut self: Pin<&mut Self>, error: Err) -> Result<Res, M::Error> {
        let summary = self.as_mut().project().call.finish(StopReason::NotReady, None);
        let outcome = Err(error);
        let verdict = self.sender.classify(&outcome);
        self.finish(Judged::new(outcome, verdict), summary)
    }

    #[inline]
    fn poll_timeout(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Res, M::Error>> {
        let mut this = self.as_mut().project();
        // A deadline above is about to drop the call, and then its request can't be looked at.
        if scope::expiry().is_some_and(|expiry| expiry <= scope::waiting_since()) {
            this.call.note_host::<P, Req, Res>(this.sender);
        }
        let judged = ready!(this.sender.poll_timeout(cx));
        if let State::Attempting { .. } = *this.state {
            // Dropped in scope, so that a breaker knows it for a timeout.
            let drop = || scope::cut_off(|| this.state.set(State::Done));
            let ((), steps) = this.sender.enter(&mut this.call.attempt, drop);
            this.call.attempt.cut_off(steps);
            this.call.may_have_been_processed = true;
            this.call.note_attempt(judged.verdict);
        }
        let summary = this.call.finish(StopReason::Deadline, Some(&judged.verdict));
        Poll::Ready(self.finish(judged, summary))
    }

    #[inline(never)]
    fn finish(
        self: Pin<&mut Self>,
        mut last: Judged<Result<Res, Err>>,
        summary: Summary,
    ) -> Result<Res, M::Error> {
        let mut this = self.project();
        this.state.set(State::Done);
        this.call.release(this.sender.protocol());
        last.outcome = match this.call.instead_of(&last) {
            Some(Ok(response)) => Ok(response),
            Some(Err(error)) => error.downcast().map_or(last.outcome, |error| Err(*error)),
            None => last.outcome,
        };
        this.sender.deliver(last, &summary).map_err(|error| M::wrap(error, summary))
    }
}

impl<S, P, M, Req, Saved, F, Res> fmt::Debug for ResponseFuture<S, P, M, Req, Saved, F, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
