//! Retries for any Tower service, and for plain closures.
//!
//! ```
//! use std::{io, sync::atomic::{AtomicU32, Ordering}};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_keel_retry::{AnyError, RetryLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> io::Result<()> {
//! let attempts = AtomicU32::new(0);
//! let service = ServiceBuilder::new()
//!     .layer(RetryLayer::new(AnyError))
//!     .service_fn(async |name: &str| match attempts.fetch_add(1, Ordering::Relaxed) {
//!         0 | 1 => Err(io::Error::other("flaky")),
//!         _ => Ok(format!("hello, {name}")),
//!     });
//!
//! assert_eq!(service.oneshot("world").await?, "hello, world");
//! # Ok(()) }
//! ```
//!
//! [`RetryLayer`] and [`Retrier`] take a protocol, which says what an outcome
//! means, and a [`RetryPolicy`], which says how often and how long to wait. A retry
//! that is bound to fail is never slept for: the real outcome is returned at once.
//!
//! | Also here | For |
//! |---|---|
//! | [`DeadlineLayer`] | a time limit that the layers beneath keep to |
//! | [`HedgeLayer`] | a second copy of a call that is slow |
//! | [`Failover`] | several backends behind one service |
//! | [`NoRetrySignalLayer`] | a server whose callers should not repeat what it has retried already |

pub mod deadline;
pub mod failover;
pub mod hedge;
pub mod no_retry_signal;
pub mod retry;

mod attempt;
mod call;
mod decision;
mod error;
mod guard;
mod hooks;
mod journal;
mod patience;
mod policy;
mod polling;
mod resumption;
mod retrier;
mod stats;

pub use deadline::layer::DeadlineLayer;
pub use failover::{member::Member, service::Failover};
pub use hedge::layer::HedgeLayer;
pub use no_retry_signal::layer::NoRetrySignalLayer;
pub use policy::{LongHint, RetryPolicy, RetryPolicyBuilder};
#[doc(hidden)]
pub use resumption::Resumption;
pub use retrier::Retrier;
pub use retry::layer::RetryLayer;
pub use stats::RetryStats;
#[doc(no_inline)]
pub use tower_keel_core::{
    AnyError, ConfigError, Jitter, RetryError, StopReason, Verdict, classify_fn, on_error,
};
