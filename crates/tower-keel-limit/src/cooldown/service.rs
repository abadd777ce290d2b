use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tower_keel_core::{
    Priority,
    internal::{
        group::Group,
        key::{Key, KeyKind, KeyOf},
        scope::Caller,
        time::Instant,
    },
    key::Unkeyed,
    protocol::{Classify, Reject, Target},
};
use tower_service::Service;

use super::{
    future::ResponseFuture,
    guess::{Guess, Lane},
};
use crate::{
    answers::Sent,
    cost::Cost,
    held::Held,
    keys::{Limiters, key_of_model},
    limiter::{Limiter, MustQueue},
    table::backend_of,
    wait::Wait,
};

/// The service that a [`CooldownLayer`](crate::CooldownLayer) makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct Cooldown<S, P, K = Unkeyed> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    pub(super) inner: S,
    pub(super) protocol: P,
    pub(super) key: K,
    pub(super) max_wait: Option<Duration>,
    pub(super) per_model: bool,
    pub(super) limiters: Arc<Limiters>,
}

impl<S, P, K> Cooldown<S, P, K> {
    tower_keel_core::inner_accessors!(S);

    /// The limiter for the model of `request`, and a guess if that has not been read.
    fn limiter_of_model<Req>(&self, request: &mut Req) -> (Arc<Limiter>, Option<Guess>)
    where
        P: Target<Req>,
        K: KeyOf<Req>,
    {
        let (limiters, member) = (&self.limiters, self.key.member());
        let backend = |request: &Req| {
            backend_of(&self.protocol, &self.key, request)
                .unwrap_or_else(|| Key::empty(KeyKind::Model))
        };
        let has_own = !member.is_some_and(|member| member.drops_credentials);
        let credential = has_own.then(|| self.protocol.credential(request)).flatten();
        limiters.sweep();
        let Some(kind) = limiters.is_idle().then(|| self.protocol.unread_kind(request)).flatten()
        else {
            let kind = self.protocol.kind(request, None).unwrap_or_default();
            return (limiters.get(Some(key_of_model(backend(request), &kind, credential))), None);
        };

        let key = key_of_model(backend(request), self.protocol.path(request), credential);
        let lane = limiters.lanes.get(key.as_str()).unwrap_or_else(|| {
            let lane = Lane::new(&backend(request), credential);
            limiters.lanes.get_or_create(key.as_str(), || lane)
        });
        match lane.likely_limiter(Instant::now()) {
            Some(limiter) => (limiter, Some(Guess { limiters: Arc::clone(limiters), lane, kind })),
            None => (lane.read(kind, limiters), None),
        }
    }
}

impl<S, P, K, Req> Service<Req> for Cooldown<S, P, K>
where
    S: Service<Req, Response: 'static> + Clone,
    P: Classify<S::Response, S::Error> + Reject<S::Response, S::Error> + Target<Req> + Clone,
    K: KeyOf<Req>,
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = ResponseFuture<S, P, Req, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.inner.poll_ready(cx).map_err(|error| self.protocol.pass_error(error))
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let tokens = if self.limiters.counts_tokens() { self.protocol.tokens(&request) } else { 0 };
        let (cost, caller) = (Cost([self.key.cost_of(&request), tokens]), Caller::note_call());
        let is_per_model = self.per_model && P::HAS_HOSTS;
        let (limiter, guess) = match is_per_model {
            true => self.limiter_of_model(&mut request),
            false => (self.limiters.get(backend_of(&self.protocol, &self.key, &request)), None),
        };
        // Under `per_model` a key is as narrow as a group.
        let group = || Group::of(&self.protocol, &request, self.key.member());
        let (limiter, group) = if !is_per_model {
            (limiter, group())
        } else if guess.is_none() && self.limiters.is_too_new(&limiter) {
            (self.limiters.get(self.key.key_of(&request)), group())
        } else {
            (limiter, Group::default())
        };
        let (held, future, sent) = match limiter.admit(cost) {
            Ok(now) => (
                None,
                Some(self.inner.call(request)),
                Some(Sent::new(limiter, group, cost, self.max_wait, now)),
            ),
            Err(MustQueue) => {
                if is_per_model {
                    let backend = || {
                        self.limiters.backends.get(
                            backend_of(&self.protocol, &self.key, &request)
                                .as_ref()
                                .map_or("", Key::as_str),
                        )
                    };
                    limiter.backend.get_or_init(backend);
                }
                let priority =
                    self.protocol.priority(&mut request, None).unwrap_or_else(Priority::current);
                let wait = Wait::new(limiter, group, (cost, priority), self.max_wait);
                (Some(Held::new(&mut self.inner, request, caller, wait)), None, None)
            }
        };
        ResponseFuture::new(held, future, sent, guess, self.protocol.clone(), caller)
    }
}
