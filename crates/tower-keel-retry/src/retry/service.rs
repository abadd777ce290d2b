use std::task::{Context, Poll};

use tower_keel_core::{
    StopReason, Summary,
    internal::scope::{self, BudgetScope, Caller, Role},
    protocol::{Classify, Replay},
};
use tower_layer::Layer;
use tower_service::Service;

use super::{ResponseFuture, readiness::ReadinessWait};
use crate::{
    RetryLayer,
    attempt::Sender,
    call::Call,
    error::{ErrorMode, OriginalError},
};

/// The service that a [`RetryLayer`] makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct Retry<S, P, M = OriginalError> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    inner: S,
    layer: RetryLayer<P, M>,
    wait: ReadinessWait,
}

impl<S: Clone, P: Clone, M: Clone> Layer<S> for RetryLayer<P, M> {
    type Service = Retry<S, P, M>;

    fn layer(&self, inner: S) -> Self::Service {
        Retry { inner, layer: self.clone(), wait: ReadinessWait::default() }
    }
}

impl<S, P, M> Retry<S, P, M> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, M, Req> Service<Req> for Retry<S, P, M>
where
    S: Service<Req, Error: 'static> + Clone,
    P: Replay<Req, S::Response> + Classify<S::Response, S::Error> + Clone,
    M: ErrorMode<S::Error>,
{
    type Response = S::Response;
    type Error = M::Error;
    type Future = ResponseFuture<S, P, M, Req, P::Saved, S::Future, S::Response>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let unsent = || Summary::new(0, StopReason::NotReady, false);
        let polled = self.inner.poll_ready(cx);
        self.wait.note(&polled);
        polled.map_err(|error| M::wrap(error, unsent()))
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let RetryLayer { protocol, policy, budget, .. } = &self.layer;
        let outer = Caller::note_call();

        let caller = if self.layer.budget.is_some() { Caller::Layer } else { outer };
        let (sender, mut call);
        {
            let mut limits = policy.limits();
            sender = Sender::save(Role::Retry, caller, protocol.clone(), &mut request, &mut limits);
            call = Call::start(policy.clone(), &limits);
        }
        if let Some(wait) = self.wait.take() {
            call.attempt.add_steps(wait);
        }
        // The first attempt takes this instance's readiness. Retries wait for the clone's.
        let first = sender.send(&mut call.attempt, None, &mut self.inner, request);
        let budget =
            BudgetScope::new(budget.as_ref().map(|it| it.account(scope::backend())), outer);
        ResponseFuture::new(first, self.inner.clone(), sender, call, budget)
    }
}
