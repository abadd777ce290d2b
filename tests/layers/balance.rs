//! A breaker that is not ready while it is open.

use futures_util::FutureExt;
use support::{server::retry, *};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, Rejected, breaker::CircuitBreakerService, key::Balanced,
};

fn replica() -> (CircuitBreaker, CircuitBreakerService<Puppet, AsTold, Balanced>) {
    let breaker = CircuitBreaker::classic(1, secs(30), 1).unwrap();
    let layer = CircuitBreakerLayer::new(as_told()).not_ready_while_open().breaker(breaker.clone());
    (breaker, layer.layer(puppet()))
}

#[tokio::test(start_paused = true)]
async fn its_task_is_woken_when_a_probe_is_due_and_when_a_probes_place_is_free() {
    let ((_, service), start) = (replica(), Instant::now());
    send(&service, FAIL).await.unwrap_err();
    // The first probe says nothing, so the circuit stays half-open.
    let unknown = fail(tower_keel::Verdict::local()).after(secs(2));
    let calls = [unknown, unknown].map(|play| tokio::spawn(service.clone().oneshot(play)));
    for call in calls {
        assert!(call.await.unwrap().unwrap_err().is::<Failure>());
    }
    assert_eq!(start.elapsed(), secs(34));
}

#[tokio::test(start_paused = true)]
async fn a_reset_makes_it_ready() {
    let (breaker, service) = replica();
    breaker.force_open();
    let call = tokio::spawn(service.oneshot(OK));
    sleep(secs(100)).await;
    assert!(!call.is_finished());
    breaker.reset();
    let start = Instant::now();
    assert!(call.await.unwrap().is_ok() && start.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn its_circuit_ends_no_retry() {
    let (breaker, service) = replica();
    let (mut service, start) = (retry(as_told()).layer(service), Instant::now());
    send(&service, FAIL).await.unwrap_err();
    assert_eq!(start.elapsed(), secs(90));

    // It opens between `poll_ready` and `call`.
    breaker.reset();
    service.ready().await.unwrap();
    breaker.force_open();
    let mut call = Box::pin(service.call(OK));
    assert!((&mut call).now_or_never().is_none());
    breaker.reset();
    assert!(!call.await.is_err_and(|error| error.is::<Rejected>()));
}
