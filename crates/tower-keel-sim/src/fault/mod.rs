//! What a [`FaultLayer`](crate::FaultLayer) makes.

pub(crate) mod layer;

mod future;
mod service;

pub use future::ResponseFuture;
pub use service::FaultService;
