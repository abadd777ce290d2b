use std::{
    marker::PhantomData,
    task::{Context, Poll},
};

use tower_keel_core::{
    Priority,
    internal::{
        group::Kind,
        key::KeyOf,
        protocol::Carry,
        scope::{self, Caller},
    },
    key::Unkeyed,
    protocol::{Classify, Reject, Target},
};
use tower_service::Service;

use super::{future::ResponseFuture, layer::ConcurrencyLayer, permit::Permit, wait::Wait};
use crate::{held::Held, table::backend_of};

/// The service that a [`ConcurrencyLayer`] makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct Concurrency<S, P, K = Unkeyed, C = P> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    pub(super) inner: S,
    pub(super) layer: ConcurrencyLayer<P, K>,
    /// What hands the permit to the response.
    pub(super) carrier: PhantomData<fn() -> C>,
}

impl<S, P, K> Concurrency<S, P, K> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, K, C, Req> Service<Req> for Concurrency<S, P, K, C>
where
    S: Service<Req> + Clone,
    P: Classify<S::Response, S::Error> + Reject<S::Response, S::Error> + Target<Req> + Clone,
    K: KeyOf<Req>,
    C: Carry<S::Response>,
{
    type Response = C::Carrier;
    type Error = P::Error;
    type Future = ResponseFuture<S, P, Req, S::Future, C>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.inner.poll_ready(cx).map_err(|error| self.layer.protocol.pass_error(error))
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let ConcurrencyLayer { protocol, key, rules, limiters } = &self.layer;
        let caller = Caller::note_call();
        let given = protocol.priority(&mut request, rules.priority_header.as_deref());
        let priority = given.unwrap_or_else(Priority::current);
        let mut future = ResponseFuture {
            held: None,
            inner: None,
            permit: None,
            priority,
            protocol: protocol.clone(),
            carrier: PhantomData,
        };

        if !rules.exempts(protocol.path(&request)) {
            let limiter = limiters.get(backend_of(protocol, key, &request));
            let kind = Kind::of(protocol, &request);
            let started = limiter.step(|state, now| {
                state.has_room_for(kind).then(|| state.start(kind, priority, now))
            });
            let Some(call) = started else {
                let wait = Wait::new(limiter, kind, priority, rules.bounds);
                future.held = Some(Held::new(&mut self.inner, request, caller, wait));
                return future;
            };
            future.permit = Some(Permit::new(limiter, call, priority, None));
        }
        future.inner = Some(scope::with_priority(priority, || self.inner.call(request)));
        future
    }
}
