//! The limit on the wait for an attempt's head.
//!
//! Unlike a deadline it is not passed on to the server, and does not cover a gRPC stream.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower::Service;
use tower_keel_core::{
    internal::scope::{self, Sign, Watch},
    protocol::Reject,
};

/// As long as OpenAI's and Anthropic's SDKs wait for an answer.
const DEFAULT_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct HeadLimited<S, P> {
    pub(super) inner: S,
    pub(super) protocol: P,
    /// With `None` it is the default, which gives way to any deadline.
    pub(super) limit: Option<Duration>,
}

impl<S: Service<Req>, P: Reject<S::Response, S::Error> + Clone, Req> Service<Req>
    for HeadLimited<S, P>
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = ResponseFuture<P, S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.inner.poll_ready(cx).map_err(|error| self.protocol.pass_error(error))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture {
            inner: self.inner.call(request),
            timer: None,
            protocol: self.protocol.clone(),
            limit: self.limit,
        }
    }
}

pin_project! {
    pub struct ResponseFuture<P, F> {
        #[pin]
        inner: F,
        // Started once the attempt has to wait.
        #[pin]
        timer: Option<Sleep>,
        protocol: P,
        limit: Option<Duration>,
    }
}

impl<P: Reject<Res, Err>, F: Future<Output = Result<Res, Err>>, Res, Err> Future
    for ResponseFuture<P, F>
{
    type Output = Result<Res, P::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let watch = Watch::begin();
        if let Poll::Ready(outcome) = this.inner.poll(cx) {
            return Poll::Ready(outcome.map_err(|error| this.protocol.pass_error(error)));
        }
        if this.limit.is_none()
            && (watch.seen().has(Sign::HasDeadline) || scope::expiry().is_some())
        {
            return Poll::Pending;
        }
        if this.timer.is_none() {
            this.timer.set(Some(sleep(this.limit.unwrap_or(DEFAULT_LIMIT))));
        }
        ready!(this.timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx)));
        Poll::Ready(this.protocol.expire())
    }
}
