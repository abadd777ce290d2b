use std::{sync::Arc, time::Duration};

use tower_keel_core::{
    ConfigError,
    internal::telemetry::{Naming, Source},
};

/// Each copy is out at the same time as the others.
const MAX_ATTEMPTS: u32 = 10;

/// Sends a second copy of a request that is slow to be answered. The first good answer wins.
///
/// In HTTP only a safe method such as GET is copied, or a request that is declared idempotent, and in gRPC
/// only a method that is. That happens once the request's body has been sent. A copy is
/// paid from the retry budget, and without one nothing limits them. The loser is dropped,
/// which no breaker counts. Stack it beneath the retry and above the breaker, with a
/// delay near the 95th percentile of the latency.
///
/// ```
/// use std::{convert::Infallible, sync::atomic::{AtomicU64, Ordering}, time::Duration};
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_keel::{AnyError, HedgeLayer};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let latency = AtomicU64::new(2000);
/// let service = ServiceBuilder::new()
///     .layer(HedgeLayer::new(AnyError, Duration::from_millis(50)))
///     .service_fn(async |()| {
///         let millis = latency.swap(5, Ordering::Relaxed);
///         tokio::time::sleep(Duration::from_millis(millis)).await;
///         Ok::<_, Infallible>(millis)
///     });
///
/// assert_eq!(service.oneshot(()).await, Ok(5));
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct HedgeLayer<P> {
    pub(super) protocol: P,
    pub(super) delay: Duration,
    pub(super) max_attempts: u32,
    pub(super) source: Arc<Source>,
}

impl<P> HedgeLayer<P> {
    /// Sends the copy when the first attempt has been out for `delay`, and its body has been sent.
    pub fn new(protocol: P, delay: Duration) -> Self {
        Self { protocol, delay, max_attempts: 2, source: Arc::new(Naming::default().source(None)) }
    }

    /// The most attempts of one call, counting the first. 2 by default. One more copy goes after each
    /// delay, for as long as an attempt is out and none has asked for a wait.
    ///
    /// # Errors
    ///
    /// Unless it is from 2 to 10.
    pub fn max_attempts(self, attempts: u32) -> Result<Self, ConfigError> {
        let allowed = format_args!("from 2 to {MAX_ATTEMPTS}");
        ConfigError::unless(
            (2..=MAX_ATTEMPTS).contains(&attempts),
            "max_attempts",
            attempts,
            allowed,
        )?;
        Ok(Self { max_attempts: attempts, ..self })
    }

    /// A layer with these settings, for another `protocol`.
    pub fn with_protocol<Q>(&self, protocol: Q) -> HedgeLayer<Q> {
        HedgeLayer {
            protocol,
            delay: self.delay,
            max_attempts: self.max_attempts,
            source: Arc::clone(&self.source),
        }
    }

    /// Names the layer in logs and metrics. `default` by default.
    pub fn name(mut self, name: &str) -> Self {
        self.source = Arc::new(Naming::new(name).source(None));
        self
    }
}
