use std::{
    marker::PhantomData,
    task::{Context, Poll},
    time::Duration,
};

use tower_keel_core::{
    protocol::{Classify, Reject, RequestTimeout},
    scope,
    time::{Instant, after},
};
use tower_layer::Layer;
use tower_service::Service;

use super::ResponseFuture;

/// Cuts a call off after a time, and tells the layers beneath when that will be.
///
/// Above a retry it bounds the whole call; beneath, one attempt. Unlike under a plain
/// timeout, no retry or cooldown beneath sleeps past it, also in the clients that a handler
/// uses, and those pass on what is left. A client gets a `BoxError` that is a
/// [`DeadlineExceeded`](tower_keel_core::DeadlineExceeded); an HTTP server answers 504.
///
/// The server is told what is left by a retry or hedge beneath this layer, and not by the layer
/// itself. A gRPC client's deadline also covers the response; an HTTP body is not covered.
///
/// ```
/// use std::{io, time::Duration};
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_keel_core::DeadlineExceeded;
/// use tower_keel_retry::{AnyError, DeadlineLayer, RetryLayer};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let service = ServiceBuilder::new()
///     .layer(DeadlineLayer::new(AnyError, Duration::from_secs(5)))
///     .layer(RetryLayer::new(AnyError))
///     .service_fn(|()| std::future::pending::<io::Result<()>>());
///
/// assert!(service.oneshot(()).await.unwrap_err().is::<DeadlineExceeded>());
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DeadlineLayer<P, C = IgnoreCaller> {
    protocol: P,
    limit: Duration,
    caller: PhantomData<C>,
}

/// By default a [`DeadlineLayer`] keeps to its own limit alone.
#[derive(Clone, Copy, Debug)]
pub enum IgnoreCaller {}

/// The state of a [`DeadlineLayer`] after [`honor_caller`](DeadlineLayer::honor_caller).
#[derive(Clone, Copy, Debug)]
pub enum HonorCaller {}

pub trait CallerTimeout<P, Req> {
    fn timeout(protocol: &P, request: &Req) -> Option<Duration>;
}

impl<P, Req> CallerTimeout<P, Req> for IgnoreCaller {
    fn timeout(_: &P, _: &Req) -> Option<Duration> {
        None
    }
}

impl<P: RequestTimeout<Req>, Req> CallerTimeout<P, Req> for HonorCaller {
    fn timeout(protocol: &P, request: &Req) -> Option<Duration> {
        protocol.timeout(request)
    }
}

impl<P> DeadlineLayer<P> {
    /// Cuts each call off after `limit`.
    pub fn new(protocol: P, limit: Duration) -> Self {
        Self { protocol, limit, caller: PhantomData }
    }

    /// Takes the deadline that the request carries, where that is sooner than the limit:
    /// `grpc-timeout`, or the header that `Http::deadline_header` names.
    ///
    /// Use it only for callers that you trust. An expired deadline is a breaker failure
    /// however short it was, also for the clients that the handler uses.
    pub fn honor_caller(self) -> DeadlineLayer<P, HonorCaller> {
        DeadlineLayer { protocol: self.protocol, limit: self.limit, caller: PhantomData }
    }
}

impl<S, P: Clone, C: Clone> Layer<S> for DeadlineLayer<P, C> {
    type Service = Deadline<S, P, C>;

    fn layer(&self, inner: S) -> Self::Service {
        Deadline { inner, layer: self.clone() }
    }
}

/// The service that a [`DeadlineLayer`] makes.
#[derive(Clone, Debug)]
pub struct Deadline<S, P, C = IgnoreCaller> {
    inner: S,
    layer: DeadlineLayer<P, C>,
}

impl<S, P, C> Deadline<S, P, C> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, C, Req> Service<Req> for Deadline<S, P, C>
where
    S: Service<Req>,
    P: Reject<S::Response, S::Error> + Classify<S::Response, S::Error> + Clone,
    C: CallerTimeout<P, Req>,
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = ResponseFuture<P, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.inner.poll_ready(cx).map_err(|error| self.layer.protocol.pass_error(error))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let DeadlineLayer { protocol, limit, .. } = &self.layer;
        let limit = C::timeout(protocol, &request).map_or(*limit, |asked| asked.min(*limit));
        let expiry = after(Instant::now(), limit);
        ResponseFuture::new(
            scope::expiring(expiry, || self.inner.call(request)),
            expiry,
            protocol.clone(),
        )
    }
}
