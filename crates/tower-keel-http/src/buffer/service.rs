use std::task::{Context, Poll};

use http_body::Body;
use tower_keel_core::BoxError;
use tower_service::Service;

use super::{Bufferable, ResponseFuture};
use crate::BufferResponseLayer;

/// The service that a [`BufferResponseLayer`] makes.
#[derive(Clone, Debug)]
pub struct BufferResponse<S> {
    pub(super) inner: S,
    pub(super) layer: BufferResponseLayer,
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
