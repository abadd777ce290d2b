use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::Sleep;

/// What a [`Scripted`](crate::Scripted) service does with one attempt. It can be awaited.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Step<T, E> {
    outcome: Option<Result<T, E>>,
    delay: Duration,
}

impl<T, E> Step<T, E> {
    /// Answers with `response`.
    pub const fn ok(response: T) -> Self {
        Self { outcome: Some(Ok(response)), delay: Duration::ZERO }
    }

    /// Fails with `error`.
    pub const fn err(error: E) -> Self {
        Self { outcome: Some(Err(error)), delay: Duration::ZERO }
    }

    /// Never answers.
    pub const fn hang() -> Self {
        Self { outcome: None, delay: Duration::ZERO }
    }

    /// Takes `delay` first, on tokio's clock.
    pub const fn after(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// How long it takes. `None` is for ever.
    pub(crate) fn duration(&self) -> Option<Duration> {
        self.outcome.as_ref().map(|_| self.delay)
    }
}

impl<T, E> IntoFuture for Step<T, E> {
    type Output = Result<T, E>;
    type IntoFuture = StepFuture<T, E>;

    fn into_future(self) -> Self::IntoFuture {
        let sleep = (!self.delay.is_zero()).then(|| Box::pin(tokio::time::sleep(self.delay)));
        StepFuture { sleep, outcome: self.outcome }
    }
}

/// A [`Step`] that is being played.
#[derive(Debug)]
pub struct StepFuture<T, E> {
    sleep: Option<Pin<Box<Sleep>>>,
    outcome: Option<Result<T, E>>,
}

// The outcome is only moved, never pinned.
impl<T, E> Unpin for StepFuture<T, E> {}

impl<T, E> Future for StepFuture<T, E> {
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(sleep) = &mut self.sleep {
            ready!(sleep.as_mut().poll(cx));
        }
        self.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }
}
