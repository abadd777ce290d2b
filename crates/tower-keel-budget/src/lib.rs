//! Retry budgets: they keep retries a small share of the traffic.
//!
//! Four attempts for each call quadruple the load on a backend just when it is
//! failing. A budget lets a blip be retried, and makes a brownout fail fast.
//! [`RetryBudgetLayer`] puts a [`RetryBudget`] in a stack.
//!
//! ```
//! use std::convert::Infallible;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_keel_budget::{RetryBudget, RetryBudgetLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let budget = RetryBudget::ratio(0.2).reserve(0).build()?;
//! let service = ServiceBuilder::new()
//!     .layer(RetryBudgetLayer::new(budget.clone()))
//!     // A `RetryLayer` on either side of the budget draws on it.
//!     .service_fn(async |n: u32| Ok::<_, Infallible>(n));
//!
//! for n in 0..10 {
//!     service.clone().oneshot(n).await?;
//! }
//! assert_eq!(budget.balance(), 2);
//! # Ok(()) }
//! ```

pub mod budget;

mod account;
mod builder;
mod retry_budget;

pub use budget::layer::RetryBudgetLayer;

pub use builder::RetryBudgetBuilder;
pub use retry_budget::RetryBudget;
#[doc(no_inline)]
pub use tower_keel_core::ConfigError;
#[doc(no_inline)]
pub use tower_keel_fleet::Fleet;
