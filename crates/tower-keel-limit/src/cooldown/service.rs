use std::{
    fmt::Write,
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
    },
    key::Unkeyed,
    protocol::{Classify, Reject, Target},
};
use tower_service::Service;

use super::future::ResponseFuture;
use crate::{
    answers::Sent, cost::Cost, held::Held, keys::Limiters, limiter::MustQueue, table::backend_of,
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

    /// A fleet's store has a digest of this text, so processes of all releases must agree on it.
    fn key_of<Req>(&self, request: &Req) -> Option<Key>
    where
        P: Target<Req>,
        K: KeyOf<Req>,
    {
        let (key, member) = (backend_of(&self.protocol, &self.key, request), self.key.member());
        if !(self.per_model && P::HAS_HOSTS) {
            return key;
        }
        let mut key = key.unwrap_or_else(|| Key::empty(KeyKind::Model));
        if member.is_none() {
            key.kind = KeyKind::Model;
        }
        Some(key.with(|text| {
            text.extend(member.map(|_| '?'));
            text.extend(self.protocol.kind(request, None));
            if !member.is_some_and(|member| member.drops_credentials)
                && let Some(digest) = self.protocol.credential(request)
            {
                _ = write!(text, "?{digest:016x}");
            }
        }))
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
        let (limiter, cost) =
            (self.limiters.get(self.key_of(&request)), Cost([self.key.cost_of(&request), tokens]));
        let caller = Caller::note_call();
        // Under `per_model` a key is as narrow as a group.
        let is_per_model = self.per_model && P::HAS_HOSTS;
        let group = || Group::of(&self.protocol, &request, self.key.member());
        let (limiter, group) = if !is_per_model {
            (limiter, group())
        } else if self.limiters.is_too_new(&limiter) {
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
        ResponseFuture::new(held, future, sent, self.protocol.clone(), caller)
    }
}
