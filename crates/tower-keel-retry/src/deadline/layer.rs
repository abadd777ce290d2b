use std::{marker::PhantomData, time::Duration};

use tower_keel_core::internal::protocol::RequestTimeout;

/// Cuts a call off after a time, and tells the layers beneath when that will be.
///
/// Above a retry it bounds the whole call; beneath, one attempt. Unlike under a plain
/// timeout, no retry or cooldown beneath sleeps past it, also in the clients that a handler
/// uses, and those pass on what is left. A client gets a `BoxError` that is a
/// [`DeadlineExceeded`](tower_keel_core::DeadlineExceeded); an HTTP server answers 504.
///
/// The server is told what is left by a retry or hedge beneath this layer, and not by the layer
/// itself. Work that is not the call's own belongs in [`apart`](tower_keel_core::apart).
/// A gRPC client's deadline also covers the response; an HTTP body is not covered.
///
/// ```
/// use std::{io, time::Duration};
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_keel::{AnyError, DeadlineExceeded, DeadlineLayer, RetryLayer};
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
///
#[doc = include_str!("../../reference/deadline.md")]
#[derive(Clone, Debug)]
#[must_use]
pub struct DeadlineLayer<P, C = IgnoreCaller> {
    pub(super) protocol: P,
    pub(super) limit: Duration,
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
    /// unless recent successes took longer, also for the clients that the handler uses.
    pub fn honor_caller(self) -> DeadlineLayer<P, HonorCaller> {
        DeadlineLayer { protocol: self.protocol, limit: self.limit, caller: PhantomData }
    }
}
