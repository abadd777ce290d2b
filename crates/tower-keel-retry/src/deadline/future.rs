use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_keel_core::{
    internal::scope::{self, Caller, Recipient, Sign},
    protocol::{Classify, Reject},
};

use crate::polling::poll_and_drop;

pin_project! {
    /// The future of [`Deadline`](super::Deadline).
    pub struct ResponseFuture<P, F> {
        #[pin]
        inner: Option<F>,
        #[pin]
        timer: Sleep,
        protocol: P,
        // The time is the one that the caller sent.
        is_callers: bool,
    }
}

impl<P, F> ResponseFuture<P, F> {
    pub(super) fn new(inner: F, expiry: Instant, protocol: P, is_callers: bool) -> Self {
        Self { inner: Some(inner), timer: sleep_until(expiry), protocol, is_callers }
    }
}

impl<P, F, Res, Err> Future for ResponseFuture<P, F>
where
    F: Future<Output = Result<Res, Err>>,
    P: Reject<Res, Err> + Classify<Res, Err>,
{
    type Output = Result<Res, P::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (expiry, is_callers) = (this.timer.deadline(), *this.is_callers);
        let outcome = scope::expiring(expiry, || {
            if let Poll::Ready(mut outcome) = poll_and_drop(this.inner.as_mut(), cx) {
                if let Ok(response) = &mut outcome {
                    this.protocol.limit_body(
                        response,
                        this.timer.deadline().saturating_duration_since(Instant::now()),
                    );
                }
                return Poll::Ready(outcome.map_err(|error| this.protocol.pass_error(error)));
            }
            ready!(this.timer.poll(cx));
            // Dropped in scope, so that a breaker beneath knows it for a timeout.
            let (outcome, steps) = scope::cut_off(|| {
                this.inner.set(None);
                this.protocol.expire()
            });
            Recipient::Unlocated(Caller::Unknown).post_steps(steps);
            Poll::Ready(outcome)
        });
        if is_callers && outcome.is_ready() && expiry <= Instant::now() {
            Sign::CallerLeft.raise();
        }
        outcome
    }
}

impl<P, F> fmt::Debug for ResponseFuture<P, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
