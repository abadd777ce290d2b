use std::{
    fmt,
    task::{Context, Poll},
};

use tower::{Service, util::BoxCloneSyncService as Boxed};
use tower_keel_core::protocol::Reject;

/// The service that a [`ConfigLayer`](super::ConfigLayer) makes.
// With `BoxError` among its parameters, a tonic client over it could not be spawned.
pub struct ConfigService<S, P, Req>(pub(super) Boxed<Req, S::Response, P::Error>)
where
    S: Service<Req>,
    P: Reject<S::Response, S::Error>;

impl<S: Service<Req>, P: Reject<S::Response, S::Error>, Req> Service<Req>
    for ConfigService<S, P, Req>
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = <Boxed<Req, S::Response, P::Error> as Service<Req>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.0.call(request)
    }
}

impl<S: Service<Req>, P: Reject<S::Response, S::Error>, Req> Clone for ConfigService<S, P, Req> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Service<Req>, P: Reject<S::Response, S::Error>, Req> fmt::Debug
    for ConfigService<S, P, Req>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigService").finish_non_exhaustive()
    }
}
