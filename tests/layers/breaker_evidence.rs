//! What says nothing against a backend: a caller who leaves, old failures, and a local overload.

use std::{future::pending, time::Duration};

use http::{Request, Response};
use support::*;
use tokio::time::{advance, sleep, timeout};
use tower::{
    BoxError, Layer, ServiceBuilder, ServiceExt, load_shed::error::Overloaded, service_fn,
};
use tower_keel::{
    AnyError, CircuitBreaker, CircuitBreakerBuilder, CircuitBreakerLayer, CircuitState,
    CircuitState::*, DeadlineLayer, Verdict, classify_fn, grpc::Grpc, http::Http,
};

fn touchy() -> CircuitBreakerBuilder {
    CircuitBreaker::builder().consecutive_failures(1)
}

async fn leave_after(rig: &Rig, wait: Duration) -> CircuitState {
    timeout(wait, send(&rig.service, HANG)).await.unwrap_err();
    rig.breaker.state()
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_sooner_than_successes_take_is_no_failure() {
    let rig = Rig::new(touchy());
    rig.play([OK.after(secs(5))]).await;
    assert_eq!(leave_after(&rig, ms(4999)).await, Closed);
    assert_eq!(leave_after(&rig, secs(5)).await, Open);
}

#[tokio::test(start_paused = true)]
async fn nor_is_a_deadline_that_short() {
    let rig = Rig::new(touchy());
    rig.play([OK.after(secs(5))]).await;
    for (limit, state) in [(2, Closed), (6, Open)] {
        let client = DeadlineLayer::new(as_told(), secs(limit)).layer(rig.service.clone());
        send(&client, HANG).await.unwrap_err();
        assert_eq!(rig.breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn nor_is_one_that_leaves_no_time_even_before_the_first_success() {
    let rig = Rig::new(touchy());
    for (limit, state) in [(2, Closed), (10, Open)] {
        let client = DeadlineLayer::new(as_told(), ms(limit)).layer(rig.service.clone());
        send(&client, HANG).await.unwrap_err();
        assert_eq!(rig.breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn one_slow_success_excuses_leavers_neither_for_ever_nor_among_many_fast_ones() {
    let (old, outnumbered) = (Rig::new(touchy()), Rig::new(touchy()));
    old.play([OK.after(secs(5))]).await;
    advance(secs(700)).await;
    assert_eq!(leave_after(&old, secs(2)).await, Open);

    outnumbered.play([OK.after(secs(5))]).await;
    outnumbered.play([OK.after(ms(10)); 30]).await;
    assert_eq!(leave_after(&outnumbered, secs(2)).await, Open);
}

#[tokio::test(start_paused = true)]
async fn one_straggler_of_a_fast_backend_excuses_no_leaver_but_two_do() {
    for (stragglers, state) in [(1, Open), (2, Closed)] {
        let rig = Rig::new(touchy());
        rig.play([OK.after(ms(50)); 5]).await;
        rig.play(vec![OK.after(secs(95)); stragglers]).await;
        assert_eq!(leave_after(&rig, secs(2)).await, state, "{stragglers}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_was_set_holds_however_long_successes_take() {
    let rig = Rig::new(touchy().abandoned_after(secs(1)));
    rig.play([OK.after(secs(5))]).await;
    assert_eq!(leave_after(&rig, secs(1)).await, Open);
}

#[tokio::test(start_paused = true)]
async fn failures_of_hours_ago_do_not_help_to_open_it() {
    for (idle, state) in [(60, Open), (6 * 3600, Closed)] {
        let rig = Rig::new(CircuitBreaker::builder());
        rig.play([FAIL; 20]).await;
        sleep(secs(idle)).await;
        assert_eq!(rig.play([FAIL]).await, state, "{idle}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_circuit_closes_unless_its_probes_were_set_or_it_was_forced() {
    for (builder, state) in [(touchy(), Closed), (touchy().probes(3), HalfOpen)] {
        let rig = Rig::new(builder.open_for(secs(1000)));
        rig.play([FAIL]).await;
        for (wait, expected) in [(999, Open), (301, HalfOpen), (301, state)] {
            advance(secs(wait)).await;
            assert_eq!(rig.breaker.state(), expected);
        }
        rig.breaker.force_open();
        advance(secs(86_400)).await;
        assert_eq!(rig.breaker.state(), ForcedOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn shed_load_is_no_failure_in_any_protocol() {
    macro_rules! stays_closed {
        ($protocol:expr, $request:expr, $response:ty) => {
            let breaker = touchy().build().unwrap();
            let client = ServiceBuilder::new()
                .layer(CircuitBreakerLayer::new($protocol).breaker(breaker.clone()))
                .load_shed()
                .concurrency_limit(1)
                .service(service_fn(|_| pending::<Result<$response, BoxError>>()));
            let holder = tokio::spawn(client.clone().oneshot($request));
            tokio::task::yield_now().await;
            let error = send(&client, $request).await.unwrap_err();
            assert!(error.is::<Overloaded>(), "{error}");
            assert_eq!(breaker.state(), Closed, stringify!($protocol));
            holder.abort();
        };
    }
    stays_closed!(AnyError, (), ());
    stays_closed!(as_told(), (), ());
    stays_closed!(classify_fn(|_: &Result<(), BoxError>| Verdict::transient()), (), ());
    stays_closed!(Http::client(), Request::new(()), Response<()>);
    stays_closed!(Grpc::client(), Request::new(()), Response<()>);
}
