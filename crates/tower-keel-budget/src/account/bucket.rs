//! A token bucket's level, in thousandths of a token.

use tower_keel_core::{
    Retryable, Verdict, VerdictKind,
    internal::sync::{AtomicU64, Ordering::Relaxed},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct BucketTerms {
    pub(crate) capacity: u64,
    pub(crate) retry_cost: u64,
    pub(crate) failure_cost: u64,
    pub(crate) success_refill: u64,
    pub(crate) threshold: u64,
}

#[derive(Debug)]
pub(crate) struct BucketAccount {
    terms: BucketTerms,
    level: AtomicU64,
}

impl BucketAccount {
    pub(crate) fn new(terms: BucketTerms) -> Self {
        Self { terms, level: AtomicU64::new(terms.capacity) }
    }

    pub(crate) fn record(&self, verdict: &Verdict) {
        if verdict.retryable() != Retryable::Never && verdict.kind() != VerdictKind::Refused {
            self.update(|level| Some(level.saturating_sub(self.terms.failure_cost)));
        } else if verdict.kind() == VerdictKind::Success {
            self.add(self.terms.success_refill);
        }
    }

    /// Returns the cost.
    pub(crate) fn withdraw(&self) -> Option<u64> {
        let BucketTerms { retry_cost, threshold, .. } = self.terms;
        self.update(|level| level.checked_sub(retry_cost).filter(|_| level > threshold))
            .then_some(retry_cost)
    }

    /// The success has been recorded already, so its refill counts toward the cost.
    pub(crate) fn redeem(&self, cost: u64) {
        self.add(cost.saturating_sub(self.terms.success_refill));
    }

    pub(crate) fn add(&self, parts: u64) {
        let capacity = self.terms.capacity;
        // A full bucket is only read, so a healthy service does not contend on it.
        self.update(|level| (level < capacity).then(|| capacity.min(level + parts)));
    }

    /// The retries that a run of failures would get.
    pub(crate) fn balance(&self) -> u64 {
        let BucketTerms { retry_cost, failure_cost, threshold, .. } = self.terms;
        let least = retry_cost.max(threshold + 1) + failure_cost;
        let spare = self.level.load(Relaxed).checked_sub(least);
        spare.map_or(0, |spare| spare / (retry_cost + failure_cost) + 1)
    }

    pub(crate) fn reset(&self) {
        self.add(self.terms.capacity);
    }

    /// Lacks as much as `old` does.
    pub(crate) fn take_over(&self, old: &Self) {
        let lacking = old.terms.capacity - old.level.load(Relaxed);
        self.update(|_| Some(self.terms.capacity.saturating_sub(lacking)));
    }

    pub(crate) fn is_full(&self) -> bool {
        self.level.load(Relaxed) == self.terms.capacity
    }

    fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> bool {
        self.level.fetch_update(Relaxed, Relaxed, change).is_ok()
    }
}
