//! How long a backend's recent successes took, kept without a lock.

use std::time::Duration;

use tower_keel_core::internal::{
    sync::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

/// Each faster success takes this part off the estimate, so it follows the slower ones.
const DECAY: u64 = 16;
/// After so many milliseconds without a success, plus the estimate itself, none is recent.
const RECENT_FOR: u64 = 600_000;

/// In whole milliseconds. Of two successes at one moment, one may be missed.
#[derive(Debug)]
pub(crate) struct SuccessTime {
    origin: Instant,
    estimate: AtomicU64,
    /// Since the origin.
    last_sample: AtomicU64,
}

impl SuccessTime {
    pub(crate) fn new() -> Self {
        Self { origin: Instant::now(), estimate: AtomicU64::new(0), last_sample: AtomicU64::new(0) }
    }

    /// Notes that a call which `started` then has just succeeded.
    #[inline]
    pub(crate) fn note(&self, started: Instant) {
        // Where calls take microseconds, a look at the clock in each millisecond is enough.
        let last_sample = self.last_sample.load(Relaxed);
        if last_sample == 0 || self.estimate.load(Relaxed) > 0 || self.date(started) != last_sample
        {
            self.sample(started);
        }
    }

    /// Whether a caller who gave up after `waited` could not have expected an answer yet.
    pub(crate) fn is_longer_than(&self, waited: Duration) -> bool {
        millis(waited) < self.estimate_at(self.date(Instant::now()))
    }

    fn sample(&self, started: Instant) {
        let now = Instant::now();
        let (took, now) = (millis(now - started), self.date(now));
        let estimate = self.estimate_at(now);
        self.estimate.store(took.max(estimate - estimate.div_ceil(DECAY)), Relaxed);
        self.last_sample.store(now, Relaxed);
    }

    fn estimate_at(&self, now: u64) -> u64 {
        let (estimate, last_sample) = (self.estimate.load(Relaxed), self.last_sample.load(Relaxed));
        if now.saturating_sub(last_sample) <= RECENT_FOR + estimate { estimate } else { 0 }
    }

    #[inline]
    fn date(&self, instant: Instant) -> u64 {
        millis(instant.saturating_duration_since(self.origin))
    }
}

#[inline]
fn millis(time: Duration) -> u64 {
    time.as_secs().saturating_mul(1000).saturating_add(time.subsec_millis().into())
}
