//! Budgets under a hedge, a job, and a service that calls other clients.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::FutureExt;
use support::{stacks::*, *};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_keel::{HedgeLayer, Retrier, RetryBudget, RetryBudgetLayer, RetryLayer, apart};
use tower_keel_sim::Scripted;

type Client = Boxed<(), ()>;

#[derive(Clone, Copy, Debug)]
enum Part {
    Budget,
    Retry,
    Hedge,
    Buffer,
    AsyncMiddleware,
}
use Part::*;

fn client(parts: &[Part], budget: &RetryBudget, backend: Client) -> Client {
    parts.iter().rev().fold(backend, |inner, part| match part {
        Budget => boxed(RetryBudgetLayer::new(budget.clone()).layer(inner)),
        Retry => boxed(RetryLayer::new(as_told()).policy(quick().build().unwrap()).layer(inner)),
        Hedge => boxed(HedgeLayer::new(as_told(), secs(1)).layer(inner)),
        Buffer => buffered(inner),
        AsyncMiddleware => async_middleware(inner),
    })
}

fn hourly(ratio: f64, reserve: u32) -> RetryBudget {
    RetryBudget::ratio(ratio).reserve(reserve).window(secs(360_000)).build().unwrap()
}

fn job() -> Retrier<AsTold> {
    Retrier::new(as_told()).policy(quick().build().unwrap())
}

/// The attempts of 1,000 calls to a backend that always does `play`.
async fn attempts(play: Play, stack: impl FnOnce(Client) -> Client) -> usize {
    let backend = Scripted::new([play]);
    let stack = stack(boxed(backend.clone()));
    for _ in 0..1000 {
        send(&stack, ()).await.unwrap_err();
    }
    backend.attempts()
}

fn call_now(client: &Client) -> <Client as Service<()>>::Future {
    client.clone().ready_oneshot().now_or_never().unwrap().unwrap().call(())
}

/// A service that calls `other` first, and ignores the result.
fn after(other: Client, backend: Client) -> Client {
    boxed(service_fn(move |()| {
        let (other, backend) = (other.clone(), backend.clone());
        async move {
            _ = other.oneshot(()).await;
            backend.oneshot(()).await
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_hedge_share_a_budget_wherever_it_is() {
    for parts in [
        &[Retry, Budget, Hedge][..],
        &[Retry, Hedge, Budget],
        &[Budget, Retry, Hedge],
        &[Hedge, Budget, Retry],
        &[Retry, Buffer, Budget, Hedge],
        &[Retry, Budget, Buffer, Hedge],
        &[Retry, AsyncMiddleware, Budget, Hedge],
        &[Retry, Budget, AsyncMiddleware, Hedge],
    ] {
        for play in [FAIL, FAIL.after(secs(2))] {
            let made = attempts(play, |backend| client(parts, &hourly(0.1, 10), backend)).await;
            assert_eq!(made, 1110, "{parts:?}, {play:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn both_budgets_of_a_stack_limit_its_retry_and_its_hedge() {
    for (above, beneath) in [(0.1, 9.0), (9.0, 0.1)] {
        let stack = |backend| {
            let hedged = client(&[Budget, Hedge], &hourly(beneath, 10), backend);
            client(&[Budget, Retry], &hourly(above, 10), hedged)
        };
        assert_eq!(attempts(FAIL.after(secs(2)), stack).await, 1110);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bucket_hears_of_each_attempt_once_under_a_retry_and_a_hedge() {
    for parts in [[Retry, Budget, Hedge], [Budget, Retry, Hedge], [Retry, Hedge, Budget]] {
        let bucket = RetryBudget::token_bucket(99.0).retry_cost(0.0).failure_cost(1.0);
        let (bucket, backend) = (bucket.build().unwrap(), Scripted::new([FAIL.after(secs(2))]));
        let full = bucket.balance();
        client(&parts, &bucket, boxed(backend.clone())).oneshot(()).await.unwrap_err();
        assert_eq!((backend.attempts(), full - bucket.balance()), (8, 8), "{parts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_client_neither_takes_nor_spends_the_budget_of_the_service_that_calls_it() {
    for ours in [[Retry, Budget], [Budget, Retry]] {
        for theirs in [
            &[Budget, Retry][..],
            &[Retry, Budget],
            &[Budget, Retry, Hedge],
            &[Buffer, Budget, Retry],
            &[Buffer, Retry, Budget],
            &[Budget, Buffer, Retry],
        ] {
            for play in [OK, FAIL] {
                let other = client(theirs, &hourly(0.0, 5), boxed(Scripted::new([play])));
                let stack = |backend| client(&ours, &hourly(0.1, 10), after(other, backend));
                assert_eq!(attempts(FAIL, stack).await, 1110, "{ours:?} {theirs:?} {play:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_one_that_is_called_before_the_future_is_made() {
    for ours in [&[Retry, Budget][..], &[Budget, Retry], &[Retry, Hedge, Budget]] {
        for theirs in [[Budget, Retry], [Retry, Budget]] {
            let other = client(&theirs, &hourly(0.0, 5), boxed(Scripted::new([FAIL])));
            let service = |backend: Client| {
                boxed(service_fn(move |()| {
                    let (side, main) = (call_now(&other), call_now(&backend));
                    side.then(|_| main)
                }))
            };
            let stack = |backend| client(ours, &hourly(0.1, 10), service(backend));
            assert_eq!(attempts(FAIL, stack).await, 1110, "{ours:?} {theirs:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_borrows_or_shares_the_budget_does_not_take_it() {
    for theirs in [&[Retry][..], &[Budget, Retry]] {
        let budget = hourly(0.1, 10);
        let other = client(theirs, &budget, boxed(Scripted::new([OK])));
        let stack = |backend| client(&[Retry, Budget], &budget, after(other, backend));
        assert_eq!(attempts(FAIL, stack).await, 1110, "{theirs:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_outlasts_any_number_of_other_clients_in_the_attempt() {
    let others = (0..20).fold(boxed(Scripted::new([OK])), |rest, _| {
        after(client(&[Budget, Retry], &hourly(0.1, 10), boxed(Scripted::new([OK]))), rest)
    });
    let stack = |backend| client(&[Retry, Budget], &hourly(0.1, 10), after(others, backend));
    assert_eq!(attempts(FAIL, stack).await, 1110);
}

#[tokio::test(start_paused = true)]
async fn a_budget_with_no_retry_above_it_limits_every_client_beneath() {
    let stack = |backend| {
        let inner = client(&[Budget, Retry], &hourly(9.0, 10), backend);
        client(&[Budget, AsyncMiddleware], &hourly(0.1, 10), inner)
    };
    assert_eq!(attempts(FAIL, stack).await, 1110);
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_a_repeated_job_fund_their_own_retries() {
    for parts in [[Budget, Retry], [Retry, Budget]] {
        for (calls_in_first_run, shares_budget) in [(0, false), (20_000, false), (0, true)] {
            let budget = RetryBudget::default();
            // Every twentieth call fails once.
            let backend = Scripted::from_fn(|attempt| if attempt % 21 == 20 { FAIL } else { OK });
            let client = client(&parts, &budget, boxed(backend));
            let failures = async |calls| {
                let mut failures = 0;
                for _ in 0..calls {
                    failures += u32::from(send(&client, ()).await.is_err());
                }
                failures
            };
            let (job, runs) =
                (if shares_budget { job().budget(budget) } else { job() }, AtomicU32::new(0));
            let result = job.run(async || {
                if runs.fetch_add(1, Relaxed) > 0 {
                    return Ok(failures(20_000).await);
                }
                failures(calls_in_first_run).await;
                FAIL.after(secs(60)).await.map(|()| 0)
            });
            assert_eq!(result.await, Ok(0), "{parts:?} {calls_in_first_run} {shares_budget}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_single_call_that_a_job_repeats_is_deposited_once_even_if_it_began_late() {
    for fails_before_calling in [0, 2] {
        let (budget, runs) = (hourly(1.0, 0), AtomicU32::new(0));
        let client = client(&[Budget, Retry], &budget, boxed(Scripted::new([OK])));
        let result = job()
            .run(async || -> Result<(), BoxError> {
                if runs.fetch_add(1, Relaxed) >= fails_before_calling {
                    send(&client, ()).await?;
                }
                Ok(FAIL.await?)
            })
            .await;
        assert_eq!((result.is_err(), runs.into_inner(), budget.balance()), (true, 4, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_apart_borrows_no_budget() {
    let (budget, other) = (hourly(0.0, 10), Scripted::new([FAIL]));
    let plain = client(&[Retry], &budget, boxed(other.clone()));
    let service = service_fn(move |()| apart(plain.clone().oneshot(())));
    client(&[Budget], &budget, boxed(service)).oneshot(()).await.unwrap_err();
    assert_eq!((other.attempts(), budget.balance()), (4, 10));
}
