//! The peers' stacks, with the leanest glue that gives retries, a budget and a breaker.

use std::{
    borrow::Borrow,
    fmt,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use recloser::{AnyError, AsyncRecloser, Recloser, RecloserFuture};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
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
pub struct FourAttempts<B> {
    budget: Option<B>,
    retries: u32,
}

impl<B: Deref<Target = TpsBudget>, Req: Clone, Res, Err> Policy<Req, Res, Err> for FourAttempts<B> {
    type Future = Pin<Box<Sleep>>;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Res, Err>) -> Option<Self::Future> {
        if let (Some(budget), 0) = (&self.budget, self.retries) {
            budget.deposit();
        }
        self.retries += 1;
        let again = result.is_err()
            && self.retries < 4
            && self.budget.as_ref().is_none_or(|budget| budget.withdraw());
        again.then(|| Box::pin(sleep(Duration::from_millis(250 << self.retries))))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

#[derive(Clone)]
pub struct Reclosing<R, S>(R, S);

impl<R: Borrow<AsyncRecloser>, S: Service<Req>, Req> Service<Req> for Reclosing<R, S> {
    type Response = S::Response;
    type Error = recloser::Error<S::Error>;
    type Future = RecloserFuture<S::Future, AnyError>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.1.poll_ready(cx).map_err(recloser::Error::Inner)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.0.borrow().call(self.1.call(request))
    }
}

pub fn tower_retry<S>(inner: S) -> Retry<FourAttempts<&'static TpsBudget>, S> {
    Retry::new(FourAttempts { budget: None, retries: 0 }, inner)
}

/// The state belongs to the stack, as ours does.
pub fn owned<S: Service<u64> + Clone + Send>(inner: S) -> impl Service<u64> + Clone + Send {
    let policy = FourAttempts { budget: Some(Arc::<TpsBudget>::default()), retries: 0 };
    Retry::new(policy, Reclosing(AsyncRecloser::from(Recloser::default()), inner))
}

/// The state lives for ever, as in a `static`, which spares two reference counts.
pub fn leaked<S: Service<u64> + Clone + Send>(inner: S) -> impl Service<u64> + Clone + Send {
    let budget: &TpsBudget = Box::leak(Box::default());
    let breaker: &AsyncRecloser = Box::leak(Box::new(Recloser::default().into()));
    Retry::new(FourAttempts { budget: Some(budget), retries: 0 }, Reclosing(breaker, inner))
}

/// With no names to clone, and the budget that reads no clock.
pub fn resilience<S>(inner: S, open: bool) -> impl Service<u64> + Clone + Send
where
    S: Service<u64, Response = u64, Error = fmt::Error, Future: Send> + Clone + Send + 'static,
{
    let (breaker, handle) = CircuitBreakerLayer::builder()
        .name("")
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
        .name("")
        .max_attempts(4)
        .budget(RetryBudgetBuilder::new().aimd().build().unwrap())
        .retry_on(|error| !error.is_circuit_open());
    retry.build().layer(breaker.layer(inner))
}

pub fn empty_response(request: reqwest::Request) -> reqwest::Response {
    drop(std::hint::black_box(request));
    http::Response::new("").into()
}

/// reqwest-retry, above a middleware that answers in place of the network.
pub fn reqwest_retry(
    answer: fn(reqwest::Request) -> reqwest::Response,
) -> impl Service<reqwest::Request> + Clone + Send {
    struct Answer(fn(reqwest::Request) -> reqwest::Response);

    #[async_trait::async_trait]
    impl Middleware for Answer {
        async fn handle(
            &self,
            request: reqwest::Request,
            _: &mut http::Extensions,
            _: Next<'_>,
        ) -> reqwest_middleware::Result<reqwest::Response> {
            Ok(self.0(request))
        }
    }

    let client = reqwest::Client::new();
    let policy = ExponentialBackoff::builder().build_with_max_retries(3);
    let client = ClientBuilder::new(client).with(RetryTransientMiddleware::new_with_policy(policy));
    let client: &_ = Box::leak(Box::new(client.with(Answer(answer)).build()));
    tower::service_fn(move |request| client.execute(request))
}
