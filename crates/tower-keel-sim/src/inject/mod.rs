//! What a [`FaultLayer`](crate::FaultLayer) makes.

pub(crate) mod layer;

mod future;

pub use future::ResponseFuture;
pub use layer::Faulty;
