//! The settings that both kinds of budget have.

mod bucket;
mod ratio;

use tower_keel_core::{
    ConfigError,
    internal::{keyed::DEFAULT_MAX_KEYS, telemetry::Naming},
};
use tower_keel_fleet::internal::Sharing;

pub use self::{bucket::TokenBucket, ratio::Ratio};
use crate::{
    RetryBudget,
    account::{Settings, Terms},
};

/// The settings of a [`RetryBudget`] of the kind `K`: a [`ratio`](RetryBudget::ratio) or a
/// [`token_bucket`](RetryBudget::token_bucket). They are checked together, by `build`.
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryBudgetBuilder<K> {
    kind: K,
    naming: Naming,
    sharing: Option<Sharing>,
    max_keys: usize,
}

impl<K> RetryBudgetBuilder<K> {
    fn new(kind: K) -> Self {
        Self { kind, naming: Naming::default(), sharing: None, max_keys: DEFAULT_MAX_KEYS }
    }

    /// The most keys to keep a balance for. At least 1; 10,000 by default.
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.max_keys = keys;
        self
    }

    /// Names the budget in metrics. `default` by default.
    pub fn name(mut self, name: &str) -> Self {
        self.naming.set_name(name);
        self
    }

    /// Shows keys in metrics, as a label with up to `limit` values and `other`. Off by
    /// default. Do not use it on keys that hold a credential.
    pub fn label_keys(mut self, limit: usize) -> Self {
        self.naming.set_max_labels(limit);
        self
    }

    fn build_on(self, terms: Terms) -> Result<RetryBudget, ConfigError> {
        ConfigError::if_none("max_keys", self.max_keys as u64)?;
        Ok(self.assemble(terms))
    }

    /// Makes the budget from settings that are known to be valid.
    fn assemble(self, terms: Terms) -> RetryBudget {
        RetryBudget::new(
            Settings { terms, naming: self.naming, sharing: self.sharing },
            self.max_keys,
        )
    }
}
