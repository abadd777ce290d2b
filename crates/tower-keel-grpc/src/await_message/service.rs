use std::task::{Context, Poll};

use http::{Request, Response};
use tonic::body::Body;
use tower_keel_core::BoxError;
use tower_layer::Layer;
use tower_service::Service;

use super::ResponseFuture;
use crate::AwaitMessageLayer;

/// The service that an [`AwaitMessageLayer`] makes.
#[derive(Clone, Debug)]
pub struct AwaitMessage<S> {
    inner: S,
    layer: AwaitMessageLayer,
}

impl<S> Layer<S> for AwaitMessageLayer {
    type Service = AwaitMessage<S>;

    fn layer(&self, inner: S) -> Self::Service {
        AwaitMessage { inner, layer: self.clone() }
    }
}

impl<S> AwaitMessage<S> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, B> Service<Request<B>> for AwaitMessage<S>
where
    S: Service<Request<B>, Response = Response<Body>, Error: Into<BoxError>>,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let max_wait = self.layer.methods.find(request.uri().path()).map(|()| self.layer.max_wait);
        ResponseFuture::new(self.inner.call(request), max_wait)
    }
}
