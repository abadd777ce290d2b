use std::task::{Context, Poll};

use tower_keel_core::{internal::protocol::Decline, protocol::Classify};
use tower_service::Service;

use super::ResponseFuture;

/// The service that a [`NoRetrySignalLayer`](crate::NoRetrySignalLayer) makes.
#[derive(Clone, Debug)]
pub struct NoRetrySignal<S, P> {
    pub(super) inner: S,
    pub(super) protocol: P,
}

impl<S, P> NoRetrySignal<S, P> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, Req> Service<Req> for NoRetrySignal<S, P>
where
    S: Service<Req>,
    P: Classify<S::Response, S::Error> + Decline<S::Response> + Clone,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<P, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self.inner.call(request), self.protocol.clone())
    }
}
