//! Loom runs the real shared state through every order of its threads.
//!
//! ```text
//! RUSTFLAGS="--cfg keel_loom" cargo test --release -p tower-keel-loom --target-dir target/loom
//! ```
//!
//! Loom's threads share one real thread, and with it the scope. So these use the layers
//! that keep nothing there, the breaker's and the cooldown's, and a budget's accounts directly.
#![cfg(keel_loom)]

mod body;
mod breaker;
mod budget;
mod cooldown;
mod fleet;
mod reload;

use std::time::Duration;

use futures_util::FutureExt;

/// Checks `test` under tokio's paused clock.
fn model(test: impl Fn() + Send + Sync + 'static) {
    bounded_model(None, test);
}

/// The same, for only the orders in which threads are interrupted at most so many times.
fn bounded_model(preemptions: Option<usize>, test: impl Fn() + Send + Sync + 'static) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _inside = runtime.enter();
    let mut loom = loom::model::Builder::new();
    // Making a budget busy takes some thousand steps.
    loom.max_branches = 20_000;
    loom.preemption_bound = preemptions;
    loom.check(test);
}

/// The clock moves in the first poll. The rest of `advance` only yields.
fn advance(time: Duration) {
    tokio::time::advance(time).now_or_never();
}

/// Runs both at once.
fn race<A: 'static, B>(one: impl FnOnce() -> A + 'static, other: impl FnOnce() -> B) -> (A, B) {
    let one = loom::thread::spawn(one);
    let other = other();
    (one.join().unwrap(), other)
}
