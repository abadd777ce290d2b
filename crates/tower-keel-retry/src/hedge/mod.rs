//! What a [`HedgeLayer`](crate::HedgeLayer) makes.

pub(crate) mod layer;

mod future;

pub use future::ResponseFuture;
pub use layer::Hedge;
