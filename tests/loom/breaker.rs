use std::{
    fmt,
    future::{Pending, poll_fn, ready},
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use loom::future::block_on;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_keel::{AnyError, CircuitBreaker, CircuitBreakerLayer, CircuitState::*};

use crate::{advance, model, race};

const OPEN_FOR: Duration = Duration::from_secs(1);

fn breaker(failures: u32, probes: u32) -> CircuitBreaker {
    CircuitBreaker::classic(failures, OPEN_FOR, probes).unwrap()
}

/// A call that was admitted, and ends in `outcome` when it is run.
fn start(
    breaker: &CircuitBreaker,
    outcome: Result<(), fmt::Error>,
) -> Option<impl FnOnce() + use<>> {
    let mut waited = false;
    let inner = service_fn(move |()| {
        poll_fn(move |_| {
            if std::mem::replace(&mut waited, true) { Poll::Ready(outcome) } else { Poll::Pending }
        })
    });
    let layer = CircuitBreakerLayer::new(AnyError).breaker(breaker.clone());
    let mut call = Box::pin(layer.layer(inner).oneshot(()));
    call.as_mut().now_or_never().is_none().then_some(|| _ = call.now_or_never().unwrap())
}

fn fail(breaker: &CircuitBreaker) {
    start(breaker, Err(fmt::Error)).unwrap()();
}

#[test]
fn never_more_probes_than_allowed() {
    model(|| {
        let breaker = breaker(1, 2);
        fail(&breaker);
        advance(OPEN_FOR);
        let two_calls = move || [start(&breaker, Ok(())), start(&breaker, Ok(()))];
        let (one, other) = race(two_calls.clone(), two_calls);
        assert_eq!(one.iter().chain(&other).flatten().count(), 2);
    });
}

#[test]
fn a_dropped_probes_place_goes_to_exactly_one_caller() {
    model(|| {
        let breaker = breaker(1, 1);
        fail(&breaker);
        advance(OPEN_FOR);
        let (probe, handle) = (start(&breaker, Ok(())).unwrap(), breaker.clone());
        let (one, other) =
            race(move || (drop(probe), start(&handle, Ok(()))).1, || start(&breaker, Ok(())));
        assert_ne!(one.is_some(), other.is_some());
    });
}

#[test]
fn a_call_admitted_as_the_circuit_opens_neither_closes_nor_reopens_it() {
    for outcome in [Ok(()), Err(fmt::Error)] {
        model(move || {
            let breaker = breaker(1, 1);
            let handle = breaker.clone();
            let (late, ()) = race(move || start(&handle, outcome), || fail(&breaker));
            advance(OPEN_FOR);
            race(
                move || late.map(|end| end()),
                || {
                    let probe = start(&breaker, Ok(())).unwrap();
                    assert_eq!(breaker.state(), HalfOpen);
                    probe();
                },
            );
            assert_eq!(breaker.state(), Closed);
        });
    }
}

#[test]
fn a_failure_from_before_a_reset_is_not_counted_after_it() {
    model(|| {
        let breaker = breaker(2, 1);
        let old = start(&breaker, Err(fmt::Error)).unwrap();
        race(old, || (breaker.reset(), fail(&breaker)));
        assert_eq!(breaker.state(), Closed);
    });
}

#[derive(Clone)]
struct Saturated;

impl Service<()> for Saturated {
    type Response = ();
    type Error = fmt::Error;
    type Future = Pending<Result<(), fmt::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), fmt::Error>> {
        Poll::Pending
    }

    fn call(&mut self, (): ()) -> Self::Future {
        panic!("never ready")
    }
}

// A lost wake-up is a deadlock, which loom reports.
#[test]
fn a_caller_that_waits_for_the_service_is_woken_when_the_circuit_opens() {
    model(|| {
        let breaker = breaker(1, 1);
        let waiting = CircuitBreakerLayer::new(AnyError).breaker(breaker.clone()).layer(Saturated);
        let ((), result) = race(move || fail(&breaker), || block_on(waiting.oneshot(())));
        assert!(result.unwrap_err().is::<tower_keel::Rejected>());
    });
}

#[test]
fn a_balancer_that_waits_for_an_open_circuit_is_woken_when_it_closes() {
    model(|| {
        let breaker = breaker(1, 1);
        fail(&breaker);
        let layer = CircuitBreakerLayer::new(AnyError).breaker(breaker.clone());
        let replica = layer.not_ready_while_open().layer(service_fn(ready));
        race(
            move || breaker.reset(),
            || block_on(replica.oneshot(Ok::<_, fmt::Error>(()))).unwrap(),
        );
    });
}

#[test]
fn listeners_hear_every_change_once_and_in_order() {
    model(|| {
        let (breaker, heard) = (breaker(1, 1), Arc::new(Mutex::new(vec![Closed])));
        let (notes, handle) = (heard.clone(), breaker.clone());
        breaker.on_transition(move |change| {
            let mut notes = notes.lock().unwrap();
            assert_eq!(notes.last(), Some(&change.from()));
            notes.push(change.to());
        });
        race(move || handle.force_open(), || breaker.force_closed());
        let last = heard.lock().unwrap().last().copied();
        assert_eq!(last, Some(breaker.state()));
    });
}

#[test]
fn of_two_orders_at_once_the_same_one_holds_for_every_circuit() {
    model(|| {
        let breaker = breaker(1, 1);
        breaker.circuit("old").reset();
        let handle = breaker.clone();
        race(move || handle.force_open(), || breaker.reset());
        assert_eq!(["old", "new"].map(|key| breaker.circuit(key).state()), [breaker.state(); 2]);
    });
}

#[test]
fn a_key_that_is_made_during_an_order_obeys_it() {
    model(|| {
        let breaker = breaker(1, 1);
        let circuit = breaker.circuit("new");
        race(
            move || tower_keel_core::internal::breaker::Breaker::admit(&circuit).is_ok(),
            || breaker.force_open(),
        );
        assert_eq!(breaker.circuit("new").state(), ForcedOpen);
    });
}
