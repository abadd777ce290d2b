//! One call through every layer, dropped at each point where it waits.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use futures_util::FutureExt;
use support::*;
use tokio::{sync::Semaphore, time::sleep};
use tower::{Service, ServiceBuilder, ServiceExt, limit::GlobalConcurrencyLimitLayer};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, CooldownLayer, DeadlineLayer, HedgeLayer,
    RetryBudget, RetryBudgetLayer, RetryLayer, Verdict,
};
use tower_keel_sim::Scripted;

const PROBES: usize = 2;
const TOKENS: u64 = 10;

type Request = Arc<String>;

/// Polls `future` until it has waited so many `times`. Returns whether it finished first.
async fn drop_after(times: usize, future: impl Future) -> bool {
    let (mut future, mut waits) = (pin!(future), 0);
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if waits == times => Poll::Ready(false),
        Poll::Pending => {
            waits += 1;
            Poll::Pending
        }
    })
    .await
}

/// How many of many calls that hang the circuit of `key` admits.
async fn places<S: Service<Request> + Clone>(guarded: &S, key: &str) -> usize {
    let mut calls: Vec<_> =
        (0..10).map(|_| Box::pin(send(guarded, Arc::new(key.into())))).collect();
    calls.iter_mut().filter_map(|call| call.now_or_never().is_none().then_some(())).count()
}

/// Returns whether the call finished before it could be dropped.
async fn nothing_is_left_after(waits: usize) -> bool {
    let breaker = CircuitBreaker::builder().consecutive_failures(1).open_for(ms(50));
    let breaker =
        breaker.probes(PROBES as u32).probe_timeout(secs(3600)).max_keys(2).build().unwrap();
    let guard =
        CircuitBreakerLayer::new(as_told()).breaker(breaker.clone()).per_key(Request::clone);
    let request = Arc::new(String::from("key"));
    send(&tower::Layer::layer(&guard, Scripted::new([FAIL])), request.clone()).await.unwrap_err();
    sleep(ms(50)).await;

    // As probes: a throttled attempt, then a slow one whose hedge fails, then a success.
    let throttled = fail(Verdict::throttled().with_hint(ms(300))).after(ms(10));
    let backend =
        Scripted::new([throttled, FAIL.after(ms(300)), FAIL.after(ms(10)), OK.after(ms(10))]);
    let budget = RetryBudget::token_bucket(TOKENS as f64).build().unwrap();
    let (policy, reasons) = with_reasons(quick().fixed_delay(ms(100)));
    let (capacity, sent) = (Arc::new(Semaphore::new(2)), Notes::default());
    let count_sent = sent.clone();
    let service = ServiceBuilder::new()
        .layer(DeadlineLayer::new(as_told(), secs(60)))
        .layer(RetryBudgetLayer::new(budget.clone()).per_key(Request::clone))
        .layer(RetryLayer::new(as_told()).policy(policy))
        .layer(CooldownLayer::new(as_told()).per_key(Request::clone))
        .layer(HedgeLayer::new(as_told(), ms(100)))
        .map_request(move |request| (count_sent.add(()), request).1)
        .layer(&guard)
        .layer(GlobalConcurrencyLimitLayer::with_semaphore(capacity.clone()))
        .service(backend.clone());
    // Others take the capacity twice: before the call, and while it sleeps for its first retry.
    let others = tokio::spawn({
        let (capacity, first) = (capacity.clone(), capacity.clone().try_acquire_many_owned(2));
        async move {
            sleep(ms(10)).await;
            drop(first);
            sleep(ms(100)).await;
            let _second = capacity.acquire_many(2).await;
            sleep(ms(300)).await;
        }
    });

    let finished = drop_after(waits, service.oneshot(request.clone())).await;
    others.await.unwrap();

    assert_eq!(
        (Arc::strong_count(&request), capacity.available_permits()),
        (1, 2),
        "after {waits} waits"
    );
    assert_eq!(reasons.count(), sent.count().min(1), "reports after {waits} waits");
    let paid = sent.count().saturating_sub(1 + usize::from(finished)) as u64;
    assert_eq!(budget.for_key("key").balance(), TOKENS - paid, "after {waits} waits");
    assert_eq!(
        finished,
        backend.attempts() == 4 && reasons.all() == [tower_keel::StopReason::Succeeded]
    );

    sleep(ms(50)).await;
    let hanging = tower::Layer::layer(&guard, Scripted::new([HANG]));
    assert_eq!(breaker.circuit("key").state(), CircuitState::HalfOpen);
    assert_eq!(
        places(&hanging, "key").await,
        PROBES - usize::from(finished),
        "after {waits} waits"
    );

    // A key that a call still held would outlast these.
    breaker.reset();
    for other in ["x", "y", "z"] {
        places(&hanging, other).await;
    }
    assert!(breaker.states().iter().all(|(key, _)| key != "key"), "after {waits} waits");
    finished
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_at_any_wait_leaves_no_permit_token_or_key_behind() {
    let mut waits = 0;
    while !nothing_is_left_after(waits).await {
        waits += 1;
    }
    assert!(waits >= 9, "the call waited only {waits} times");
}

#[tokio::test(start_paused = true)]
async fn a_closure_dropped_at_any_wait_leaves_no_permit_or_token_behind() {
    // It waits in a throttled probe, in its sleep, and in a probe that hangs.
    for (waits, balance) in [(0, TOKENS), (1, TOKENS), (2, TOKENS - 1)] {
        let breaker = CircuitBreaker::classic(1, ms(50), PROBES as u32).unwrap();
        let guard = CircuitBreakerLayer::new(as_told()).breaker(breaker.clone());
        send(&tower::Layer::layer(&guard, puppet()), FAIL).await.unwrap_err();
        sleep(ms(50)).await;

        let budget = RetryBudget::token_bucket(TOKENS as f64).build().unwrap();
        let retrier = tower_keel::Retrier::new(as_told()).budget(budget.clone()).breaker(breaker);
        let mut plays = vec![HANG, fail(Verdict::throttled()).after(ms(10))];
        assert!(!drop_after(waits, retrier.run(|| plays.pop().unwrap().into_future())).await);

        let hanging = tower::Layer::layer(&guard, Scripted::new([HANG]));
        assert_eq!((places(&hanging, "").await, budget.balance()), (PROBES, balance));
    }
}
