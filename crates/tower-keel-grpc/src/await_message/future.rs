use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::Response;
use http_body::{Body as HttpBody, Frame};
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tonic::{Status, body::Body};
use tower_keel_core::BoxError;

use crate::status::{CutOff, is_committed, judge_trailers};

type Data = <Body as HttpBody>::Data;

pin_project! {
    /// The future of [`AwaitMessage`](super::AwaitMessage).
    pub struct ResponseFuture<F> {
        #[pin]
        inner: F,
        // `None` for a method that is not held back.
        max_wait: Option<Duration>,
        held: Option<(Response<Body>, Pin<Box<Sleep>>)>,
    }
}

impl<F> ResponseFuture<F> {
    pub(super) fn new(inner: F, max_wait: Option<Duration>) -> Self {
        Self { inner, max_wait, held: None }
    }
}

impl<F, Err: Into<BoxError>> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<Body>, Err>>,
{
    type Output = Result<Response<Body>, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (mut response, mut timer) = match this.held.take() {
            Some(held) => held,
            None => match (ready!(this.inner.poll(cx)).map_err(Into::into)?, *this.max_wait) {
                (response, Some(limit)) if is_committed(&response) => {
                    (response, Box::pin(sleep(limit)))
                }
                (response, _) => return Poll::Ready(Ok(response)),
            },
        };
        let first = match Pin::new(response.body_mut()).poll_frame(cx) {
            Poll::Ready(frame) => frame.transpose().map_err(CutOff)?,
            Poll::Pending if timer.as_mut().poll(cx).is_ready() => {
                return Poll::Ready(Ok(response));
            }
            Poll::Pending => {
                *this.held = Some((response, timer));
                return Poll::Pending;
            }
        };
        Poll::Ready(Ok(match first.map(Frame::into_trailers) {
            // As if the server had failed the call before its headers.
            Some(Ok(trailers)) if !judge_trailers(&trailers).is_success() => {
                response.headers_mut().extend(trailers);
                response.map(|_| Body::empty())
            }
            Some(frame) => {
                let first = Some(frame.map_or_else(|data| data, Frame::trailers));
                response.map(|rest| Body::new(PutBack { first, rest }))
            }
            None => response.map(|_| Body::empty()),
        }))
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

struct PutBack {
    first: Option<Frame<Data>>,
    rest: Body,
}

impl HttpBody for PutBack {
    type Data = Data;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Data>, Status>>> {
        match self.first.take() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }
}
