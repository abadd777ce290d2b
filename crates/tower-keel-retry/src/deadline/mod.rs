//! What a [`DeadlineLayer`](crate::DeadlineLayer) makes.

pub(crate) mod layer;

mod future;
mod service;

pub use future::ResponseFuture;
pub use layer::{HonorCaller, IgnoreCaller};
pub use service::Deadline;
