//! A circuit breaker for any Tower service.
//!
//! While a backend is down, its circuit is *open* and calls are rejected at once.
//! After a pause it is *half-open*: a few probes go through, and if they succeed it
//! is *closed* again.
//!
//! ```
//! use std::{io, time::Duration};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_keel_breaker::{AnyError, CircuitBreaker, CircuitBreakerLayer, Rejected};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let breaker = CircuitBreaker::classic(5, Duration::from_secs(30), 3)?;
//! let service = ServiceBuilder::new()
//!     .layer(CircuitBreakerLayer::new(AnyError).breaker(breaker.clone()))
//!     .service_fn(async |()| Err::<(), _>(io::Error::other("down")));
//!
//! for _ in 0..5 {
//!     assert!(service.clone().oneshot(()).await.unwrap_err().is::<io::Error>());
//! }
//! assert!(service.oneshot(()).await.unwrap_err().is::<Rejected>());
//! # Ok(()) }
//! ```
//!
//! That classic rule is easy to follow, but under heavy traffic a backend that fails
//! only some calls soon fails five in a row, and then every call is rejected. The
//! default rule opens only for a backend that is down: see [`CircuitBreaker`].

pub mod breaker;

mod blame;
mod builder;
mod circuit;
mod circuit_breaker;
mod circuit_handle;
mod circuits;
mod host_key;
mod latency;
mod machine;
mod permit;
mod recovery;
mod settings;
mod state;
mod streak;
mod trip;
mod wakeups;

pub use breaker::layer::CircuitBreakerLayer;
pub use builder::CircuitBreakerBuilder;
pub use circuit_breaker::CircuitBreaker;
pub use circuit_handle::Circuit;

pub use state::{CircuitState, Transition};
#[doc(no_inline)]
pub use tower_keel_core::{AnyError, ConfigError, Rejected, Verdict, classify_fn, on_error};
pub use trip::Window;
