//! What an [`AwaitMessageLayer`](crate::AwaitMessageLayer) makes.

pub(crate) mod layer;

mod future;
mod service;

pub(crate) use future::CutOff;
pub use future::ResponseFuture;
pub use service::AwaitMessage;
