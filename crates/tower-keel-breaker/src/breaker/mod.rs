//! What a [`CircuitBreakerLayer`](crate::CircuitBreakerLayer) makes.

pub(crate) mod layer;

mod future;
mod service;

pub use future::ResponseFuture;
pub use service::CircuitBreakerService;
