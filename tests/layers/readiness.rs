//! Tower's contract on `poll_ready`.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    task::{Context, Poll},
};

use futures_util::FutureExt;
use support::*;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, limit::ConcurrencyLimit};
use tower_keel::{
    AnyError, CircuitBreaker, CircuitBreakerLayer, Rejected, RetryBudget, RetryLayer, StopReason,
};
use tower_keel_sim::Scripted;

#[tokio::test(start_paused = true)]
async fn a_sleeping_retry_holds_no_capacity_and_then_waits_for_some() {
    let (start, backend) = (Instant::now(), Scripted::new([FAIL, OK.after(secs(5)), OK]));
    let service = ServiceBuilder::new()
        .layer(RetryLayer::new(as_told()).policy(quick().fixed_delay(secs(2)).build().unwrap()))
        .concurrency_limit(1)
        .service(backend.clone());
    let retried = tokio::spawn(service.clone().oneshot(()));
    sleep(secs(1)).await;
    service.oneshot(()).await.unwrap();
    retried.await.unwrap().unwrap();
    assert_eq!((backend.arrivals(), start.elapsed()), ([0, 1, 6].map(secs).to_vec(), secs(6)));
}

/// Ready once, in all its clones.
#[derive(Clone)]
struct Dying<'a>(&'a AtomicU32);

impl Service<()> for Dying<'_> {
    type Response = ();
    type Error = &'static str;
    type Future = std::future::Ready<Result<(), &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        Poll::Ready(if self.0.fetch_add(1, Relaxed) == 0 { Ok(()) } else { Err("closed") })
    }

    fn call(&mut self, (): ()) -> Self::Future {
        std::future::ready(Err("failed"))
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_of_poll_ready_ends_the_call_and_refunds_the_retry() {
    let (polls, budget) = (AtomicU32::new(0), RetryBudget::default());
    let (policy, reasons) = with_reasons(quick());
    let service =
        RetryLayer::new(AnyError).policy(policy).budget(budget.clone()).layer(Dying(&polls));
    assert_eq!(service.oneshot(()).await, Err("closed"));
    assert_eq!((reasons.all(), budget.balance()), (vec![StopReason::NotReady], 10));
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_fails_fast_behind_a_saturated_service() {
    let layer = CircuitBreakerLayer::new(as_told());
    let service = layer.layer(ConcurrencyLimit::new(puppet(), 1));
    let mut hung = Box::pin(send(&service, HANG));
    assert!((&mut hung).now_or_never().is_none());
    assert!(send(&service, OK).now_or_never().is_none());

    layer.handle().force_open();
    assert!(send(&service, OK).now_or_never().unwrap().unwrap_err().is::<Rejected>());
}

#[tokio::test(start_paused = true)]
async fn an_inner_service_that_was_not_asked_is_not_called() {
    let (breaker, backend) = (CircuitBreaker::default(), Scripted::failing(0));
    let mut service =
        CircuitBreakerLayer::new(AnyError).breaker(breaker.clone()).layer(backend.clone());
    breaker.force_open();
    ServiceExt::<()>::ready(&mut service).await.unwrap();
    breaker.reset();
    assert!(service.call(()).await.unwrap_err().is::<Rejected>());
    service.oneshot(()).await.unwrap();
    assert_eq!(backend.attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_gives_back_the_capacity_it_reserved() {
    let layer = CircuitBreakerLayer::new(AnyError).per_key(|key: &&str| key.to_string());
    layer.handle().circuit("down").force_open();
    let mut service = layer.layer(ConcurrencyLimit::new(Scripted::failing(0), 1));
    service.ready().await.unwrap().call("down").await.unwrap_err();
    assert!(send(&service, "up").now_or_never().unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn callers_that_already_wait_are_rejected_when_the_circuit_opens() {
    let layer = CircuitBreakerLayer::new(as_told());
    let service =
        ServiceBuilder::new().buffer(9).layer(&layer).concurrency_limit(1).service(puppet());
    let [_hung, first, second] =
        [HANG, OK, OK].map(|play| tokio::spawn(service.clone().oneshot(play)));
    sleep(ms(1)).await;
    layer.handle().force_open();
    for queued in [first, second] {
        let result = tokio::time::timeout(ms(1), queued).await.unwrap().unwrap();
        assert!(result.unwrap_err().is::<Rejected>());
    }
}
