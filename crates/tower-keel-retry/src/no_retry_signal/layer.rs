use std::task::{Context, Poll};

use tower_keel_core::protocol::{Classify, Decline};
use tower_layer::Layer;
use tower_service::Service;

use super::ResponseFuture;

/// Tells a server's callers not to retry a failure that has been retried already.
///
/// Five tiers that each make four attempts turn one call into 1,024 at a dead backend.
/// With this layer, a handler's failure says `x-should-retry: false`, or in gRPC has a
/// negative pushback, if a `RetryLayer` or `Retrier` that the handler awaited had retried
/// and given up, or had got this signal itself. Other failures stay retryable.
///
/// The layer can't see why a handler fails. One that gets over such a call, and then fails
/// for a reason of its own, gives the signal too. A call in a spawned task is not seen.
#[derive(Clone, Debug)]
#[must_use]
pub struct NoRetrySignalLayer<P> {
    protocol: P,
}

impl<P> NoRetrySignalLayer<P> {
    /// For `Http::server()` or `Grpc::server()`.
    pub fn new(protocol: P) -> Self {
        Self { protocol }
    }
}

impl<S, P: Clone> Layer<S> for NoRetrySignalLayer<P> {
    type Service = NoRetrySignal<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        NoRetrySignal { inner, protocol: self.protocol.clone() }
    }
}

/// The service that a [`NoRetrySignalLayer`] makes.
#[derive(Clone, Debug)]
pub struct NoRetrySignal<S, P> {
    inner: S,
    protocol: P,
}

impl<S, P> NoRetrySignal<S, P> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, Req> Service<Req> for NoRetrySignal<S, P>
where
    S: Service<Req>,
    P: Classify<S::Response, S::Error> + Decline<S::Response> + Clone,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<P, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self.inner.call(request), self.protocol.clone())
    }
}
