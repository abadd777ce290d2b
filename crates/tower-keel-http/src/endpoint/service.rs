use std::{
    mem,
    sync::Arc,
    task::{Context, Poll},
};

use http::Extensions;
use tower_keel_core::{
    BoxError,
    internal::{
        scope::{Caller, Sign},
        telemetry::AttemptSpan,
    },
};
use tower_service::Service;

use super::{
    ResponseFuture,
    base::{Base, Readdress},
    future::Held,
    rewrite::Reading,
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
    S: Service<Req, Response: HttpResponse, Error: Into<BoxError>> + Clone,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S, Req, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        if AttemptSpan::may_be_wanted()
            && let Some(span) = AttemptSpan::current()
        {
            self.base.name_server(&span);
        }
        let (base, extensions) = (Arc::clone(&self.base), Extensions::new());
        let mut future = ResponseFuture {
            refusal: None,
            held: None,
            inner: None,
            extensions,
            is_own_account: false,
            base,
        };
        let reading = request.readdress(&self.base).and_then(|extensions| {
            (future.extensions, future.is_own_account) =
                (extensions, self.base.is_own_account(&mut request));
            self.base.models.as_ref().map_or(Ok(None), |_| Reading::start(&mut request))
        });
        match reading {
            Ok(None) => future.inner = Some(self.inner.call(request)),
            Ok(Some(reading)) => {
                let unready = self.inner.clone();
                let (service, caller) =
                    (mem::replace(&mut self.inner, unready), Caller::note_call());
                future.held = Some(Box::new(Held { service, request, reading, caller }));
            }
            Err(refusal) => future.refusal = Some(refusal),
        }
        future
    }
}
