//! The limit on the wait for an attempt's head, which the presets and configs have.
//!
//! Unlike a deadline it is not passed on to the server, and does not cover a gRPC stream.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower::{Layer, Service};
use tower_keel_core::{internal::scope, protocol::Reject};

/// As long as OpenAI's and Anthropic's SDKs wait for an answer.
const DEFAULT_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct HeadLimit<P> {
    pub(crate) protocol: P,
    /// With `None` it is the default, which gives way to any deadline.
    pub(crate) limit: Option<Duration>,
}

impl<S, P: Clone> Layer<S> for HeadLimit<P> {
    type Service = HeadLimited<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        HeadLimited { inner, layer: self.clone() }
    }
}

#[derive(Clone, Debug)]
pub struct HeadLimited<S, P> {
    inner: S,
    layer: HeadLimit<P>,
}

impl<S: Service<Req>, P: Reject<S::Response, S::Error> + Clone, Req> Service<Req>
    for HeadLimited<S, P>
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = ResponseFuture<P, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.inner.poll_ready(cx).map_err(|error| self.layer.protocol.pass_error(error))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture { inner: self.inner.call(request), timer: None, layer: self.layer.clone() }
    }
}

pin_project! {
    pub struct ResponseFuture<P, F> {
        #[pin]
        inner: F,
        // Started once the attempt has to wait.
        #[pin]
        timer: Option<Sleep>,
        layer: HeadLimit<P>,
    }
}

impl<P: Reject<Res, Err>, F: Future<Output = Result<Res, Err>>, Res, Err> Future
    for ResponseFuture<P, F>
{
    type Output = Result<Res, P::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let HeadLimit { protocol, limit } = this.layer;
        match scope::watch_expiry(|| this.inner.poll(cx)) {
            (Poll::Ready(outcome), _) => {
                return Poll::Ready(outcome.map_err(|it| protocol.pass_error(it)));
            }
            (Poll::Pending, true) if limit.is_none() => return Poll::Pending,
            (Poll::Pending, _) if this.timer.is_none() => {
                this.timer.set(Some(sleep(limit.unwrap_or(DEFAULT_LIMIT))))
            }
            (Poll::Pending, _) => {}
        }
        ready!(this.timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx)));
        Poll::Ready(protocol.expire())
    }
}
