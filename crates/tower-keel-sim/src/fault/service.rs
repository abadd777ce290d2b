use std::{
    task::{Context, Poll},
    time::Duration,
};

use tower_keel_core::BoxError;
use tower_layer::Layer;
use tower_service::Service;

use super::ResponseFuture;
use crate::{FaultLayer, Step};

/// The service that a [`FaultLayer`] makes.
#[derive(Clone, Debug)]
pub struct FaultService<S> {
    inner: S,
    layer: FaultLayer,
}

impl<S: Clone> Layer<S> for FaultLayer {
    type Service = FaultService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        FaultService { inner, layer: self.clone() }
    }
}

impl<S> FaultService<S> {
    tower_keel_core::inner_accessors!(S);
}

impl<S: Service<Req, Error: Into<BoxError>> + Clone, Req> Service<Req> for FaultService<S> {
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future, S::Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let FaultLayer { random, errors, error, hangs, slow, delay } = &self.layer;
        let delay = if random.share() < *slow { *delay } else { Duration::ZERO };
        let fault = match random.share() {
            fate if fate < *errors => Step::err(error()),
            fate if fate < errors + hangs => Step::hang(),
            _ => return ResponseFuture::passed(self.inner.call(request), delay),
        };
        // Dropping the ready instance gives back the capacity that it reserved.
        self.inner = self.inner.clone();
        ResponseFuture::playing(fault.after(delay))
    }
}
