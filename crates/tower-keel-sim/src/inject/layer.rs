use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tower_keel_core::{BoxError, ConfigError, random::Random};
use tower_layer::Layer;
use tower_service::Service;

use super::ResponseFuture;
use crate::{Fault, Step, fault::check_share};

/// Makes a share of the attempts fail, hang or take longer. The same seed gives the same faults.
///
/// An attempt that fails or hangs does not reach the inner service. The error is a
/// `BoxError`: by default an `io::Error` of a reset connection, around a [`Fault`].
///
/// ```
/// use std::time::Duration;
/// use tower_keel_sim::FaultLayer;
///
/// let faults = FaultLayer::new(7).errors(0.2)?.hangs(0.01)?.latency(0.1, Duration::from_secs(2))?;
/// # Ok::<(), tower_keel_core::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FaultLayer {
    random: Arc<Random>,
    errors: f64,
    error: fn() -> BoxError,
    hangs: f64,
    slow: f64,
    delay: Duration,
}

impl FaultLayer {
    /// A layer with no faults yet. Its clones and services draw from one stream.
    pub fn new(seed: u64) -> Self {
        let (random, error) =
            (Arc::new(Random::new(Some(seed))), || Fault::as_io(io::ErrorKind::ConnectionReset));
        Self { random, errors: 0.0, error, hangs: 0.0, slow: 0.0, delay: Duration::ZERO }
    }

    /// Fails this `share` of the attempts.
    ///
    /// # Errors
    ///
    /// If it is not from 0 to 1, also together with the hangs.
    pub fn errors(mut self, share: f64) -> Result<Self, ConfigError> {
        check_share("errors", share).and(check_share("errors + hangs", share + self.hangs))?;
        self.errors = share;
        Ok(self)
    }

    /// Fails with what `error` makes.
    pub fn error(mut self, error: fn() -> BoxError) -> Self {
        self.error = error;
        self
    }

    /// Never answers this `share` of the attempts.
    ///
    /// # Errors
    ///
    /// If it is not from 0 to 1, also together with the errors.
    pub fn hangs(mut self, share: f64) -> Result<Self, ConfigError> {
        check_share("hangs", share).and(check_share("errors + hangs", share + self.errors))?;
        self.hangs = share;
        Ok(self)
    }

    /// Holds the outcome of this `share` of the attempts back by `delay`.
    ///
    /// # Errors
    ///
    /// If it is not from 0 to 1.
    pub fn latency(mut self, share: f64, delay: Duration) -> Result<Self, ConfigError> {
        check_share("latency", share)?;
        (self.slow, self.delay) = (share, delay);
        Ok(self)
    }
}

impl<S> Layer<S> for FaultLayer {
    type Service = Faulty<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Faulty { inner, layer: self.clone() }
    }
}

/// The service that a [`FaultLayer`] makes.
#[derive(Clone, Debug)]
pub struct Faulty<S> {
    inner: S,
    layer: FaultLayer,
}

impl<S> Faulty<S> {
    tower_keel_core::inner_accessors!(S);
}

impl<S: Service<Req, Error: Into<BoxError>> + Clone, Req> Service<Req> for Faulty<S> {
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future, S::Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let FaultLayer { random, errors, error, hangs, slow, delay } = &self.layer;
        let delay = if random.share() < *slow { *delay } else { Duration::ZERO };
        let fault = match random.share() {
            fate if fate < *errors => Step::err(error()),
            fate if fate < errors + hangs => Step::hang(),
            _ => return ResponseFuture::passed(self.inner.call(request), delay),
        };
        // Dropping the ready instance gives back the capacity that it reserved.
        self.inner = self.inner.clone();
        ResponseFuture::playing(fault.after(delay))
    }
}
