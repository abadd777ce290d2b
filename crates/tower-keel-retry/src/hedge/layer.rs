use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tower_keel_core::{
    protocol::{CallLimits, Classify, Repeatable, Replay},
    scope,
    telemetry::{Naming, Source},
};
use tower_layer::Layer;
use tower_service::Service;

use super::{ResponseFuture, future::Spare};

/// Sends a second copy of a request that is slow to be answered. The first good answer wins.
///
/// Only an idempotent request is copied, and only once its body has been sent. A copy is
/// paid from the retry budget, and without one nothing limits them. The loser is dropped,
/// which no breaker counts. Stack it beneath the retry and above the breaker, with a
/// delay near the 95th percentile of the latency.
///
/// ```
/// use std::{convert::Infallible, sync::atomic::{AtomicU64, Ordering}, time::Duration};
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_keel_retry::{AnyError, HedgeLayer};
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
    protocol: P,
    delay: Duration,
    source: Arc<Source>,
}

impl<P> HedgeLayer<P> {
    /// Sends the copy when the first attempt has been out for `delay`.
    pub fn new(protocol: P, delay: Duration) -> Self {
        Self { protocol, delay, source: Arc::new(Naming::default().source()) }
    }

    /// Names the layer in logs and metrics. `default` by default.
    pub fn name(mut self, name: &str) -> Self {
        let mut naming = Naming::default();
        naming.set_name(name);
        self.source = Arc::new(naming.source());
        self
    }
}

impl<S, P: Clone> Layer<S> for HedgeLayer<P> {
    type Service = Hedge<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Hedge { inner, layer: self.clone() }
    }
}

/// The service that a [`HedgeLayer`] makes.
#[derive(Clone, Debug)]
pub struct Hedge<S, P> {
    inner: S,
    layer: HedgeLayer<P>,
}

impl<S, P> Hedge<S, P> {
    tower_keel_core::inner_accessors!(S);
}

impl<S, P, Req> Service<Req> for Hedge<S, P>
where
    S: Service<Req> + Clone,
    P: Replay<Req, S::Response> + Classify<S::Response, S::Error> + Clone,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, P, Req, P::Saved, S::Future, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let HedgeLayer { protocol, delay, source } = &self.layer;
        let mut limits = CallLimits::new(2);
        let saved = protocol.save(&mut request, &mut limits).filter(|saved| {
            limits.max_attempts() > 1 && protocol.repeatable(saved) == Repeatable::Idempotent
        });
        if let Some(time_left) = scope::time_left(None) {
            protocol.pass_on_deadline(&mut request, time_left);
        }
        let first = self.inner.call(request);
        let spare = saved.as_ref().map(|_| Spare {
            service: self.inner.clone(),
            delay: *delay,
            timer: None,
            source: Arc::clone(source),
        });
        ResponseFuture::new(first, spare, saved, protocol.clone())
    }
}
