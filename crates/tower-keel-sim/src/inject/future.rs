use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower_keel_core::BoxError;

use crate::{Step, StepFuture};

pin_project! {
    /// The future of [`Faulty`](super::Faulty).
    #[derive(Debug)]
    pub struct ResponseFuture<F> {
        fault: Option<StepFuture<(), BoxError>>,
        #[pin]
        inner: Option<F>,
    }
}

impl<F> ResponseFuture<F> {
    pub(super) fn new(fault: Step<(), BoxError>, inner: Option<F>) -> Self {
        Self { fault: Some(fault.into_future()), inner }
    }
}

impl<F: Future<Output = Result<T, E>>, T, E: Into<BoxError>> Future for ResponseFuture<F> {
    type Output = Result<T, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(fault) = this.fault {
            ready!(Pin::new(fault).poll(cx))?;
            *this.fault = None;
        }
        this.inner.as_pin_mut().map_or(Poll::Pending, |inner| inner.poll(cx).map_err(Into::into))
    }
}
