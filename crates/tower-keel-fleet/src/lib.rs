//! Retry budgets and rate limits that a [`Fleet`] of processes shares through a store.
//!
//! ```
//! use tower_keel::RetryBudget;
//!
//! // In production, `tower_keel::redis::RedisStore` makes the fleet.
//! let fleet = tower_keel_sim::MemoryStore::new().fleet(1)?;
//! let budget = RetryBudget::ratio(0.1).shared(&fleet, "billing").build()?;
//! # Ok::<(), tower_keel::ConfigError>(())
//! ```
//!
//! For each key, a process publishes a few *figures* of its own, such as the calls in its budget's window,
//! and reads back the sums over all processes. A background task does that once in each *round*, about a
//! second, and the layers decide from the latest *view* of the sums. So only a cooldown's first
//! calls wait for the store.

mod fleet;

#[doc(hidden)]
pub mod internal;

pub use fleet::Fleet;
