use std::task::{Context, Poll};

use tower_keel_core::{
    internal::{
        scope,
        time::{Instant, after},
    },
    protocol::{Classify, Reject},
};
use tower_layer::Layer;
use tower_service::Service;

use super::{IgnoreCaller, ResponseFuture, layer::CallerTimeout};
use crate::DeadlineLayer;

/// The service that a [`DeadlineLayer`] makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct Deadline<S, P, C = IgnoreCaller> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    inner: S,
    layer: DeadlineLayer<P, C>,
}

impl<S, P: Clone, C: Clone> Layer<S> for DeadlineLayer<P, C> {
    type Service = Deadline<S, P, C>;

    fn layer(&self, inner: S) -> Self::Service {
        Deadline { inner, layer: self.clone() }
    }
}

impl<S, P, C> Deadline<S, P, C> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, C, Req> Service<Req> for Deadline<S, P, C>
where
    S: Service<Req>,
    P: Reject<S::Response, S::Error> + Classify<S::Response, S::Error> + Clone,
    C: CallerTimeout<P, Req>,
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = ResponseFuture<P, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.inner.poll_ready(cx).map_err(|error| self.layer.protocol.pass_error(error))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let DeadlineLayer { protocol, limit, .. } = &self.layer;
        let asked = C::timeout(protocol, &request).filter(|asked| asked < limit);
        let expiry = after(Instant::now(), asked.unwrap_or(*limit));
        ResponseFuture::new(
            scope::expiring(expiry, || self.inner.call(request)),
            expiry,
            protocol.clone(),
            asked.is_some(),
        )
    }
}
