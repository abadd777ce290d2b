//! "This backend rejects until then" ends the retries of the failure that it came with, and no others.

use std::time::Duration;

use support::{stacks::*, *};
use tokio::time::timeout;
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CooldownLayer, HedgeLayer, Retrier, RetryBudgetLayer,
    RetryLayer, StopReason, Verdict,
};
use tower_keel_sim::Scripted;

fn retry() -> RetryLayer<AsTold> {
    RetryLayer::new(as_told()).policy(quick().build().unwrap())
}

fn touchy() -> CircuitBreakerLayer<AsTold> {
    CircuitBreakerLayer::new(as_told()).breaker(CircuitBreaker::classic(1, secs(600), 1).unwrap())
}

/// Clients whose first call leaves them rejecting.
fn others() -> Vec<Boxed<(), ()>> {
    let (down, hangs) = (|| Scripted::new([FAIL]), || Scripted::new([HANG]));
    let throttles = Scripted::new([fail(Verdict::throttled().with_hint(secs(600)))]);
    let client = || (RetryBudgetLayer::default(), retry(), touchy());
    vec![
        boxed(touchy().layer(down())),
        boxed(touchy().layer(hangs())),
        boxed(client().layer(down())),
        boxed(client().layer(hangs())),
        buffered(boxed(client().layer(down()))),
        boxed((RetryBudgetLayer::default(), touchy()).layer(hangs())),
        boxed(CooldownLayer::new(as_told()).layer(throttles)),
    ]
}

#[tokio::test(start_paused = true)]
async fn the_circuit_of_a_backend_whose_result_is_ignored_ends_no_retry() {
    for joined in [false, true] {
        for (number, other) in others().into_iter().enumerate() {
            let backend = Scripted::new([FAIL]);
            let main = boxed(backend.clone());
            let service = retry().layer(service_fn(async |()| {
                let other = timeout(secs(2), send(&other, ()));
                if joined {
                    return tokio::join!(biased; send(&main, ()), other).0;
                }
                _ = other.await;
                send(&main, ()).await
            }));
            service.oneshot(()).await.unwrap_err();
            assert_eq!(backend.attempts(), 4, "client {number}, joined: {joined}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_the_circuit_of_a_closure_within_a_closure() {
    let (outer, backend) =
        (Retrier::new(as_told()).policy(quick().build().unwrap()), Scripted::new([FAIL]));
    let inner = outer.clone().breaker(CircuitBreaker::classic(1, secs(600), 1).unwrap());
    let job = async || {
        _ = inner.run(|| FAIL.into_future()).await;
        send(&backend, ()).await
    };
    outer.run(job).await.unwrap_err();
    assert_eq!(backend.attempts(), 4);
}

#[tokio::test(start_paused = true)]
async fn feedback_passes_up_through_the_layers_of_its_own_stack() {
    let guarded = || boxed(touchy().layer(Scripted::new([FAIL])));
    for (number, beneath) in [
        boxed(retry().layer(guarded())),
        boxed(RetryBudgetLayer::default().layer(buffered(guarded()))),
        buffered(boxed(RetryBudgetLayer::default().layer(guarded()))),
        buffered(boxed(HedgeLayer::new(as_told(), secs(1)).layer(guarded()))),
        boxed(CooldownLayer::new(as_told()).layer(guarded())),
    ]
    .into_iter()
    .enumerate()
    {
        let error = retry().detailed_errors().layer(beneath).oneshot(()).await.unwrap_err();
        let summary = error.summary();
        assert_eq!(
            (summary.attempts(), summary.reason()),
            (1, StopReason::CircuitOpen),
            "{number}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_keeps_the_feedback_on_the_failure_that_it_returns() {
    // The copy opens the circuit. Its hint makes it the one to be returned, after the first's failure.
    let hinted = fail(Verdict::transient().with_hint(ms(5)));
    let backend = Scripted::new([fail(Verdict::throttled()).after(secs(9)), hinted]);
    let layers = (retry().detailed_errors(), HedgeLayer::new(as_told(), secs(1)), touchy());
    let summary = layers.layer(backend).oneshot(()).await.unwrap_err().summary();
    assert_eq!((summary.reason(), summary.waited()), (StopReason::CircuitOpen, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_cooldown_has_held_still_hears_from_its_breaker() {
    let throttled = fail(Verdict::throttled().with_hint(secs(1)));
    let layers = (retry().detailed_errors(), CooldownLayer::new(as_told()), touchy());
    let service = layers.layer(Scripted::new([throttled, FAIL]));
    let (_, held) = tokio::join!(biased; timeout(ms(1), send(&service, ())), send(&service, ()));
    let summary = held.unwrap_err().summary();
    assert_eq!((summary.attempts(), summary.reason()), (1, StopReason::CircuitOpen));
}
