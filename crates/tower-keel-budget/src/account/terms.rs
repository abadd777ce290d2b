//! What a ratio budget allows.

use std::time::Duration;

use tower_keel_core::internal::rolling::Tally;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RatioTerms {
    pub(crate) ratio: f64,
    pub(crate) window: Duration,
    pub(crate) reserve: u32,
    pub(crate) min_calls: u32,
    pub(crate) success_earns_retry: bool,
}

impl RatioTerms {
    pub(super) fn balance(&self, Tally { total: calls, marked: retries }: Tally) -> u64 {
        if calls < self.min_calls.into() {
            return u64::MAX;
        }
        self.earned(calls).saturating_add(self.reserve.into()).saturating_sub(retries)
    }

    /// What is left without the reserve.
    pub(super) fn unspent(&self, Tally { total: calls, marked: retries }: Tally) -> u64 {
        self.earned(calls).saturating_sub(retries)
    }

    fn earned(&self, calls: u64) -> u64 {
        // In binary, 100 × 0.29 falls a hair short of 29.
        (calls as f64 * self.ratio * (1.0 + 4.0 * f64::EPSILON)) as u64
    }
}

/// A retry for each call of the last 10 s.
#[cfg(test)]
pub(super) const ONE_FOR_ONE: RatioTerms = RatioTerms {
    ratio: 1.0,
    window: Duration::from_secs(10),
    reserve: 0,
    min_calls: 0,
    success_earns_retry: false,
};
