//! What a [`HedgeLayer`](crate::HedgeLayer) makes.

pub(crate) mod layer;

mod copies;
mod future;
mod service;

pub use future::ResponseFuture;
pub use service::Hedge;
