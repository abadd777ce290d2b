use std::{fmt, io, sync::Arc, time::Duration};

use tower_keel_core::{BoxError, ConfigError, internal::random::Random};

use crate::{Fault, share::check_share};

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
/// # Ok::<(), tower_keel_sim::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct FaultLayer {
    pub(super) random: Arc<Random>,
    pub(super) errors: f64,
    pub(super) error: Arc<dyn Fn() -> BoxError + Send + Sync>,
    pub(super) hangs: f64,
    pub(super) slow: f64,
    pub(super) delay: Duration,
}

impl FaultLayer {
    /// A layer with no faults yet. Its clones and services draw from one stream.
    pub fn new(seed: u64) -> Self {
        let (random, error) = (
            Arc::new(Random::new(Some(seed))),
            Arc::new(|| Fault::as_io(io::ErrorKind::ConnectionReset)),
        );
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
    pub fn fail_with(mut self, error: impl Fn() -> BoxError + Send + Sync + 'static) -> Self {
        self.error = Arc::new(error);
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

impl fmt::Debug for FaultLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultLayer").finish_non_exhaustive()
    }
}
