//! Retries, circuit breaking and retry budgets for any Tower service.
//!
//! Stacking the layers is all the wiring there is:
//!
//! ```
//! use std::{io, sync::atomic::{AtomicU32, Ordering}};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_keel::{AnyError, CircuitBreakerLayer, RetryBudgetLayer, RetryLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let attempts = AtomicU32::new(0);
//! let service = ServiceBuilder::new()
//!     .layer(RetryBudgetLayer::default())
//!     .layer(RetryLayer::new(AnyError))
//!     .layer(CircuitBreakerLayer::new(AnyError))
//!     .service_fn(async |n: u32| match attempts.fetch_add(1, Ordering::Relaxed) {
//!         0 => Err(io::Error::other("a blip")),
//!         _ => Ok(n + 1),
//!     });
//!
//! assert_eq!(service.oneshot(41).await?, 42);
//! # Ok(()) }
//! ```
//!
//! The argument is a [protocol], which tells the layers what an outcome means:
//! [`AnyError`], [`on_error`] or [`classify_fn`] for any service, `http::Http`
//! for HTTP, and `grpc::Grpc` for gRPC. [`Retrier`] does the same for closures.
//!
//! Examples that import from `tower_keel_core`, `tower_keel_retry` and so on work with the same
//! names from this crate. `tower_keel_http` is `tower_keel::http`, and likewise for `grpc`.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `http` (default) | the `http` module |
//! | `tracing` (default) | an event for each retry, give-up and transition |
//! | `metrics` | counters, gauges and histograms through `metrics` 0.25 |
//! | `serde` | the `config` module: a whole stack from TOML, JSON or YAML |
//! | `hyper` | the errors of hyper 1 and hyper-util's client |
//! | `reqwest` | reqwest 0.13's requests, responses and errors |
//! | `reqwest-middleware` | `KeelMiddleware`, which runs a stack inside reqwest-middleware 0.5's client |
//! | `grpc` | the `grpc` module, for tonic 0.14 |
//! | `axum` | axum 0.8's request body, and a key for each matched route |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "serde")]
pub mod config;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(feature = "http")]
pub mod presets;

#[cfg(feature = "reqwest-middleware")]
pub use middleware::KeelMiddleware;
pub use tower_keel_breaker::{
    Circuit, CircuitBreaker, CircuitBreakerBuilder, CircuitBreakerLayer, CircuitState,
    CooldownLayer, Rate, Transition, Window, breaker, cooldown,
};
pub use tower_keel_budget::{RetryBudget, RetryBudgetBuilder, RetryBudgetLayer, budget};
pub use tower_keel_core::{
    AnyError, BoxError, Cause, ConfigError, DeadlineExceeded, Health, Jitter, RejectReason,
    Rejected, RetryError, Retryable, StopReason, Summary, Verdict, VerdictKind, apart, classify_fn,
    key, on_error, protocol,
};
#[cfg(feature = "grpc")]
#[doc(inline)]
pub use tower_keel_grpc as grpc;
#[cfg(feature = "http")]
#[doc(inline)]
pub use tower_keel_http as http;
pub use tower_keel_retry::{
    DeadlineLayer, HedgeLayer, LongHint, NoRetrySignalLayer, Retrier, RetryLayer, RetryPolicy,
    RetryPolicyBuilder, RetryStats, deadline, hedge, no_retry_signal, retry,
};
