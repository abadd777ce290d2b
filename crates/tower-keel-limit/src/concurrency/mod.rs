//! What a [`ConcurrencyLayer`](crate::ConcurrencyLayer) makes.

pub(crate) mod layer;

mod future;
mod handle;
mod impatience;
mod limiter;
mod limiters;
mod permit;
mod service;
mod wait;

pub use future::ResponseFuture;
pub use handle::{ConcurrencyHandle, ConcurrencyKey};
pub use service::Concurrency;
