use std::{
    mem,
    sync::Arc,
    task::{Context, Poll},
};

use tower_keel_core::{
    internal::key::KeyOf,
    key::Unkeyed,
    protocol::{Classify, Reject},
};
use tower_service::Service;

use super::{ResponseFuture, future::Held, hold::Hold};
use crate::CooldownLayer;

/// The service that a [`CooldownLayer`] makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct Cooldown<S, P, K = Unkeyed> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    pub(super) inner: S,
    pub(super) layer: CooldownLayer<P, K>,
}

impl<S, P, K> Cooldown<S, P, K> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, K, Req> Service<Req> for Cooldown<S, P, K>
where
    S: Service<Req> + Clone,
    P: Classify<S::Response, S::Error> + Reject<S::Response, S::Error> + Clone,
    K: KeyOf<Req>,
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = ResponseFuture<S, P, Req, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.inner.poll_ready(cx).map_err(|error| self.layer.protocol.pass_error(error))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let CooldownLayer { protocol, key, max_wait, holds } = &self.layer;
        let hold = match key.key_of(&request) {
            Some(key) => holds.keyed.get_or_create(key.as_str(), || {
                Hold::new(holds.naming.keyed_source(key.as_str(), K::KIND))
            }),
            None => Arc::clone(&holds.unkeyed),
        };
        if !hold.may_be_paused() {
            return ResponseFuture::sent(
                self.inner.call(request),
                hold,
                protocol.clone(),
                *max_wait,
            );
        }
        // The call gives this instance's capacity back if it does have to wait.
        let unready = self.inner.clone();
        ResponseFuture::held(
            Held::new(mem::replace(&mut self.inner, unready), request, *max_wait),
            hold,
            protocol.clone(),
            *max_wait,
        )
    }
}
