use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower_keel_core::{BoxError, internal::scope::Credentials};
use tower_service::Service;

use super::{
    ResponseFuture,
    future::State,
    target::{Readdress, Target},
};
use crate::message::HttpResponse;

/// The service that an [`EndpointLayer`](crate::EndpointLayer) makes.
#[derive(Clone, Debug)]
pub struct Endpoint<S> {
    pub(super) inner: S,
    pub(super) target: Arc<Target>,
}

impl<S> Endpoint<S> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, Req: Readdress> Service<Req> for Endpoint<S>
where
    S: Service<Req, Response: HttpResponse, Error: Into<BoxError>>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let ready = self.inner.poll_ready(cx).map_err(Into::into);
        if self.target.removes_credentials() {
            Credentials::Removed.tell();
        }
        ready
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let state = match request.readdress(&self.target) {
            Ok(extensions) => {
                let target = self.target.has_query().then(|| Arc::clone(&self.target));
                State::Sent { inner: self.inner.call(request), extensions, target }
            }
            Err(error) => State::Refused { error },
        };
        ResponseFuture { state }
    }
}
