use std::task::{Context, Poll};

use http_body::Body;
use tower_keel_core::BoxError;
use tower_layer::Layer;
use tower_service::Service;

use super::{Bufferable, ResponseFuture};
use crate::BufferResponseLayer;

/// The service that a [`BufferResponseLayer`] makes.
#[derive(Clone, Debug)]
pub struct BufferResponse<S> {
    inner: S,
    layer: BufferResponseLayer,
}

impl<S> Layer<S> for BufferResponseLayer {
    type Service = BufferResponse<S>;

    fn layer(&self, inner: S) -> Self::Service {
        BufferResponse { inner, layer: self.clone() }
    }
}

impl<S> BufferResponse<S> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, Req, Res> Service<Req> for BufferResponse<S>
where
    S: Service<Req, Response = Res, Error: Into<BoxError>>,
    Res: Bufferable<Body: Body<Error: Into<BoxError>>>,
{
    type Response = Res::Buffered;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future, Res::Body>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self.inner.call(request), self.layer.clone())
    }
}
