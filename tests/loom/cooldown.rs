use std::{
    fmt::Error as Throttled,
    future::ready,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use loom::future::block_on;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_keel::{CooldownLayer, Rate, Verdict, on_error, protocol::OnError};

use crate::{advance, model, race};

const SECOND: Duration = Duration::from_secs(1);

type Cooldown = CooldownLayer<OnError<Throttled, fn(&Throttled) -> Verdict>>;
type Call = Pin<Box<dyn Future<Output = Result<(), BoxError>>>>;

fn cooldown() -> Cooldown {
    CooldownLayer::new(on_error((|_| Verdict::throttled().with_hint(SECOND)) as fn(&_) -> _))
}

/// One call a second, and this second's has gone.
fn paced() -> Cooldown {
    let layer = cooldown().rate(Rate::per_second(1).unwrap());
    assert!(goes(&mut call(&layer, Ok(()))));
    layer
}

fn call(layer: &Cooldown, outcome: Result<(), Throttled>) -> Call {
    Box::pin(layer.layer(service_fn(ready)).oneshot(outcome))
}

/// Polls it once.
fn goes(call: &mut Call) -> bool {
    matches!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())))
}

fn waiting(layer: &Cooldown) -> Call {
    let mut call = call(layer, Ok(()));
    assert!(!goes(&mut call));
    call
}

/// It takes two to begin a pause.
fn throttle(layer: &Cooldown) {
    block_on(call(layer, Err(Throttled))).unwrap_err();
}

#[test]
fn no_more_than_the_burst_goes_at_once() {
    // The first call takes the lock, and later ones do not.
    for before in [0, 1] {
        model(move || {
            let layer = cooldown().rate(Rate::per_second(1).unwrap().burst(1 + before).unwrap());
            let one_call = move || goes(&mut call(&layer, Ok(())));
            assert!((0..before).all(|_| one_call()));
            let (one, other) = race(one_call.clone(), one_call);
            assert_ne!(one, other);
        });
    }
}

#[test]
fn a_pause_that_begins_while_another_thread_has_the_lock_holds_later_calls() {
    model(|| {
        let layer = cooldown();
        throttle(&layer);
        let key = layer.handle().keys().remove(0);
        race(move || key.waiting(), || throttle(&layer));
        assert!(!goes(&mut call(&layer, Ok(()))));
    });
}

#[test]
fn a_turn_goes_to_the_first_in_the_queue_and_not_to_a_newcomer() {
    model(|| {
        let layer = paced();
        let mut first = waiting(&layer);
        advance(SECOND);
        let went = race(move || goes(&mut first), || goes(&mut call(&layer, Ok(()))));
        assert_eq!(went, (true, false));
    });
}

#[test]
fn a_caller_that_leaves_as_its_turn_is_given_out_leaves_no_trace() {
    model(|| {
        let layer = paced();
        let (first, mut second) = (waiting(&layer), waiting(&layer));
        advance(SECOND);
        let ((), went) = race(move || drop(first), || goes(&mut second));
        if !went {
            advance(SECOND);
            assert!(goes(&mut second));
        }
        assert!(!goes(&mut call(&layer, Ok(()))));
        assert_eq!(layer.handle().keys()[0].waiting(), 0);
    });
}

// No timer fires here, so a lost wake-up is a deadlock, which loom reports.
#[test]
fn a_caller_that_begins_to_wait_as_the_pause_is_cleared_goes() {
    for layer in [cooldown, || cooldown().learn_rate()] {
        model(move || {
            let layer = layer();
            (0..2).for_each(|_| throttle(&layer));
            let key = layer.handle().keys().remove(0);
            assert!(key.pause().is_some());
            race(move || key.clear_pause(), || block_on(call(&layer, Ok(()))).unwrap());
        });
    }
}

#[test]
fn a_caller_that_begins_to_wait_during_a_reload_goes_by_the_new_settings() {
    model(|| {
        let mut old = paced();
        let late = call(&old, Ok(()));
        _ = race(move || old.reconfigure(&cooldown()), || block_on(late).unwrap());
    });
}
