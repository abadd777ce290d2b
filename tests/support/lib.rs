//! What the test suites share.

pub mod h2;
pub mod log;
pub mod server;
pub mod stacks;

mod rig;

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

pub use rig::Rig;
use tower::{Service, ServiceExt};
use tower_keel::{
    RetryPolicy, RetryPolicyBuilder, StopReason, Verdict, on_error, protocol::OnError,
};
use tower_keel_sim::Step;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Moves the clock on in a test with real sockets, where it can't stay paused: it would
/// jump whenever the test waits for one.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// An error that says how it is to be judged.
#[derive(Clone, Copy, Debug)]
pub struct Failure(pub Verdict);

impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cause().fmt(f)
    }
}

impl std::error::Error for Failure {}

pub type Play = Step<(), Failure>;

pub const OK: Play = Step::ok(());
pub const FAIL: Play = fail(Verdict::transient());
pub const HANG: Play = Step::hang();

pub const fn fail(verdict: Verdict) -> Play {
    Step::err(Failure(verdict))
}

pub type AsTold = OnError<Failure, fn(&Failure) -> Verdict>;

/// The protocol that takes a [`Failure`] at its word.
pub fn as_told() -> AsTold {
    on_error(|failure| failure.0)
}

pub type Puppet = tower::util::ServiceFn<fn(Play) -> tower_keel_sim::StepFuture<(), Failure>>;

/// A backend that plays the step that it is sent.
pub fn puppet() -> Puppet {
    tower::service_fn(Play::into_future)
}

/// One call through a clone of `service`.
pub async fn send<S: Service<Req> + Clone, Req>(
    service: &S,
    request: Req,
) -> Result<S::Response, S::Error> {
    service.clone().oneshot(request).await
}

/// Sends two calls that the backend is to refuse alike, which confirms what it says.
pub async fn confirm<S: Service<Req> + Clone, Req: Clone>(service: &S, request: Req) {
    for _ in 0..2 {
        _ = send(service, request.clone()).await;
    }
}

/// A policy that waits 1 ms, for tests that are not about delays.
pub fn quick() -> RetryPolicyBuilder {
    RetryPolicy::builder().fixed_delay(ms(1))
}

/// A list that hooks and servers can add to.
#[derive(Debug)]
pub struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Notes<T> {
    /// Returns how many notes there are now.
    pub fn add(&self, note: T) -> usize {
        let mut notes = self.0.lock().unwrap();
        notes.push(note);
        notes.len()
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// The policy, and why each of its calls stopped.
pub fn with_reasons(policy: RetryPolicyBuilder) -> (RetryPolicy, Notes<StopReason>) {
    let reasons = Notes::default();
    let notes = reasons.clone();
    let policy = policy.on_finish(move |report| _ = notes.add(report.summary().reason()));
    (policy.build().unwrap(), reasons)
}

/// Compiles and runs the snippets of the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/layers.md")]
    struct Layers;
    #[doc = include_str!("../../docs/http.md")]
    struct Http;
    #[doc = include_str!("../../docs/rate-limits.md")]
    struct RateLimits;
    #[doc = include_str!("../../docs/overload.md")]
    struct Overload;
    #[doc = include_str!("../../docs/failover.md")]
    struct Failover;
    #[doc = include_str!("../../docs/fleets.md")]
    struct Fleets;
    #[doc = include_str!("../../docs/streams.md")]
    struct Streams;
    #[doc = include_str!("../../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../../docs/grpc.md")]
    struct Grpc;
    #[doc = include_str!("../../docs/configuration.md")]
    struct Configuration;
    #[doc = include_str!("../../docs/choosing.md")]
    struct Choosing;
    #[doc = include_str!("../../docs/telemetry.md")]
    struct Telemetry;
    #[doc = include_str!("../../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../../docs/migrating.md")]
    struct Migrating;
}

/// The snippets of the last release's manual, which `tests/release/compatibility.rs` collects.
#[cfg(all(doctest, keel_released))]
#[doc = include_str!(env!("RELEASED_MANUAL"))]
struct ReleasedManual;
