use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower_keel_core::{
    Health,
    internal::{
        protocol::Decline,
        scope::{Sign, Watch},
    },
    protocol::Classify,
};

pin_project! {
    /// The future of [`NoRetrySignal`](super::NoRetrySignal).
    pub struct ResponseFuture<P, F> {
        #[pin]
        inner: F,
        protocol: P,
        // Remembered, since a handler may await more before it answers.
        gave_up: bool,
    }
}

impl<P, F> ResponseFuture<P, F> {
    pub(super) fn new(inner: F, protocol: P) -> Self {
        Self { inner, protocol, gave_up: false }
    }
}

impl<P, F, Res, Err> Future for ResponseFuture<P, F>
where
    F: Future<Output = Result<Res, Err>>,
    P: Classify<Res, Err> + Decline<Res>,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let watch = Watch::begin();
        let poll = this.inner.poll(cx);
        *this.gave_up |= watch.seen().has(Sign::GaveUp);
        let mut outcome = ready!(poll);
        if *this.gave_up
            && this.protocol.classify(&outcome).health() != Health::Healthy
            && let Ok(response) = &mut outcome
        {
            this.protocol.decline(response);
        }
        Poll::Ready(outcome)
    }
}

impl<P, F> fmt::Debug for ResponseFuture<P, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
