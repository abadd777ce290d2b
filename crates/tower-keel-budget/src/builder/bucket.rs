//! A token bucket that successes fund.

use tower_keel_core::ConfigError;

use super::RetryBudgetBuilder;
use crate::{
    RetryBudget,
    account::{BucketTerms, Terms},
};

/// Tokens are counted in thousandths, as gRPC does, so the sums are exact.
const PARTS: f64 = 1000.0;
const MAX_TOKENS: f64 = 1e9;

/// The kind of a [`RetryBudget::token_bucket`]'s builder.
#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    capacity: f64,
    retry_cost: f64,
    failure_cost: f64,
    success_refill: f64,
    threshold: f64,
}

impl RetryBudget {
    /// A bucket of `capacity` tokens that starts full, pays for retries and is
    /// refilled by successes. From 0.001 to 10⁹. Amounts count to three decimals.
    pub fn token_bucket(capacity: f64) -> RetryBudgetBuilder<TokenBucket> {
        RetryBudgetBuilder::new(TokenBucket {
            capacity,
            retry_cost: 1.0,
            failure_cost: 0.0,
            success_refill: 0.1,
            threshold: 0.0,
        })
    }

    /// gRPC's retry throttling: a retryable failure takes a token, a success adds
    /// `token_ratio`, and retries stop while half of `max_tokens` or less is left.
    pub fn grpc_throttling(max_tokens: f64, token_ratio: f64) -> RetryBudgetBuilder<TokenBucket> {
        Self::token_bucket(max_tokens)
            .retry_cost(0.0)
            .failure_cost(1.0)
            .success_refill(token_ratio)
            .threshold(max_tokens / 2.0)
    }

    /// The base rule of the AWS SDKs' retry quota: 500 tokens, 5 for a retry, which gets them back
    /// if it succeeds, and 1 for a success at the first attempt.
    ///
    /// Every retry costs the same here. The SDKs charge more for some: smithy-rs takes 10 after a
    /// timeout or a 5xx, and 14 in its newer retry mode. Set
    /// [`retry_cost`](RetryBudgetBuilder::retry_cost) to allow as few retries in an outage.
    pub fn aws_quota() -> RetryBudgetBuilder<TokenBucket> {
        Self::token_bucket(500.0).retry_cost(5.0).success_refill(1.0)
    }
}

impl RetryBudgetBuilder<TokenBucket> {
    /// What a retry takes. One that succeeds gets it back. 1 by default.
    pub fn retry_cost(mut self, tokens: f64) -> Self {
        self.kind.retry_cost = tokens;
        self
    }

    /// What each retryable failure takes, retried or not. 0 by default.
    pub fn failure_cost(mut self, tokens: f64) -> Self {
        self.kind.failure_cost = tokens;
        self
    }

    /// What a success adds. At least 0.001; 0.1 by default.
    pub fn success_refill(mut self, tokens: f64) -> Self {
        self.kind.success_refill = tokens;
        self
    }

    /// Allows no retry while the bucket holds this much or less. 0 by default.
    pub fn threshold(mut self, tokens: f64) -> Self {
        self.kind.threshold = tokens;
        self
    }

    /// Checks the settings and makes the budget.
    ///
    /// # Errors
    ///
    /// If an amount is out of range, or neither retries nor failures cost anything.
    pub fn build(self) -> Result<RetryBudget, ConfigError> {
        let TokenBucket { capacity, retry_cost, failure_cost, success_refill, threshold } =
            self.kind;
        let least = 1.0 / PARTS;
        let terms = BucketTerms {
            capacity: parts("capacity", capacity, least, MAX_TOKENS)?,
            retry_cost: parts("retry_cost", retry_cost, 0.0, capacity)?,
            failure_cost: parts("failure_cost", failure_cost, 0.0, MAX_TOKENS)?,
            success_refill: parts("success_refill", success_refill, least, MAX_TOKENS)?,
            threshold: parts("threshold", threshold, 0.0, capacity)?,
        };
        let allows = terms.threshold < terms.capacity;
        ConfigError::unless(allows, "threshold", threshold, "below the capacity")?;
        let limits = terms.retry_cost > 0 || terms.failure_cost > 0;
        let allowed = "at least 0.001 when `failure_cost` is 0";
        ConfigError::unless(limits, "retry_cost", retry_cost, allowed)?;
        self.build_on(Terms::Bucket(terms))
    }
}

fn parts(setting: &'static str, tokens: f64, least: f64, most: f64) -> Result<u64, ConfigError> {
    let allowed = format_args!("from {least} to {most}");
    ConfigError::unless((least..=most).contains(&tokens), setting, tokens, allowed)?;
    // Further decimals are cut off, but 1.001 × 1000 must not become 1000.
    Ok((tokens * PARTS * (1.0 + 4.0 * f64::EPSILON)) as u64)
}
