//! Test retry code without real delays.
//!
//! ```
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_keel_retry::{AnyError, RetryLayer};
//! use tower_keel_sim::Scripted;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let backend = Scripted::failing(2);
//! let client = ServiceBuilder::new().layer(RetryLayer::new(AnyError)).service(backend.clone());
//!
//! assert!(client.oneshot("request").await.is_ok());
//! assert_eq!(backend.attempts(), 3);
//! # }
//! ```

mod fault;
mod scripted;
mod step;

pub use fault::Fault;
pub use scripted::Scripted;
pub use step::{Step, StepFuture};
