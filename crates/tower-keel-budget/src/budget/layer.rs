use std::fmt::Display;

use tower_keel_core::key::{PerHost, PerKey, Unkeyed};

use crate::RetryBudget;

/// Puts a [`RetryBudget`] in reach of a `RetryLayer` in the same stack.
///
/// It works on either side of the retry, and through boxing and `Buffer`. It never
/// delays or refuses a request itself: a retry that the budget can't pay for returns
/// the outcome at hand. Clones of the layer, and its services, share the budget.
///
/// Inside the retry it can't limit an attempt that fails before reaching it, as under a
/// `load_shed` between the two. Outside, it sees them all.
///
/// The default allows retries of 10% of the calls in the last 10 s, plus 10. Each host has a balance of its own,
/// if the retry's protocol tells hosts.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_keel::{AnyError, RetryBudget, RetryBudgetLayer, RetryLayer};
///
/// let stack = ServiceBuilder::new()
///     .layer(RetryBudgetLayer::new(RetryBudget::ratio(0.2).build()?))
///     .layer(RetryLayer::new(AnyError));
/// # Ok::<(), tower_keel::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryBudgetLayer<K = Unkeyed> {
    pub(super) budget: RetryBudget,
    pub(super) key: K,
}

impl RetryBudgetLayer {
    /// A layer over `budget`, which other clients may share.
    pub fn new(budget: RetryBudget) -> Self {
        Self { budget, key: Unkeyed::default() }
    }

    /// Keeps a balance for each scheme, host and port, as `protocol` tells them. That is needed only
    /// if the retry is in another stack, or behind a `Buffer`.
    pub fn per_host<P>(self, protocol: P) -> RetryBudgetLayer<PerHost<P>> {
        RetryBudgetLayer { budget: self.budget, key: PerHost(protocol) }
    }

    /// Keeps a balance for each result of `key`, told apart by how they are displayed.
    pub fn per_key<Req, K, F>(self, key: F) -> RetryBudgetLayer<PerKey<F>>
    where
        F: Fn(&Req) -> K + Clone,
        K: Display,
    {
        RetryBudgetLayer { budget: self.budget, key: PerKey(key) }
    }
}

impl<K> RetryBudgetLayer<K> {
    #[doc(hidden)]
    pub fn of(key: K, budget: RetryBudget) -> Self {
        Self { budget, key }
    }

    /// The budget, to read its balance or share it.
    pub fn handle(&self) -> RetryBudget {
        self.budget.clone()
    }
}

impl Default for RetryBudgetLayer {
    fn default() -> Self {
        Self::new(RetryBudget::default())
    }
}
