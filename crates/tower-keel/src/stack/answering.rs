//! Turning the errors beneath a server's stack into responses, since axum's routes may have none.

use std::{
    convert::Infallible,
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower::Service;
use tower_keel_core::internal::protocol::Answer;

use crate::BoxError;

pub struct Answering<S, P> {
    inner: S,
    protocol: PhantomData<fn() -> P>,
    /// That of `poll_ready`, which is the answer to the next request.
    failure: Option<BoxError>,
}

impl<S, P> Answering<S, P> {
    pub(super) fn new(inner: S) -> Self {
        Self { inner, protocol: PhantomData, failure: None }
    }
}

impl<S, P, Req> Service<Req> for Answering<S, P>
where
    S: Service<Req, Error: Into<BoxError>>,
    P: Answer<S::Response>,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = ResponseFuture<S::Future, S::Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        if self.failure.is_none() {
            self.failure = ready!(self.inner.poll_ready(cx)).err().map(Into::into);
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let inner = self.failure.is_none().then(|| self.inner.call(request));
        ResponseFuture { inner, failure: self.failure.take(), answer: P::answer }
    }
}

pin_project! {
    pub struct ResponseFuture<F, Res> {
        #[pin]
        inner: Option<F>,
        failure: Option<BoxError>,
        answer: fn(BoxError) -> Res,
    }
}

impl<F: Future<Output = Result<Res, Err>>, Res, Err: Into<BoxError>> Future
    for ResponseFuture<F, Res>
{
    type Output = Result<Res, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let outcome = match this.inner.as_pin_mut() {
            Some(inner) => ready!(inner.poll(cx)).map_err(Into::into),
            None => Err(this.failure.take().expect("polled after completion")),
        };
        Poll::Ready(Ok(outcome.unwrap_or_else(*this.answer)))
    }
}

impl<S: Clone, P> Clone for Answering<S, P> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone())
    }
}

impl<S: fmt::Debug, P> fmt::Debug for Answering<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
