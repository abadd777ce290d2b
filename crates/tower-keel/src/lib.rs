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
//! # Layers
//!
//! In the order in which they are stacked, outermost first. Most stacks need only the three in bold.
//!
//! | Layer | Does |
//! |---|---|
//! | [`NoRetrySignalLayer`] | on a server, tells callers not to repeat what has been retried already |
//! | [`DeadlineLayer`] | bounds a call, or further down an attempt |
//! | `http::ResumeLayer` | carries on a download that is cut |
//! | **[`RetryBudgetLayer`]** | keeps retries a small share of the traffic |
//! | **[`RetryLayer`]** | retries, with backoff, jitter and the server's hints |
//! | [`Failover`] | chooses among several backends |
//! | [`CooldownLayer`] | holds calls back for a server's hint or its rate limit |
//! | [`ConcurrencyLayer`] | keeps an overloaded service at its capacity, by [`Priority`]; also a bulkhead |
//! | [`HedgeLayer`] | sends a second copy of a call that is slow |
//! | **[`CircuitBreakerLayer`]** | rejects calls while the backend is down |
//! | `http::BufferResponseLayer`, `grpc::AwaitMessageLayer` | read ahead, so that a failure after the head is seen |
//! | `http::EndpointLayer` | gives a failover's member its URL, its credentials and its model |
//!
//! `presets::client()`, `presets::llm()` and `presets::server()` are ready-made stacks, and `config::Config` makes
//! one from a file. A [`BoxClient`] holds any client.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `http` (default), or `hyper` | the `http` module, which knows the errors of hyper 1 and hyper-util's client |
//! | `tracing` (default) | an event for each retry, give-up and transition |
//! | `metrics` | counters, gauges and histograms through `metrics` 0.25 |
//! | `serde` | the `config` module: a whole stack from TOML, JSON or YAML |
//! | `reqwest` | reqwest 0.13's requests, responses and errors, and `http::ReqwestClient` |
//! | `reqwest-middleware` | `KeelMiddleware`, which runs a stack inside reqwest-middleware 0.5's client |
//! | `grpc` | the `grpc` module, for tonic 0.14 |
//! | `axum` | axum 0.8's request body, and a key for each matched route |
//! | `redis` | the `redis` module: one budget and one rate limit for a [`Fleet`] of processes |
//!
#![doc = include_str!("../reference/telemetry.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod box_client;
#[cfg(feature = "serde")]
pub mod config;
#[cfg(any(feature = "http", feature = "serde"))]
mod discover;
#[cfg(any(feature = "http", feature = "serde"))]
pub mod handle;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(feature = "http")]
pub mod presets;
#[cfg(any(feature = "http", feature = "serde"))]
mod settings;
#[cfg(any(feature = "http", feature = "serde"))]
mod stack;

pub use box_client::BoxClient;
#[cfg(any(feature = "http", feature = "serde"))]
pub use discover::Dns;
#[cfg(any(feature = "http", feature = "serde"))]
#[doc(no_inline)]
pub use handle::StackHandle;
#[cfg(feature = "reqwest-middleware")]
pub use middleware::KeelMiddleware;
#[cfg(feature = "http")]
pub use stack::ServerStack;
#[cfg(any(feature = "http", feature = "serde"))]
pub use stack::{FailoverClient, Stack, StackService};
pub use tower_keel_breaker::{
    Circuit, CircuitBreaker, CircuitBreakerBuilder, CircuitBreakerLayer, CircuitState, Transition,
    Window, breaker,
};
pub use tower_keel_budget::{RetryBudget, RetryBudgetBuilder, RetryBudgetLayer, budget};
pub use tower_keel_core::{
    AnyError, BoxError, Cause, ConfigError, DeadlineExceeded, Health, Jitter, Priority,
    RejectReason, Rejected, RetryError, Retryable, StopReason, Summary, Verdict, VerdictKind,
    apart, classify_fn, find_error, key, on_error, protocol, timeline,
};
pub use tower_keel_fleet::Fleet;
#[cfg(feature = "grpc")]
#[doc(inline)]
pub use tower_keel_grpc as grpc;
#[cfg(feature = "http")]
#[doc(inline)]
pub use tower_keel_http as http;
pub use tower_keel_limit::{ConcurrencyLayer, CooldownLayer, Rate, concurrency, cooldown};
#[cfg(feature = "redis")]
#[doc(inline)]
pub use tower_keel_redis as redis;
pub use tower_keel_retry::{
    DeadlineLayer, Failover, HedgeLayer, LongHint, Member, NoRetrySignalLayer, Retrier, RetryLayer,
    RetryPolicy, RetryPolicyBuilder, RetryStats, deadline, failover, hedge, no_retry_signal, retry,
};
