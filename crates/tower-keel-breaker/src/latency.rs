//! How long a backend's recent successes took, kept without a lock.

// Not loom's atomics: any order of these is allowed, and there are too many for it to try.
use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tower_keel_core::internal::time::Instant;

/// Each faster success takes this part off the estimate, so it follows the slower ones.
const DECAY: u64 = 16;
/// After so many milliseconds without a success, plus the estimate itself, none is recent.
const RECENT_FOR: u64 = 600_000;

/// In whole milliseconds. Of two successes at one moment, one may be missed.
#[derive(Debug)]
pub(crate) struct SuccessTime {
    origin: Instant,
    /// Follows the slowest successes.
    peak: AtomicU64,
    /// Rises only as far as two of them agree, so that one straggler does not excuse a hang.
    estimate: AtomicU64,
    /// Since the origin. Zero if there was none.
    last_sample: AtomicU64,
}

impl SuccessTime {
    pub(crate) fn new() -> Self {
        let [peak, estimate, last_sample] = [0; 3].map(AtomicU64::new);
        Self { origin: Instant::now(), peak, estimate, last_sample }
    }

    /// Notes that a call which `started` then has just succeeded.
    #[inline]
    pub(crate) fn note(&self, started: Instant) {
        // Where calls take microseconds, a look at the clock in each millisecond is enough.
        let last_sample = self.last_sample.load(Relaxed);
        if last_sample == 0 || self.peak.load(Relaxed) > 0 || self.date(started) != last_sample {
            self.sample(started);
        }
    }

    /// Whether a caller who gave up after `waited` could not have expected an answer yet.
    pub(crate) fn is_longer_than(&self, waited: Duration) -> bool {
        self.is_recent(self.date(Instant::now())) && millis(waited) < self.estimate.load(Relaxed)
    }

    pub(crate) fn came_within(&self, time: Duration) -> bool {
        let last_sample = self.last_sample.load(Relaxed);
        last_sample > 0 && self.date(Instant::now()).saturating_sub(last_sample) < millis(time)
    }

    fn sample(&self, started: Instant) {
        let now = Instant::now();
        let (took, now) = (millis(now - started), self.date(now));
        let (peak, estimate) = if self.is_recent(now) {
            (self.peak.load(Relaxed), self.estimate.load(Relaxed))
        } else {
            (took, took)
        };
        let decayed = |time: u64| time - time.div_ceil(DECAY);
        self.peak.store(took.max(decayed(peak)), Relaxed);
        self.estimate.store(took.min(peak).max(decayed(estimate)), Relaxed);
        self.last_sample.store(now.max(1), Relaxed);
    }

    fn is_recent(&self, now: u64) -> bool {
        let (estimate, last_sample) = (self.estimate.load(Relaxed), self.last_sample.load(Relaxed));
        last_sample > 0 && now.saturating_sub(last_sample) <= RECENT_FOR + estimate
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
