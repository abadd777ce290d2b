//! What a [`RetryBudgetLayer`](crate::RetryBudgetLayer) makes, and the kinds of budget.

pub(crate) mod layer;

mod future;
mod service;

pub use future::ResponseFuture;
pub use service::RetryBudgetService;

pub use crate::builder::{Ratio, TokenBucket};
