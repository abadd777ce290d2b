//! What a [`RetryBudgetLayer`](crate::RetryBudgetLayer) makes, and the builders of budgets.

pub(crate) mod layer;

mod future;
mod service;

pub use future::ResponseFuture;
pub use service::Budgeted;

pub use crate::{bucket::TokenBucketBuilder, ratio::RatioBuilder};
