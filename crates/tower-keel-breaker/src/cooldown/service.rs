use std::{
    mem,
    sync::Arc,
    task::{Context, Poll},
};

use tower_keel_core::{
    internal::{
        key::{KeyKind, KeyOf},
        scope::{Caller, Credentials},
    },
    key::Unkeyed,
    protocol::{Classify, Reject},
};
use tower_service::Service;

use super::{
    ResponseFuture,
    future::Terms,
    held::{Held, Wait},
};
use crate::CooldownLayer;

/// The service that a [`CooldownLayer`] makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct Cooldown<S, P, K = Unkeyed> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    pub(super) inner: S,
    pub(super) layer: CooldownLayer<P, K>,
    pub(super) credentials: Credentials,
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
        let ready;
        (ready, self.credentials) = match K::KIND {
            KeyKind::Member => Credentials::beneath(|| self.inner.poll_ready(cx)),
            _ => (self.inner.poll_ready(cx), Credentials::Sent),
        };
        ready.map_err(|error| self.layer.protocol.pass_error(error))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let CooldownLayer { ref protocol, ref key, max_wait, per_model, ref holds } = self.layer;
        let hold = match per_model {
            true => {
                let kind = if K::KIND == KeyKind::Member { K::KIND } else { KeyKind::Model };
                holds.get(key.model_key_of(&request, self.credentials), kind)
            }
            false => holds.get(key.key_of(&request), K::KIND),
        };
        let terms = Terms { hold, cost: key.cost_of(&request), max_wait };
        terms.hold.note_call(terms.cost);
        if terms.hold.try_pass(terms.cost) {
            return ResponseFuture::sent(|| self.inner.call(request), terms, protocol.clone());
        }
        // The call gives this instance's capacity back if it does have to wait.
        let unready = self.inner.clone();
        let held = Held {
            service: mem::replace(&mut self.inner, unready),
            request,
            caller: Caller::current(),
            wait: Wait::new(Arc::clone(&terms.hold), terms.cost, max_wait),
        };
        ResponseFuture::held(held, terms, protocol.clone())
    }
}
