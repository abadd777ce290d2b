use std::fmt::Display;

use tower_keel_core::key::{PerHost, PerKey, Unkeyed};
use tower_layer::Layer;

use super::CircuitBreakerService;
use crate::CircuitBreaker;

/// Rejects calls at once while the backend is down.
///
/// The protocol says how a rejection looks. A client gets a `BoxError` that is a
/// [`Rejected`](crate::Rejected), and the inner service's errors can still be
/// downcast. A server answers with a response and keeps its error type.
///
/// Clones of the layer, and all its services, share their circuits. The
/// [crate's page](crate) has an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct CircuitBreakerLayer<P, K = Unkeyed> {
    pub(super) protocol: P,
    pub(super) key: K,
    // Made here and not in `layer`, which axum calls for each connection.
    pub(super) breaker: CircuitBreaker,
}

impl<P> CircuitBreakerLayer<P> {
    /// One circuit, under the default [`CircuitBreaker`].
    pub fn new(protocol: P) -> Self {
        Self { protocol, key: Unkeyed::default(), breaker: CircuitBreaker::default() }
    }

    /// Keeps a circuit for each scheme, host and port.
    pub fn per_host(self) -> CircuitBreakerLayer<P, PerHost<P>>
    where
        P: Clone,
    {
        let key = PerHost(self.protocol.clone());
        self.keyed_by(key)
    }

    /// Keeps a circuit for each result of `key`, told apart by how they are displayed.
    ///
    /// Such a key could be a credential, so it is left out of the log unless the breaker
    /// has `label_keys`.
    pub fn per_key<Req, K, F>(self, key: F) -> CircuitBreakerLayer<P, PerKey<F>>
    where
        F: Fn(&Req) -> K + Clone,
        K: Display,
    {
        self.keyed_by(PerKey(key))
    }

    #[doc(hidden)]
    pub fn keyed_by<K>(self, key: K) -> CircuitBreakerLayer<P, K> {
        CircuitBreakerLayer { protocol: self.protocol, key, breaker: self.breaker }
    }
}

impl<P, K> CircuitBreakerLayer<P, K> {
    /// Uses the settings and circuits of `breaker` in place of the default's.
    pub fn breaker(mut self, breaker: CircuitBreaker) -> Self {
        self.breaker = breaker;
        self
    }

    /// The breaker in use, to watch and control it.
    pub fn handle(&self) -> CircuitBreaker {
        self.breaker.clone()
    }
}

impl<S: Clone, P: Clone, K: Clone> Layer<S> for CircuitBreakerLayer<P, K> {
    type Service = CircuitBreakerService<S, P, K>;

    fn layer(&self, inner: S) -> Self::Service {
        CircuitBreakerService::new(inner, self.clone())
    }
}
