use std::{fmt::Display, sync::Arc};

use tower_keel_core::{
    handle::{Account, Budget},
    key::{Key, KeyKind},
    keyed::Keyed,
    telemetry::Naming,
};

use crate::{
    RetryBudgetBuilder,
    bucket::TokenBucket,
    ledger::{Ledger, Terms},
    ratio::{DEFAULT_RATIO, Ratio},
};

/// A limit on retries, shared by its clones.
///
/// | Kind | Funded by | Suits |
/// |---|---|---|
/// | [`ratio`](Self::ratio) | first attempts in a rolling window | most clients; the default |
/// | [`token_bucket`](Self::token_bucket) | successes | matching gRPC's or an AWS SDK's behaviour |
#[derive(Clone, Debug)]
pub struct RetryBudget {
    own: Arc<Ledger>,
    family: Arc<Family>,
}

#[derive(Debug)]
struct Family {
    terms: Terms,
    naming: Naming,
    by_key: Keyed<Ledger>,
}

impl RetryBudget {
    /// Allows `ratio` retries for each first attempt in a rolling window, plus a
    /// reserve. From 0 to 1,000; `0.1` is 10%.
    ///
    /// A throttled attempt that waits as long as the server asked costs this budget
    /// nothing, since the server has paced it.
    pub fn ratio(ratio: f64) -> RetryBudgetBuilder<Ratio> {
        RetryBudgetBuilder::new(Ratio::new(ratio))
    }

    /// A bucket of `capacity` tokens that starts full, pays for retries and is
    /// refilled by successes. From 0.001 to 10⁹. Amounts count to three decimals.
    pub fn token_bucket(capacity: f64) -> RetryBudgetBuilder<TokenBucket> {
        RetryBudgetBuilder::new(TokenBucket::new(capacity))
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

    /// A retry quota like the AWS SDKs': 500 tokens, 5 for a retry, 1 back for a success.
    pub fn aws_quota() -> RetryBudgetBuilder<TokenBucket> {
        Self::token_bucket(500.0).retry_cost(5.0).success_refill(1.0)
    }

    /// How many retries the budget would allow right now; `u64::MAX` while it is not enforced.
    ///
    /// Under `per_key` or `per_host`, ask [`for_key`](Self::for_key)'s budget.
    pub fn balance(&self) -> u64 {
        self.own.balance()
    }

    /// The budget of one key. Under `per_host` a key looks like `https://example.com`.
    pub fn for_key(&self, key: impl Display) -> Self {
        Self {
            own: self.ledger(Some(Key::of(key).as_str()), KeyKind::Custom),
            family: Arc::clone(&self.family),
        }
    }

    pub(crate) fn new(terms: Terms, naming: Naming, max_keys: usize) -> Self {
        let own = Arc::new(Ledger::new(terms, naming.source()));
        let family = Family { terms, naming, by_key: Keyed::new(max_keys) };
        Self { own, family: Arc::new(family) }
    }

    #[inline]
    pub(crate) fn ledger(&self, key: Option<&str>, kind: KeyKind) -> Arc<Ledger> {
        match key {
            Some(key) => self.family.by_key.get_or_create(key, || {
                Ledger::new(self.family.terms, self.family.naming.keyed_source(key, kind))
            }),
            None => Arc::clone(&self.own),
        }
    }
}

/// Retries of 10% of the calls in the last 10 s, plus 10.
impl Default for RetryBudget {
    fn default() -> Self {
        let builder = Self::ratio(DEFAULT_RATIO);
        let terms = Terms::Ratio(builder.kind);
        builder.assemble(terms)
    }
}

#[doc(hidden)]
impl Budget for RetryBudget {
    fn account(self) -> Arc<dyn Account> {
        self.own
    }
}
