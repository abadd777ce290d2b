//! A layer that is on or off.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower::{Layer, Service};

/// Unlike in Tower's `Either`, one side is boxed, so a layer that is off adds nothing to a future's size.
#[derive(Clone, Debug)]
pub enum Optional<On, Off> {
    On(Box<On>),
    Off(Off),
}

impl<On, Off> Optional<On, Off> {
    pub(super) fn new(layer: Option<impl Layer<Off, Service = On>>, inner: Off) -> Self {
        match layer {
            Some(layer) => Self::On(Box::new(layer.layer(inner))),
            None => Self::Off(inner),
        }
    }
}

impl<On, Off, Req> Service<Req> for Optional<On, Off>
where
    On: Service<Req, Response = Off::Response, Error = Off::Error>,
    Off: Service<Req>,
{
    type Response = Off::Response;
    type Error = Off::Error;
    type Future = ResponseFuture<On::Future, Off::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Off::Error>> {
        match self {
            Self::On(service) => service.poll_ready(cx),
            Self::Off(service) => service.poll_ready(cx),
        }
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        match self {
            Self::On(service) => ResponseFuture::On { future: call_boxed(service, request) },
            Self::Off(service) => ResponseFuture::Off { future: service.call(request) },
        }
    }
}

#[inline(never)]
fn call_boxed<S: Service<Req>, Req>(service: &mut S, request: Req) -> Pin<Box<S::Future>> {
    Box::pin(service.call(request))
}

pin_project! {
    #[project = Projection]
    pub enum ResponseFuture<On, Off> {
        On { future: Pin<Box<On>> },
        Off { #[pin] future: Off },
    }
}

impl<On: Future<Output = Off::Output>, Off: Future> Future for ResponseFuture<On, Off> {
    type Output = Off::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Off::Output> {
        match self.project() {
            Projection::On { future } => future.as_mut().poll(cx),
            Projection::Off { future } => future.poll(cx),
        }
    }
}
