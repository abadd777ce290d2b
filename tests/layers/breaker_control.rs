//! The handle, keys and the observe-only mode.

use support::*;
use tokio::time::advance;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerBuilder, CircuitBreakerLayer, CircuitState::*, Rejected,
    RetryLayer,
};
use tower_keel_sim::Scripted;

fn touchy() -> CircuitBreakerBuilder {
    CircuitBreaker::builder().consecutive_failures(1).open_for(secs(5)).probes(1)
}

/// Whether a call to `key` is rejected.
async fn rejects(breaker: &CircuitBreaker, key: impl ToString, play: Play) -> bool {
    let layer = CircuitBreakerLayer::new(as_told())
        .breaker(breaker.clone())
        .per_key(|(key, _): &(String, Play)| key.clone());
    let service = layer.layer(tower::service_fn(|(_, play): (String, Play)| play.into_future()));
    service.oneshot((key.to_string(), play)).await.is_err_and(|error| error.is::<Rejected>())
}

#[tokio::test(start_paused = true)]
async fn forcing_lasts_until_a_reset() {
    let rig = Rig::new(touchy());
    rig.breaker.force_open();
    advance(secs(3600)).await;
    assert!(rig.rejection().await.is_some());
    rig.breaker.force_closed();
    assert_eq!(rig.play([FAIL; 9]).await, ForcedClosed);
    rig.breaker.reset();
    assert_eq!(rig.play([FAIL]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_failures_and_calls_under_way() {
    let rig = Rig::new(touchy().consecutive_failures(2));
    rig.play([FAIL]).await;
    let late = rig.start(FAIL.after(secs(1))).await;
    rig.breaker.reset();
    late.await.unwrap().unwrap_err();
    assert_eq!(rig.play([FAIL]).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn listeners_hear_each_transition_and_may_call_the_handle() {
    let (rig, heard) = (Rig::new(touchy()), Notes::default());
    let (handle, notes) = (rig.breaker.clone(), heard.clone());
    rig.breaker.on_transition(move |change| {
        handle.state();
        notes.add((change.from(), change.to(), change.open_for()));
    });
    rig.play([FAIL]).await;
    advance(secs(5)).await;
    rig.play([OK]).await;
    rig.breaker.reset();
    assert_eq!(
        heard.all(),
        [(Closed, Open, Some(secs(5))), (Open, HalfOpen, None), (HalfOpen, Closed, None)]
    );
}

#[tokio::test(start_paused = true)]
async fn observe_only_changes_state_but_holds_nothing_back() {
    let (breaker, backend) =
        (touchy().observe_only().build().unwrap(), Scripted::new([FAIL, FAIL, OK]));
    let service = ServiceBuilder::new()
        .layer(RetryLayer::new(as_told()).policy(quick().build().unwrap()))
        .layer(CircuitBreakerLayer::new(as_told()).breaker(breaker.clone()))
        .service(backend.clone());
    send(&service, ()).await.unwrap();
    assert_eq!((backend.attempts(), breaker.state()), (3, Open));
    advance(secs(5)).await;
    send(&service, ()).await.unwrap();
    assert_eq!(breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_circuit() {
    let (breaker, keys) = (touchy().build().unwrap(), Notes::default());
    let notes = keys.clone();
    breaker.on_transition(move |change| _ = notes.add(change.key().map(str::to_owned)));
    rejects(&breaker, "a", FAIL).await;
    assert_eq!((rejects(&breaker, "a", OK).await, rejects(&breaker, "b", OK).await), (true, false));
    assert_eq!(breaker.states(), [("a".into(), Open), ("b".into(), Closed)]);
    assert_eq!(keys.all(), [Some("a".into())]);

    breaker.circuit("a").reset();
    breaker.circuit("c").force_open();
    assert_eq!((rejects(&breaker, "a", OK).await, rejects(&breaker, "c", OK).await), (false, true));
}

#[tokio::test(start_paused = true)]
async fn forcing_the_breaker_reaches_old_and_new_keys() {
    let breaker = touchy().build().unwrap();
    rejects(&breaker, "old", OK).await;
    breaker.force_open();
    assert_eq!(breaker.circuit("unseen").state(), ForcedOpen);
    assert!(rejects(&breaker, "old", OK).await && rejects(&breaker, "new", OK).await);
    breaker.reset();
    assert!(!rejects(&breaker, "new", OK).await);
}

#[tokio::test(start_paused = true)]
async fn keys_are_bounded_and_an_open_circuit_outlives_healthy_ones() {
    let breaker = touchy().max_keys(8).build().unwrap();
    rejects(&breaker, "down", FAIL).await;
    for key in 0..100 {
        rejects(&breaker, key, OK).await;
        assert!(breaker.states().len() <= 8);
    }
    assert_eq!(breaker.circuit("down").state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_nobody_calls_any_more_gives_up_its_place() {
    let breaker = touchy().max_keys(2).build().unwrap();
    rejects(&breaker, "0 gone", FAIL).await;
    advance(secs(3600)).await;
    for key in ["a", "b", "c"] {
        rejects(&breaker, key, OK).await;
    }
    assert!(breaker.states().iter().all(|(key, _)| key != "0 gone"));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_a_listener_causes_is_heard_after_its_cause() {
    let (rig, heard) = (Rig::new(touchy()), Notes::default());
    let (handle, notes) = (rig.breaker.clone(), heard.clone());
    rig.breaker.on_transition(move |change| {
        if change.to() == Open {
            handle.reset();
        }
    });
    rig.breaker.on_transition(move |change| _ = notes.add(change.to()));
    rig.play([FAIL]).await;
    assert_eq!(heard.all(), [Open, Closed]);
}

#[tokio::test(start_paused = true)]
async fn old_failures_do_not_crowd_out_keys_whose_calls_are_out() {
    let breaker = touchy().consecutive_failures(2).max_keys(4).build().unwrap();
    for key in ["x", "y", "z"] {
        rejects(&breaker, key, FAIL).await;
    }
    for _ in 0..2 {
        tokio::join!(
            rejects(&breaker, "a", FAIL.after(ms(100))),
            rejects(&breaker, "b", FAIL.after(ms(100)))
        );
    }
    assert_eq!(["a", "b"].map(|key| breaker.circuit(key).state()), [Open; 2]);
}

#[tokio::test(start_paused = true)]
async fn an_exception_to_a_standing_order_outlives_a_flood() {
    let (open, closed) =
        (touchy().max_keys(4).build().unwrap(), touchy().max_keys(4).build().unwrap());
    open.force_open();
    open.circuit("!exception").reset();
    closed.force_closed();
    closed.circuit("!exception").force_open();
    for key in 0..100 {
        assert!(rejects(&open, key, OK).await && !rejects(&closed, key, OK).await);
    }
    assert_eq!(
        [open, closed].map(|breaker| breaker.circuit("!exception").state()),
        [Closed, ForcedOpen]
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_key_is_kept_short_and_still_told_apart() {
    let (breaker, long) = (touchy().build().unwrap(), "é".repeat(50_000));
    rejects(&breaker, format!("{long}a"), FAIL).await;
    assert!(!rejects(&breaker, format!("{long}b"), OK).await);
    assert_eq!(breaker.circuit(format!("{long}a")).state(), Open);
    for (key, state) in breaker.states() {
        assert!(key.len() <= 256 && breaker.circuit(&key).state() == state, "{}", key.len());
    }
}
