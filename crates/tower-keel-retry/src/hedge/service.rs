use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower_keel_core::{
    internal::scope::{Caller, Role},
    protocol::{CallLimits, Classify, Repeatable, Replay},
};
use tower_layer::Layer;
use tower_service::Service;

use super::{
    ResponseFuture,
    copies::{Copies, InFlight},
    future::Rules,
};
use crate::{
    HedgeLayer,
    attempt::{Attempt, Sender},
};

/// The service that a [`HedgeLayer`] makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct Hedge<S, P> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    inner: S,
    layer: HedgeLayer<P>,
}

impl<S: Clone, P: Clone> Layer<S> for HedgeLayer<P> {
    type Service = Hedge<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Hedge { inner, layer: self.clone() }
    }
}

impl<S, P> Hedge<S, P> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, Req> Service<Req> for Hedge<S, P>
where
    S: Service<Req> + Clone,
    P: Replay<Req, S::Response> + Classify<S::Response, S::Error> + Clone,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, P, Req, P::Saved, S::Future, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let HedgeLayer { protocol, delay, max_attempts, source } = &self.layer;
        let mut limits = CallLimits::new(*max_attempts);
        let mut sender = Sender::save(
            Role::Hedge,
            Caller::note_call(),
            protocol.clone(),
            &mut request,
            &mut limits,
        );
        let mut attempt = Attempt::first(&limits);
        let may_copy = limits.max_attempts() > 1
            && !limits.own.forbids_hedging
            && sender.repeatable() == Repeatable::Idempotent;
        if !may_copy {
            sender.send_no_more();
        }
        let future = Some(sender.send(&mut attempt, None, &mut self.inner, request));
        let (rules, delay, attempts) = match limits.own.hedging_delay {
            Some(delay) => (Rules::Grpc, delay, limits.max_attempts()),
            // A request's own number of attempts is meant for the retry, and only lowers ours.
            None => (Rules::Plain, *delay, limits.max_attempts().min(*max_attempts)),
        };
        let copies =
            may_copy.then(|| Copies::new(self.inner.clone(), &attempt, attempts - 1, delay));
        let first = InFlight { future, attempt };
        ResponseFuture::new(first, copies, rules, sender, Arc::clone(source))
    }
}
