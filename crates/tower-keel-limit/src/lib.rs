//! Limits on the rate and the concurrency of any Tower service.
//!
//! [`CooldownLayer`] holds calls back while a server has asked for a pause, and keeps to a [`Rate`] that it
//! is given or learns. [`ConcurrencyLayer`] keeps an overloaded service working at its capacity.
//!
//! ```
//! use std::{convert::Infallible, time::Duration};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_keel_limit::{AnyError, CooldownLayer, Rate};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let service = ServiceBuilder::new()
//!     .layer(CooldownLayer::new(AnyError).rate(Rate::per_second(2)?))
//!     .service_fn(async |n: u32| Ok::<_, Infallible>(n));
//!
//! let start = tokio::time::Instant::now();
//! for n in 0..3 {
//!     service.clone().oneshot(n).await?;
//! }
//! assert_eq!(start.elapsed(), Duration::from_secs(1));
//! # Ok(()) }
//! ```

// Each key has a `limiter`: calls `wait` in a `queue` for its `pauses`, and in one for its rates. The gates learn from
// the `answers`, and in a `fleet` from the other processes.

pub mod concurrency;
pub mod cooldown;

mod answers;
mod cost;
mod first_view;
mod fleet;
mod gates;
mod handle;
mod held;
mod keys;
mod limiter;
mod neighbours;
mod pauses;
mod queue;
mod rate;
mod refusals;
mod share;
mod state;
mod table;
mod wait;

pub use concurrency::layer::ConcurrencyLayer;
pub use cooldown::layer::CooldownLayer;
pub use rate::Rate;
#[doc(no_inline)]
pub use tower_keel_core::{AnyError, ConfigError, Priority, Verdict, classify_fn, on_error};
#[doc(no_inline)]
pub use tower_keel_fleet::Fleet;
