//! What a [`RetryLayer`] makes, and what its hooks are given.

pub(crate) mod layer;

mod future;
mod kept;
mod readiness;
mod service;

pub use future::ResponseFuture;
pub use service::Retry;

#[cfg(doc)]
use crate::RetryLayer;
pub use crate::{
    error::{DetailedError, OriginalError},
    guard::NoBreaker,
    hooks::{Attempt, AttemptError, PlannedRetry, Report},
};
