use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower_keel_core::{BoxError, internal::scope::Sign};
use tower_service::Service;

use super::{
    ResponseFuture,
    base::{Base, Readdress},
    future::State,
};
use crate::message::HttpResponse;

/// The service that an [`EndpointLayer`](crate::EndpointLayer) makes.
#[derive(Debug)]
pub struct Endpoint<S> {
    pub(super) inner: S,
    pub(super) base: Arc<Base>,
}

impl<S> Endpoint<S> {
    tower_keel_core::inner_accessors!(S);
}

impl<S: Clone> Clone for Endpoint<S> {
    fn clone(&self) -> Self {
        // A member's type hides its endpoint, so a failover clones each new member once and watches for this.
        if self.base.removes_credentials() {
            Sign::DropsCredentials.raise();
        }
        Self { inner: self.inner.clone(), base: Arc::clone(&self.base) }
    }
}

impl<S, Req: Readdress> Service<Req> for Endpoint<S>
where
    S: Service<Req, Response: HttpResponse, Error: Into<BoxError>>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let state = match request.readdress(&self.base) {
            Ok(extensions) => {
                let base = self.base.has_query().then(|| Arc::clone(&self.base));
                State::Sent { inner: self.inner.call(request), extensions, base }
            }
            Err(error) => State::Refused { error },
        };
        ResponseFuture { state }
    }
}
