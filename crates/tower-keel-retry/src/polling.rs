//! Polling that the futures of this crate share.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::time::{Instant, Sleep};

/// Drops a finished attempt at once: a breaker beneath a timeout learns of it only then.
pub(crate) fn poll_and_drop<F: Future>(
    mut attempt: Pin<&mut Option<F>>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    let future = attempt.as_mut().as_pin_mut().expect("polled after completion");
    let outcome = ready!(future.poll(cx));
    attempt.set(None);
    Poll::Ready(outcome)
}

/// Asks the clock as well as the timer, which may be a millisecond late. A server that
/// was given the same deadline could otherwise answer first, with another status.
pub(crate) fn has_passed(timer: Pin<&mut Sleep>, cx: &mut Context<'_>) -> bool {
    timer.deadline() <= Instant::now() || timer.poll(cx).is_ready()
}
