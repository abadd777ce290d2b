//! Test retry code without real delays, and see what a stack will do in an outage.
//!
//! A [`Scenario`] runs any Tower layer against a model backend in virtual time:
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_keel::{AnyError, RetryBudgetLayer, RetryLayer};
//! use tower_keel_sim::Scenario;
//!
//! let stack = || ServiceBuilder::new().layer(RetryBudgetLayer::default()).layer(RetryLayer::new(AnyError));
//! let report = Scenario::errors(0.5).rate(100.0).run(1, stack)?;
//! assert!(report.success_rate() > 0.5 && report.load() < 1.2);
//! # Ok::<(), tower_keel_sim::ConfigError>(())
//! ```
//!
//! [`Worlds`] looks for harm that no scenario has thought of.
//!
//! For your own tests, [`Scripted`] is a service that follows a script, and
//! [`FaultLayer`] makes a real one fail at random. [`MemoryStore`] stands in for a fleet's Redis. All
//! keep to tokio's paused clock.

pub mod fault;
pub mod world;

mod error;
mod scenario;
mod scripted;
mod share;
mod step;
mod store;
mod virtual_time;

pub use error::Fault;
pub use fault::layer::FaultLayer;
pub use scenario::{Backend, Limit, Report, Scenario, Second, Tells};
pub use scripted::Scripted;
pub use step::{Step, StepFuture};
pub use store::MemoryStore;
#[doc(no_inline)]
pub use tower_keel_core::ConfigError;
pub use world::survey::Worlds;
