use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tower_keel_core::BoxError;

use crate::{Step, StepFuture};

pin_project! {
    /// The future of [`FaultService`](super::FaultService).
    pub struct ResponseFuture<F, T> {
        #[pin]
        state: State<F, T>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, T> {
        Passed { #[pin] inner: F, delay: Duration },
        Playing { step: StepFuture<T, BoxError> },
    }
}

impl<F, T> ResponseFuture<F, T> {
    pub(super) fn passed(inner: F, delay: Duration) -> Self {
        Self { state: State::Passed { inner, delay } }
    }

    pub(super) fn playing(step: Step<T, BoxError>) -> Self {
        Self { state: State::Playing { step: step.into_future() } }
    }
}

impl<F: Future<Output = Result<T, E>>, T, E: Into<BoxError>> Future for ResponseFuture<F, T> {
    type Output = Result<T, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let step = match self.as_mut().project().state.project() {
                StateProjection::Playing { step } => return Pin::new(step).poll(cx),
                StateProjection::Passed { inner, delay } => ready!(inner.poll(cx))
                    .map_err(Into::into)
                    .map_or_else(Step::err, Step::ok)
                    .after(*delay),
            };
            self.set(Self::playing(step));
        }
    }
}

impl<F, T> fmt::Debug for ResponseFuture<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
