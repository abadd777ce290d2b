//! The peers' stacks, with the leanest glue that gives retries, a budget and a breaker.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use recloser::{AnyError, AsyncRecloser, Recloser, RecloserFuture};
use tokio::time::{Sleep, sleep};
use tower::{
    Layer, Service,
    retry::{
        Policy, Retry,
        budget::{Budget, TpsBudget},
    },
};
use tower_resilience_circuitbreaker::{CircuitBreakerError, CircuitBreakerLayer};
use tower_resilience_retry::{RetryBudgetBuilder, RetryLayer};

#[derive(Clone)]
pub struct FourAttempts {
    budget: Option<Arc<TpsBudget>>,
    retries: u32,
}

impl<Req: Clone, Res, Err> Policy<Req, Res, Err> for FourAttempts {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Res, Err>) -> Option<Sleep> {
        if let (Some(budget), 0) = (&self.budget, self.retries) {
            budget.deposit();
        }
        self.retries += 1;
        let again = result.is_err()
            && self.retries < 4
            && self.budget.as_ref().is_none_or(|budget| budget.withdraw());
        again.then(|| sleep(Duration::from_millis(250 << self.retries)))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

#[derive(Clone)]
pub struct Reclosing<S>(AsyncRecloser, S);

impl<S: Service<Req>, Req> Service<Req> for Reclosing<S> {
    type Response = S::Response;
    type Error = recloser::Error<S::Error>;
    type Future = RecloserFuture<S::Future, AnyError>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.1.poll_ready(cx).map_err(recloser::Error::Inner)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.0.call(self.1.call(request))
    }
}

pub fn tower_retry<S>(inner: S) -> Retry<FourAttempts, S> {
    Retry::new(FourAttempts { budget: None, retries: 0 }, inner)
}

pub fn tower_and_recloser<S>(inner: S) -> Retry<FourAttempts, Reclosing<S>> {
    Retry::new(
        FourAttempts { budget: Some(Arc::default()), retries: 0 },
        Reclosing(Recloser::default().into(), inner),
    )
}

pub fn resilience<S>(inner: S, open: bool) -> impl Service<u64> + Clone + Send
where
    S: Service<u64, Response = u64, Error = fmt::Error, Future: Send> + Clone + Send + 'static,
{
    let (breaker, handle) = CircuitBreakerLayer::builder()
        .wait_duration_in_open(Duration::from_secs(3600))
        .build_with_handle()
        .unwrap();
    if open {
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(handle.force_open());
    }
    let retry = RetryLayer::<u64, u64, CircuitBreakerError<fmt::Error>>::builder()
        .max_attempts(4)
        .budget(RetryBudgetBuilder::new().token_bucket().build().unwrap())
        .retry_on(|error| !error.is_circuit_open());
    retry.build().layer(breaker.layer(inner))
}
