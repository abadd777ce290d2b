//! What a stack does around all its layers: it shows them its shutdown, and gives a client's errors their summary.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower::Service;
use tower_keel_core::{
    internal::{
        chain::cast,
        scope,
        shutdown::{Listener, Shutdown},
    },
    protocol::Side,
};

use crate::{BoxError, Rejected};

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "http"), allow(unreachable_pub))] // Only a preset's types name it.
pub struct Outermost<S> {
    inner: S,
    shutdown: Option<Shutdown>,
    side: Side,
    listener: Listener,
}

impl<S> Outermost<S> {
    pub(crate) fn new(inner: S, shutdown: &Shutdown, side: Side) -> Self {
        Self { inner, shutdown: Some(shutdown.clone()), side, listener: Listener::default() }
    }

    /// Keeps a server's shutdown from the calls that its `handler` makes, so that it can finish its work.
    pub(crate) fn around_handler(handler: S) -> Self {
        Self { inner: handler, shutdown: None, side: Side::Server, listener: Listener::default() }
    }

    /// A call that waits for a client to be ready is turned away too. A server's readiness is its listener's affair.
    #[cold]
    fn poll_shutdown<Err: 'static>(&mut self, cx: &mut Context<'_>) -> Poll<Err> {
        let shutdown = self.shutdown.as_ref().filter(|_| self.side == Side::Client);
        match shutdown.is_some_and(|it| self.listener.has_begun(it, cx)) {
            true => {
                cast(BoxError::from(Rejected::shutting_down())).map_or(Poll::Pending, Poll::Ready)
            }
            false => Poll::Pending,
        }
    }
}

impl<S: Service<Req, Error: 'static>, Req> Service<Req> for Outermost<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        match self.inner.poll_ready(cx) {
            Poll::Pending => self.poll_shutdown(cx).map(Err),
            ready => ready,
        }
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture {
            inner: self.inner.call(request),
            shutdown: self.shutdown.clone(),
            side: self.side,
        }
    }
}

pin_project! {
    pub struct ResponseFuture<F> {
        #[pin]
        inner: F,
        shutdown: Option<Shutdown>,
        side: Side,
    }
}

impl<F: Future<Output = Result<Res, Err>>, Res, Err: 'static> Future for ResponseFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        match scope::under_shutdown(this.shutdown, || this.inner.poll(cx)) {
            // A server's errors are for the layers above it, which tell them by their type.
            Poll::Ready(Err(error)) if *this.side == Side::Client => {
                Poll::Ready(Err(explain(error)))
            }
            polled => polled,
        }
    }
}

/// Only a `BoxError` can take a summary and keep its type.
#[cold]
fn explain<Err: 'static>(error: Err) -> Err {
    let Some(summary) = scope::take_summary() else { return error };

    cast(error)
        .map_or_else(|other| other, |error| cast(summary.explain(error)).expect("it was a box"))
}
