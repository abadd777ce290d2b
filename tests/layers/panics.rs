//! The user's code panics, or calls back into a handle.

use std::{
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use support::*;
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    AnyError, CircuitBreaker, CircuitBreakerLayer, CircuitState::*, Retrier, RetryBudget,
    RetryBudgetLayer, RetryLayer, on_error,
};
use tower_keel_sim::Scripted;

/// Unlike `panic!`, this prints nothing.
fn blow_up() {
    resume_unwind(Box::new(()))
}

fn touchy() -> CircuitBreaker {
    CircuitBreaker::classic(1, secs(5), 1).unwrap()
}

const PLACES: [&str; 6] = ["attempt", "retry", "finish", "delay", "classifier", "key"];

/// Makes calls that succeed on their second attempt, and runs `action` in each of `PLACES`.
async fn calls_with(
    action: impl Fn(&str, &CircuitBreaker, &RetryBudget) + Send + Sync + 'static,
    calls: usize,
) -> (Vec<bool>, RetryBudget) {
    let breaker = CircuitBreaker::classic(5, secs(5), 1).unwrap();
    let budget = RetryBudget::ratio(0.0).reserve(5).build().unwrap();
    let (handles, action) = ((breaker.clone(), budget.clone()), Arc::new(action));
    let [attempt, retry, finish, delay, classifier, key] = PLACES.map(|place| {
        let (handles, action) = (handles.clone(), action.clone());
        move || action(place, &handles.0, &handles.1)
    });
    let policy = quick()
        .on_attempt(move |_| attempt())
        .on_retry(move |_| retry())
        .on_finish(move |_| finish())
        .custom_delay(move |_| (delay(), ms(1)).1);
    let protocol = on_error(move |failure: &Failure| (classifier(), failure.0).1);
    let layers = (
        RetryBudgetLayer::new(budget.clone()),
        RetryLayer::new(protocol.clone()).policy(policy.build().unwrap()),
        CircuitBreakerLayer::new(protocol)
            .breaker(breaker)
            .per_key(move |(): &()| (key(), "key").1),
    );
    let mut succeeded = Vec::new();
    for _ in 0..calls {
        let call = tokio::spawn(layers.layer(Scripted::new([FAIL, OK])).oneshot(()));
        succeeded.push(call.await.is_ok_and(|result| result.is_ok()));
    }
    (succeeded, budget)
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_hook_or_classifier_ends_only_its_own_call() {
    for place in PLACES {
        let armed = AtomicBool::new(true);
        let once = move |here: &str, _: &_, _: &_| {
            if here == place && armed.swap(false, Relaxed) {
                blow_up();
            }
        };
        let (succeeded, budget) = calls_with(once, 3).await;
        assert_eq!(succeeded, [false, true, true], "{place}");
        // Only `on_finish` comes after the retry was sent.
        assert_eq!(budget.balance(), if place == "finish" { 2 } else { 3 }, "{place}");
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_and_classifiers_may_use_the_handles_and_make_calls_of_their_own() {
    let meddle = |_: &str, breaker: &CircuitBreaker, budget: &RetryBudget| {
        breaker.on_transition(|_| {});
        breaker.circuit("other").force_open();
        breaker.reset();
        breaker.states();
        budget.for_key("other").balance();
        let own = Retrier::new(AnyError).breaker(breaker.circuit("key")).budget(budget.clone());
        own.run_blocking(|| Ok::<_, Failure>(())).unwrap();
    };
    let (succeeded, budget) = calls_with(meddle, 2).await;
    assert_eq!((succeeded, budget.balance()), (vec![true, true], 3));
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_harms_no_caller_and_no_other_listener() {
    let (breaker, heard) = (touchy(), Notes::default());
    let notes = heard.clone();
    breaker.on_transition(|_| blow_up());
    breaker.on_transition(move |change| _ = notes.add(change.to()));
    let layer = CircuitBreakerLayer::new(as_told()).breaker(breaker).per_key(|_: &Play| "key");
    let service = layer.layer(puppet());

    assert!(send(&service, FAIL).await.unwrap_err().is::<Failure>());
    advance(secs(5)).await;
    send(&service, OK).await.unwrap();
    assert_eq!(heard.all(), [Open, HalfOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_while_a_call_does_aborts_nothing() {
    let rig = Rig::over(touchy());
    let late = service_fn(async |()| (tokio::time::sleep(secs(9)).await, blow_up(), OK.await).2);
    let late = CircuitBreakerLayer::new(as_told()).breaker(rig.breaker.clone()).layer(late);
    let call = tokio::spawn(late.oneshot(()));
    tokio::task::yield_now().await;
    rig.play([FAIL]).await;
    // The unwinding call's permit is the first to notice that the open time is over.
    rig.breaker.on_transition(|_| blow_up());

    assert!(call.await.unwrap_err().is_panic());
    assert_eq!(rig.play([OK]).await, Closed);
}

#[test]
fn the_order_that_a_listener_gives_during_another_holds_for_every_circuit() {
    let breaker = touchy();
    ["a", "b"].iter().for_each(|key| breaker.circuit(key).reset());
    let (handle, heard) = (breaker.clone(), Notes::default());
    let notes = heard.clone();
    breaker.on_transition(move |change| {
        if notes.add(change.to()) == 1 {
            handle.reset();
        }
    });
    breaker.force_open();
    // The first order reached one circuit. For the others, the later one had taken its place.
    assert_eq!(heard.all(), [ForcedOpen, Closed]);
    assert_eq!(["a", "b", "new"].map(|key| breaker.circuit(key).state()), [Closed; 3]);
    assert_eq!(breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_a_hook_and_a_listener_are_apart_from_the_call_under_way() {
    let own_call = || Retrier::new(AnyError).run_blocking(|| Ok::<_, Failure>(())).unwrap();
    let (breaker, budget) = (
        touchy(),
        RetryBudget::token_bucket(10.0).failure_cost(1.0).success_refill(9.0).build().unwrap(),
    );
    breaker.on_transition(move |_| own_call());
    let layers = (
        RetryLayer::new(as_told())
            .policy(quick().on_attempt(move |_| own_call()).build().unwrap())
            .budget(budget.clone()),
        CircuitBreakerLayer::new(as_told()).breaker(breaker),
    );
    // The retry still knows that the circuit is open, and the bucket hears only of the failure.
    assert!(layers.layer(puppet()).oneshot(FAIL).await.unwrap_err().is::<Failure>());
    assert_eq!(budget.balance(), 4);
}
