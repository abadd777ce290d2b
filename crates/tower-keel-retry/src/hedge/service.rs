use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower_keel_core::{
    internal::scope,
    protocol::{CallLimits, Classify, Repeatable, Replay},
};
use tower_service::Service;

use super::{ResponseFuture, future::Spare};
use crate::HedgeLayer;

/// The service that a [`HedgeLayer`] makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct Hedge<S, P> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    pub(super) inner: S,
    pub(super) layer: HedgeLayer<P>,
}

impl<S, P> Hedge<S, P> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, Req> Service<Req> for Hedge<S, P>
where
    S: Service<Req> + Clone,
    P: Replay<Req, S::Response> + Classify<S::Response, S::Error> + Clone,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, P, Req, P::Saved, S::Future, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let HedgeLayer { protocol, delay, source } = &self.layer;
        let mut limits = CallLimits::new(2);
        let saved = protocol.save(&mut request, &mut limits).filter(|saved| {
            limits.max_attempts() > 1 && protocol.repeatable(saved) == Repeatable::Idempotent
        });
        if let Some(time_left) = scope::time_left(None) {
            protocol.pass_on_deadline(&mut request, time_left);
        }
        let first = self.inner.call(request);
        let spare = saved.as_ref().map(|_| Spare {
            service: self.inner.clone(),
            delay: *delay,
            timer: None,
            source: Arc::clone(source),
        });
        ResponseFuture::new(first, spare, saved, protocol.clone())
    }
}
