//! A token bucket that successes fund.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tower_keel_core::{
    ConfigError, Retryable, Verdict, VerdictKind, keyed::DEFAULT_MAX_KEYS, telemetry::Naming,
};

use crate::{RetryBudget, ledger::Terms};

/// Tokens are counted in thousandths, as gRPC does, so the sums are exact.
const PARTS: f64 = 1000.0;
const MAX_TOKENS: f64 = 1e9;

/// The settings of a [`RetryBudget::token_bucket`]. Amounts count to three decimals.
#[derive(Clone, Debug)]
#[must_use]
pub struct TokenBucketBuilder {
    capacity: f64,
    retry_cost: f64,
    failure_cost: f64,
    success_refill: f64,
    threshold: f64,
    naming: Naming,
    max_keys: usize,
}

impl TokenBucketBuilder {
    pub(crate) fn new(capacity: f64) -> Self {
        Self {
            capacity,
            retry_cost: 1.0,
            failure_cost: 0.0,
            success_refill: 0.1,
            threshold: 0.0,
            naming: Naming::default(),
            max_keys: DEFAULT_MAX_KEYS,
        }
    }

    /// What a retry takes. One that succeeds gets it back. 1 by default.
    pub fn retry_cost(mut self, tokens: f64) -> Self {
        self.retry_cost = tokens;
        self
    }

    /// What each retryable failure takes, retried or not. 0 by default.
    pub fn failure_cost(mut self, tokens: f64) -> Self {
        self.failure_cost = tokens;
        self
    }

    /// What a success adds. At least 0.001; 0.1 by default.
    pub fn success_refill(mut self, tokens: f64) -> Self {
        self.success_refill = tokens;
        self
    }

    /// Allows no retry while the bucket holds this much or less. 0 by default.
    pub fn threshold(mut self, tokens: f64) -> Self {
        self.threshold = tokens;
        self
    }

    /// The most keys to keep a balance for. At least 1; 10,000 by default.
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.max_keys = keys;
        self
    }

    /// Names the budget in logs and metrics. `default` by default.
    pub fn name(mut self, name: &str) -> Self {
        self.naming.set_name(name);
        self
    }

    /// Shows keys in metrics, as a label with up to `limit` values and `other`, and in the
    /// log. Off by default. Do not use it on keys that hold a credential.
    pub fn label_keys(mut self, limit: usize) -> Self {
        self.naming.set_max_labels(limit);
        self
    }

    /// Checks the settings and makes the budget.
    ///
    /// # Errors
    ///
    /// If an amount is out of range, or neither retries nor failures cost anything.
    pub fn build(self) -> Result<RetryBudget, ConfigError> {
        let least = 1.0 / PARTS;
        let terms = BucketTerms {
            capacity: parts("capacity", self.capacity, least, MAX_TOKENS)?,
            retry_cost: parts("retry_cost", self.retry_cost, 0.0, self.capacity)?,
            failure_cost: parts("failure_cost", self.failure_cost, 0.0, MAX_TOKENS)?,
            success_refill: parts("success_refill", self.success_refill, least, MAX_TOKENS)?,
            threshold: parts("threshold", self.threshold, 0.0, self.capacity)?,
        };
        let allows = terms.threshold < terms.capacity;
        ConfigError::unless(allows, "threshold", self.threshold, "below the capacity")?;
        let limits = terms.retry_cost > 0 || terms.failure_cost > 0;
        let allowed = "at least 0.001 when `failure_cost` is 0";
        ConfigError::unless(limits, "retry_cost", self.retry_cost, allowed)?;
        RetryBudget::checked(Terms::Bucket(terms), self.naming, self.max_keys)
    }
}

fn parts(setting: &'static str, tokens: f64, least: f64, most: f64) -> Result<u64, ConfigError> {
    let allowed = format_args!("from {least} to {most}");
    ConfigError::unless((least..=most).contains(&tokens), setting, tokens, allowed)?;
    // Further decimals are cut off, but 1.001 × 1000 must not become 1000.
    Ok((tokens * PARTS * (1.0 + 4.0 * f64::EPSILON)) as u64)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BucketTerms {
    capacity: u64,
    retry_cost: u64,
    failure_cost: u64,
    success_refill: u64,
    threshold: u64,
}

#[derive(Debug)]
pub(crate) struct Bucket {
    terms: BucketTerms,
    level: AtomicU64,
}

impl Bucket {
    pub(crate) fn new(terms: BucketTerms) -> Self {
        Self { terms, level: AtomicU64::new(terms.capacity) }
    }

    pub(crate) fn record(&self, verdict: &Verdict) {
        if verdict.retryable() != Retryable::Never {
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

    pub(crate) fn is_full(&self) -> bool {
        self.level.load(Relaxed) == self.terms.capacity
    }

    fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> bool {
        self.level.fetch_update(Relaxed, Relaxed, change).is_ok()
    }
}
