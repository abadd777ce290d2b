use std::fmt::Display;

use tower_keel_core::key::{Balanced, PerHost, PerKey, Unkeyed};
use tower_layer::Layer;

use super::CircuitBreakerService;
use crate::CircuitBreaker;

/// Rejects calls at once while the backend is down.
///
/// The protocol says how a rejection looks. A client gets a `BoxError` that is a
/// [`Rejected`](crate::Rejected), and the inner service's errors can still be
/// downcast. A server answers with a response and keeps its error type.
///
/// Clones of the layer, and all its services, share their circuits.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_keel::{CircuitBreakerLayer, RetryLayer, http::Http};
///
/// let breaker = CircuitBreakerLayer::new(Http::client()).per_host();
/// breaker.handle().on_transition(|change| eprintln!("{:?} is {}", change.key(), change.to()));
///
/// // Beneath the retry, so that it counts each attempt.
/// let stack = ServiceBuilder::new().layer(RetryLayer::new(Http::client())).layer(breaker);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CircuitBreakerLayer<P, K = Unkeyed> {
    protocol: P,
    key: K,
    // Made here and not in `layer`, which axum calls for each connection.
    breaker: CircuitBreaker,
}

impl<P> CircuitBreakerLayer<P> {
    /// One circuit, under the default [`CircuitBreaker`].
    pub fn new(protocol: P) -> Self {
        Self::of(protocol, Unkeyed::default(), CircuitBreaker::default())
    }

    /// Keeps a circuit for each scheme, host and port.
    pub fn per_host(self) -> CircuitBreakerLayer<P, PerHost<P>>
    where
        P: Clone,
    {
        let key = PerHost(self.protocol.clone());
        self.breaker.note_hosts();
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

    /// Makes the service not ready while its circuit is open, so that Tower's `Balance` routes around
    /// it. The task is woken when a probe is due. Give each replica a layer of its own.
    ///
    /// The circuit then never ends a retry above, which may reach another replica. While all circuits
    /// are open the balancer is not ready either, so calls wait: give them a deadline.
    pub fn not_ready_while_open(self) -> CircuitBreakerLayer<P, Balanced> {
        self.keyed_by(Balanced::default())
    }

    fn keyed_by<K>(self, key: K) -> CircuitBreakerLayer<P, K> {
        CircuitBreakerLayer::of(self.protocol, key, self.breaker)
    }
}

impl<P, K> CircuitBreakerLayer<P, K> {
    #[doc(hidden)]
    pub fn of(protocol: P, key: K, breaker: CircuitBreaker) -> Self {
        Self { protocol, key, breaker }
    }

    /// Uses the settings and circuits of `breaker` in place of the default's.
    pub fn breaker(mut self, breaker: CircuitBreaker) -> Self {
        if self.breaker.circuits().has_hosts() {
            breaker.note_hosts();
        }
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
        let Self { protocol, key, breaker } = self.clone();
        CircuitBreakerService::new(inner, protocol, key, breaker)
    }
}
