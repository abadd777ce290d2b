//! From open, through half-open, to closed.

use std::time::Duration;

use support::*;
use tokio::time::{advance, sleep};
use tower::{Layer, ServiceExt};
use tower_keel::{CircuitBreaker, CircuitBreakerLayer, CircuitState::*, Rejected, Verdict};

async fn half_open(probes: u32) -> Rig {
    let rig = Rig::new(
        CircuitBreaker::builder().consecutive_failures(1).open_for(secs(5)).probes(probes),
    );
    rig.play([FAIL]).await;
    advance(secs(5)).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn the_classic_breaker_opens_waits_and_closes() {
    let rig = Rig::over(CircuitBreaker::classic(5, secs(30), 3).unwrap());
    assert_eq!(rig.play([FAIL; 4]).await, Closed);
    assert_eq!(rig.play([FAIL]).await, Open);
    advance(secs(29)).await;
    assert_eq!(rig.rejection().await.map(|rejected| rejected.retry_after()), Some(secs(1)));
    advance(secs(1)).await;
    assert_eq!(rig.play([OK, OK]).await, HalfOpen);
    assert_eq!(rig.play([OK]).await, Closed);
    assert_eq!(rig.play([FAIL; 4]).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn one_failed_probe_reopens_it() {
    assert_eq!(half_open(3).await.play([OK, OK, FAIL]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn the_open_time_grows_while_probes_fail_and_starts_over_after_closing() {
    let rig = Rig::new(CircuitBreaker::builder().consecutive_failures(1).seed(1));
    for _ in 0..2 {
        for longest in [1, 2, 2].map(secs) {
            rig.play([FAIL]).await;
            let open_for = rig.rejection().await.unwrap().retry_after();
            assert!((longest / 2..longest).contains(&open_for), "{open_for:?} of {longest:?}");
            advance(open_for).await;
        }
        assert_eq!(rig.play([OK; 3]).await, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn of_a_thousand_callers_only_the_probes_pass() {
    let rig = half_open(3).await;
    let calls = (0..1000).map(|_| send(&rig.service, OK.after(ms(10))));
    let results = futures_util::future::join_all(calls).await;
    assert_eq!(
        (results.iter().filter(|result| result.is_ok()).count(), rig.breaker.state()),
        (3, Closed)
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_succeeded_keeps_its_place() {
    let rig = half_open(2).await;
    rig.play([OK]).await;
    rig.start(HANG).await;
    assert!(rig.rejection().await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_dropped_or_throttled_probe_frees_its_place() {
    let rig = half_open(1).await;
    let probe = rig.start(HANG).await;
    assert!(rig.rejection().await.is_some());
    probe.abort();
    probe.await.unwrap_err();
    assert_eq!(rig.play([fail(Verdict::throttled())]).await, HalfOpen);
    assert_eq!(rig.play([OK]).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn a_panicked_probe_frees_its_place() {
    let rig = half_open(1).await;
    let panics =
        tower::service_fn(async |()| -> Result<(), Failure> { panic!("expected by the test") });
    let service = CircuitBreakerLayer::new(as_told()).breaker(rig.breaker.clone()).layer(panics);
    assert!(tokio::spawn(service.oneshot(())).await.unwrap_err().is_panic());
    assert_eq!(rig.play([OK]).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn a_hung_probe_frees_its_place_and_a_slow_one_still_counts() {
    let rig = half_open(1).await;
    let slow = rig.start(OK.after(secs(25))).await;
    advance(ms(9999)).await;
    assert!(rig.rejection().await.is_some());
    advance(ms(1)).await;
    assert!(!rig.start(HANG).await.is_finished());
    slow.await.unwrap().unwrap();
    assert_eq!(rig.breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn results_from_before_the_trip_neither_close_nor_reopen_it() {
    for late in [OK, FAIL] {
        let rig = Rig::over(CircuitBreaker::classic(1, secs(5), 1).unwrap());
        rig.start(late.after(secs(6))).await;
        rig.start(late.after(secs(8))).await;
        rig.play([FAIL]).await;
        sleep(secs(7)).await;
        assert_eq!(rig.breaker.state(), HalfOpen);
        rig.play([OK]).await;
        sleep(secs(2)).await;
        assert_eq!(rig.breaker.state(), Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_settings_overflow_nothing() {
    let max = Duration::MAX;
    let builder = CircuitBreaker::builder()
        .consecutive_failures(1)
        .outage(1.0, max, 1)
        .open_for_growing(max, max);
    let rig =
        Rig::new(builder.failure_rate(1.0, tower_keel::Window::Time(max), 1).probe_timeout(max));
    rig.play([FAIL]).await;
    let error = send(&rig.service, OK).await.unwrap_err();
    assert!(Rejected::find(&*error).unwrap().retry_after() > secs(1_000_000_000));
}
