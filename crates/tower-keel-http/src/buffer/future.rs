use std::{
    fmt,
    ops::ControlFlow::{Break, Continue},
    pin::Pin,
    task::{Context, Poll, ready},
};

use http_body::Body;
use pin_project_lite::pin_project;
use tower_keel_core::{BoxError, internal::scope::Sign};

use super::{Bufferable, plan::Plan, reading::Reading};
use crate::{BufferResponseLayer, ResponseHead};

pin_project! {
    /// The future of [`BufferResponse`](super::BufferResponse).
    pub struct ResponseFuture<F, B> {
        #[pin]
        inner: F,
        layer: BufferResponseLayer,
        reading: Option<Box<Reading<B>>>,
    }
}

impl<F, B> ResponseFuture<F, B> {
    pub(super) fn new(inner: F, layer: BufferResponseLayer) -> Self {
        Self { inner, layer, reading: None }
    }
}

impl<F, B, Res, Err> Future for ResponseFuture<F, B>
where
    F: Future<Output = Result<Res, Err>>,
    Res: Bufferable<Body = B>,
    Err: Into<BoxError>,
    B: Body<Error: Into<BoxError>>,
{
    type Output = Result<Res::Buffered, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut reading = match this.reading.take() {
            Some(reading) => reading,
            None => {
                let response = ready!(this.inner.poll(cx)).map_err(Into::into)?;
                Sign::Answered.raise();
                let ResponseHead { status, headers, .. } = response.head();
                let plan = Plan::new(this.layer, status, headers);
                if plan.leaves_it_alone() {
                    return Poll::Ready(Ok(response.pass()));
                }
                match Reading::start(response.open(), plan, this.layer) {
                    Continue(reading) => reading,
                    Break(response) => return Poll::Ready(Ok(Res::close(response))),
                }
            }
        };
        if reading.poll(cx)?.is_pending() {
            *this.reading = Some(reading);
            return Poll::Pending;
        }
        Poll::Ready(Ok(Res::close(reading.into_response())))
    }
}

impl<F, B> fmt::Debug for ResponseFuture<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
