//! Retries as a share of the first attempts in a rolling window.

use std::time::Duration;

use tower_keel_core::{
    ConfigError,
    keyed::DEFAULT_MAX_KEYS,
    rolling::{Rolling, Tally},
    telemetry::Naming,
    time::Instant,
};

use crate::{RetryBudget, ledger::Terms};

/// The settings of a [`RetryBudget::ratio`].
///
/// A throttled attempt that waits as long as the server asked costs this budget
/// nothing, since the server has paced it.
#[derive(Clone, Debug)]
#[must_use]
pub struct RatioBuilder {
    terms: RatioTerms,
    naming: Naming,
    max_keys: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RatioTerms {
    ratio: f64,
    window: Duration,
    reserve: u32,
    min_calls: u32,
}

impl RatioBuilder {
    pub(crate) fn new(ratio: f64) -> Self {
        let terms =
            RatioTerms { ratio, window: Duration::from_secs(10), reserve: 10, min_calls: 0 };
        Self { terms, naming: Naming::default(), max_keys: DEFAULT_MAX_KEYS }
    }

    pub(crate) fn default_budget() -> RetryBudget {
        let Self { terms, naming, max_keys } = Self::new(0.1);
        RetryBudget::new(Terms::Ratio(terms), naming, max_keys)
    }

    /// How long calls and retries count. At least 1 ms; 10 s by default.
    ///
    /// The window moves in steps of a twentieth.
    pub fn window(mut self, window: Duration) -> Self {
        self.terms.window = window;
        self
    }

    /// Retries allowed in each window on top of the ratio, for low traffic. 10 by default.
    pub fn reserve(mut self, retries: u32) -> Self {
        self.terms.reserve = retries;
        self
    }

    /// Allows every retry while the window holds fewer calls than this. 0 by default.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.terms.min_calls = calls;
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
    /// If a setting is out of range.
    pub fn build(self) -> Result<RetryBudget, ConfigError> {
        let RatioTerms { ratio, window, .. } = self.terms;
        ConfigError::unless((0.0..=1000.0).contains(&ratio), "ratio", ratio, "from 0 to 1000")?;
        Rolling::check_window("window", window)?;
        RetryBudget::checked(Terms::Ratio(self.terms), self.naming, self.max_keys)
    }
}

/// Tallies calls as the total, and retries as the marked.
#[derive(Debug)]
pub(crate) struct Ratio {
    terms: RatioTerms,
    window: Rolling,
}

impl Ratio {
    pub(crate) fn new(terms: RatioTerms) -> Self {
        Self { terms, window: Rolling::new(terms.window) }
    }

    pub(crate) fn deposit(&mut self, now: Instant) {
        self.window.add(now, Tally { total: 1, marked: 0 });
    }

    /// Returns the slot to refund to.
    pub(crate) fn withdraw(&mut self, now: Instant) -> Option<u64> {
        (self.balance(now) > 0).then(|| self.window.add(now, Tally { total: 0, marked: 1 }))
    }

    pub(crate) fn refund(&mut self, slot: u64) {
        self.window.unmark(slot);
    }

    pub(crate) fn balance(&mut self, now: Instant) -> u64 {
        let Tally { total: calls, marked: retries } = self.window.sum(now);
        if calls < self.terms.min_calls.into() {
            return u64::MAX;
        }
        // In binary, 100 × 0.29 falls a hair short of 29.
        let earned = (calls as f64 * self.terms.ratio * (1.0 + 4.0 * f64::EPSILON)) as u64;
        earned.saturating_add(self.terms.reserve.into()).saturating_sub(retries)
    }

    pub(crate) fn has_spent(&mut self, now: Instant) -> bool {
        self.window.sum(now).marked > 0
    }
}
