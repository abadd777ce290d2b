//! Polling that the futures of this crate share.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

/// Drops a finished attempt at once: a breaker beneath a timeout learns of it only then.
#[inline]
pub(crate) fn poll_and_drop<F: Future>(
    mut attempt: Pin<&mut Option<F>>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    let future = attempt.as_mut().as_pin_mut().expect("polled after completion");
    let outcome = ready!(future.poll(cx));
    attempt.set(None);
    Poll::Ready(outcome)
}
