//! What an [`AwaitMessageLayer`](crate::AwaitMessageLayer) makes.

pub(crate) mod layer;

mod future;
mod service;

pub use future::ResponseFuture;
pub use service::AwaitMessage;
