//! What a [`NoRetrySignalLayer`](crate::NoRetrySignalLayer) makes.

pub(crate) mod layer;

mod future;

pub use future::ResponseFuture;
pub use layer::NoRetrySignal;
