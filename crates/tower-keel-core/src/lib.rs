//! The vocabulary that the tower-keel layers share.
//!
//! The layers know nothing of the traffic they carry. A [protocol] tells them: it
//! turns each outcome into a [`Verdict`], which says whether to retry and what
//! the outcome means for the backend's health.
//!
//! ```
//! use std::{io, time::Duration};
//! use tower_keel_core::{Verdict, VerdictKind, on_error, protocol::Classify};
//!
//! let protocol = on_error(|error: &io::Error| match error.kind() {
//!     io::ErrorKind::ConnectionRefused => Verdict::unsent(),
//!     io::ErrorKind::ResourceBusy => Verdict::throttled().with_hint(Duration::from_secs(2)),
//!     _ => Verdict::permanent(),
//! });
//!
//! let outcome: io::Result<()> = Err(io::ErrorKind::ConnectionRefused.into());
//! assert_eq!(protocol.classify(&outcome).kind(), VerdictKind::Unsent);
//! ```
//!
//! Applications use these items through the `tower-keel` crate.

pub mod key;
pub mod protocol;
pub mod timeline;

mod apart;
mod cause;
mod config_error;
mod deadline_exceeded;

mod jitter;
mod priority;
mod rejected;
mod retry_error;

mod summary;
mod verdict;

#[doc(hidden)]
pub mod internal;

pub use apart::apart;
pub use cause::Cause;
pub use config_error::ConfigError;
pub use deadline_exceeded::DeadlineExceeded;

pub use jitter::Jitter;
pub use priority::Priority;
pub use protocol::generic::{AnyError, classify_fn, on_error};
pub use rejected::{RejectReason, Rejected};
pub use retry_error::{RetryError, find_error};

pub use summary::{StopReason, Summary};
pub use verdict::{Health, Retryable, Verdict, VerdictKind};

/// A type-erased error, the same type as Tower's `BoxError`.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
