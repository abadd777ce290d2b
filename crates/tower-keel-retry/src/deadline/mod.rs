//! What a [`DeadlineLayer`](crate::DeadlineLayer) makes.

pub(crate) mod layer;

mod future;

pub use future::ResponseFuture;
pub use layer::{Deadline, HonorCaller, IgnoreCaller};
