//! `handle.shutdown()`: what is out finishes, nothing is repeated, and no call waits.

use std::time::Duration;

use futures_util::{future::join_all, stream};
use support::*;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, ServiceExt, discover::Change, limit::ConcurrencyLimit, service_fn};
use tower_keel::{
    CircuitBreaker, Member, RejectReason, Rejected, RetryPolicy, Stack, StackHandle, StopReason,
    Summary, Verdict, config::Config, find_error, presets,
};

use crate::failover::{Backend, attempts, backends, reserve};

fn preset(delay: Duration) -> Stack<AsTold> {
    let policy = RetryPolicy::builder().fixed_delay(delay).wait_out(secs(600)).build().unwrap();
    presets::client().protocol(as_told()).policy(policy)
}

/// The result of `calls` under a shutdown after 1 s, and when they ended. They are in a task of their own, so they have
/// to be woken.
async fn drained<T: Send + 'static>(
    handle: StackHandle,
    calls: impl Future<Output = T> + Send + 'static,
) -> (T, Duration) {
    let (start, calls) = (Instant::now(), tokio::spawn(calls));
    sleep(secs(1)).await;
    handle.shutdown();
    (calls.await.unwrap(), start.elapsed())
}

fn is_turned_away(result: &Result<(), BoxError>) -> bool {
    let rejected = result.as_ref().err().and_then(|error| Rejected::find(&**error));
    rejected.is_some_and(|it| it.reason() == RejectReason::ShuttingDown)
}

#[tokio::test(start_paused = true)]
async fn every_wait_between_attempts_ends_at_once_with_the_last_outcome() {
    let hinted = Verdict::throttled().with_hint(secs(50));
    let breaker =
        CircuitBreaker::builder().consecutive_failures(1).open_for(secs(30)).build().unwrap();
    for (stack, verdict) in [
        (preset(secs(20)), Verdict::transient()),
        (preset(secs(20)), Verdict::unsent()),
        (preset(ms(1)), hinted),
        (preset(ms(1)).budget(reserve(0)), Verdict::transient()),
        (preset(ms(1)).breaker(breaker), Verdict::transient()),
    ] {
        let backend = Backend::new([fail(verdict)]);
        let (result, took) =
            drained(stack.handle(), stack.layer(backend.clone()).oneshot(())).await;
        let error = result.unwrap_err();
        assert_eq!(
            (took, backend.attempts(), find_error(&*error)),
            (secs(1), 1, Some(&Failure(verdict)))
        );
        let summary = Summary::find(&*error).unwrap();
        assert_eq!((summary.reason(), summary.waited()), (StopReason::ShuttingDown, secs(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_waits_for_the_service_to_be_ready_ends_too() {
    let (stack, backend) = (preset(ms(1)), Backend::new([FAIL, HANG]));
    let client = stack.layer(ConcurrencyLimit::new(backend.clone(), 1));
    let call = tokio::spawn(client.clone().oneshot(()));
    tokio::spawn(client.oneshot(()));
    let (result, took) = drained(stack.handle(), call).await;
    assert_eq!((took, backend.attempts()), (secs(1), 2));
    assert!(find_error::<Failure>(&*result.unwrap().unwrap_err()).is_some());
}

#[tokio::test(start_paused = true)]
async fn so_does_a_first_attempt() {
    let (stack, backend) = (preset(ms(1)), Backend::new([OK.after(secs(5))]));
    let client = stack.layer(ConcurrencyLimit::new(backend.clone(), 1));
    tokio::spawn(client.clone().oneshot(()));
    let (result, took) = drained(stack.handle(), client.oneshot(())).await;
    assert!(is_turned_away(&result) && took == secs(1) && backend.attempts() == 1);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_out_finishes_and_a_new_call_gets_one() {
    let (stack, backend) =
        (preset(ms(1)), Backend::new([OK.after(secs(5)), FAIL.after(secs(6)), FAIL, OK]));
    let client = stack.layer(backend.clone());
    let calls = join_all([client.clone().oneshot(()), client.clone().oneshot(())]);
    let (results, took) = drained(stack.handle(), calls).await;
    assert_eq!((results[0].is_ok(), results[1].is_ok(), took), (true, false, secs(6)));
    assert!(send(&client, ()).await.is_err() && send(&client, ()).await.is_ok());
    assert_eq!(backend.attempts(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_queue_is_emptied_with_rejections() {
    let (stack, backend) = (preset(ms(1)).rate("1/10s".parse().unwrap()), Backend::new([OK]));
    let client = stack.layer(backend.clone());
    let (results, took) =
        drained(stack.handle(), join_all((0..500).map(|_| client.clone().oneshot(())))).await;
    assert_eq!((took, backend.attempts()), (secs(1), 1));
    assert!(results[0].is_ok() && results[1..].iter().all(is_turned_away));
    assert!(is_turned_away(&send(&client, ()).await));
    assert_eq!(stack.handle().pauses()[0].waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn no_hedge_is_sent_and_no_call_moves_even_after_a_reload() {
    let config = |text| toml::from_str::<Config>(text).unwrap();
    let layer = config("retry.max_attempts = 2").to_layer(as_told());
    let (handle, backends) = (layer.handle(), backends([FAIL.after(secs(5)), OK]));
    let members =
        (0..).zip(backends.clone()).map(|(at, it)| Member::new(at.to_string(), it).priority(at));
    let client = layer.failover(members).unwrap();
    layer.reload(&config("hedge.delay = '2s'\nroutes.'/a'.retry.max_attempts = 9"));
    let (result, took) = drained(handle, client.send(())).await;
    assert_eq!((result.is_ok(), took, attempts(&backends)), (false, secs(5), [1, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_no_member() {
    let stack = preset(ms(1));
    let client = stack
        .failover([Member::new("busy", ConcurrencyLimit::new(Backend::new([HANG]), 1))])
        .unwrap();
    tokio::spawn(client.send(()));
    let (result, took) = drained(stack.handle(), client.send(())).await;
    assert!(is_turned_away(&result) && took == secs(1));

    let stack = preset(ms(1));
    let client =
        stack.discover(stream::pending::<Result<Change<u8, Backend>, BoxError>>()).unwrap();
    let (result, took) = drained(stack.handle(), client.send(())).await;
    assert!(Rejected::find(&*result.unwrap_err()).is_some() && took == secs(1));
}

#[tokio::test(start_paused = true)]
async fn another_preset_beneath_goes_on() {
    let (outer, backend) = (preset(ms(1)), Backend::new([FAIL, OK]));
    let inner = preset(secs(20)).layer(backend);
    let job = outer.layer(service_fn(move |()| inner.clone().oneshot(())));
    let (result, took) = drained(outer.handle(), job.oneshot(())).await;
    assert!(result.is_ok() && took == secs(20));
}
