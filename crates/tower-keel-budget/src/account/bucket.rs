//! A token bucket's level, in thousandths of a token.

use std::sync::Arc;

use tower_keel_core::{
    Retryable, Verdict, VerdictKind,
    internal::sync::{ArcSwap, AtomicU64, Ordering::Relaxed},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BucketTerms {
    pub(crate) capacity: u64,
    pub(crate) retry_cost: u64,
    pub(crate) failure_cost: u64,
    pub(crate) success_refill: u64,
    pub(crate) threshold: u64,
}

#[derive(Debug)]
pub(crate) struct BucketAccount {
    terms: ArcSwap<BucketTerms>,
    level: AtomicU64,
}

impl BucketAccount {
    pub(crate) fn new(terms: BucketTerms) -> Self {
        Self { terms: ArcSwap::from_pointee(terms), level: AtomicU64::new(terms.capacity) }
    }

    pub(crate) fn record(&self, verdict: &Verdict) {
        if verdict.retryable() != Retryable::Never && verdict.kind() != VerdictKind::Refused {
            self.update(|level| Some(level.saturating_sub(self.terms.load().failure_cost)));
        } else if verdict.kind() == VerdictKind::Success {
            self.add(self.terms.load().success_refill);
        }
    }

    /// Returns the cost.
    pub(crate) fn withdraw(&self) -> Option<u64> {
        let BucketTerms { retry_cost, threshold, .. } = **self.terms.load();
        self.update(|level| level.checked_sub(retry_cost).filter(|_| level > threshold))
            .then_some(retry_cost)
    }

    /// The success has been recorded already, so its refill counts toward the cost.
    pub(crate) fn redeem(&self, cost: u64) {
        self.add(cost.saturating_sub(self.terms.load().success_refill));
    }

    pub(crate) fn add(&self, parts: u64) {
        let capacity = self.terms.load().capacity;
        // A full bucket is only read, so a healthy service does not contend on it.
        self.update(|level| (level < capacity).then(|| capacity.min(level + parts)));
    }

    /// The retries that a run of failures would get.
    pub(crate) fn balance(&self) -> u64 {
        let BucketTerms { retry_cost, failure_cost, threshold, .. } = **self.terms.load();
        let least = retry_cost.max(threshold + 1) + failure_cost;
        let spare = self.level.load(Relaxed).checked_sub(least);
        spare.map_or(0, |spare| spare / (retry_cost + failure_cost) + 1)
    }

    pub(crate) fn reset(&self) {
        self.add(self.terms.load().capacity);
    }

    /// The bucket lacks as much as it did.
    pub(crate) fn set_terms(&self, terms: BucketTerms) {
        let old = self.terms.swap(Arc::new(terms));
        self.update(|level| {
            Some(terms.capacity.saturating_sub(old.capacity.saturating_sub(level)))
        });
    }

    pub(crate) fn is_full(&self) -> bool {
        self.level.load(Relaxed) == self.terms.load().capacity
    }

    fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> bool {
        self.level.fetch_update(Relaxed, Relaxed, change).is_ok()
    }
}
