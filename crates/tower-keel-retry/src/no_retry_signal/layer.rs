use tower_layer::Layer;

use super::NoRetrySignal;

/// Tells a server's callers not to retry a failure that has been retried already.
///
/// Five tiers that each make four attempts turn one call into 1,024 at a dead backend.
/// With this layer, a handler's failure says `x-should-retry: false`, or in gRPC has a
/// negative pushback, if a `RetryLayer` or `Retrier` that the handler awaited had retried
/// and given up, or had got this signal itself. Other failures stay retryable.
///
/// The layer can't see why a handler fails. One that gets over such a call, and then fails
/// for a reason of its own, gives the signal too. A call in a spawned task is not seen.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_keel::{NoRetrySignalLayer, http::Http};
///
/// // For an axum router's `layer`, or around any other server's service.
/// let stack = ServiceBuilder::new().layer(NoRetrySignalLayer::new(Http::server()));
/// ```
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
