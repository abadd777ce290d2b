//! What a [`NoRetrySignalLayer`](crate::NoRetrySignalLayer) makes.

pub(crate) mod layer;

mod future;
mod service;

pub use future::ResponseFuture;
pub use service::NoRetrySignal;
