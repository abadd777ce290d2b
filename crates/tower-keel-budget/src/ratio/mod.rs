//! Retries as a share of the first attempts in a rolling window.

mod account;

use std::time::Duration;

pub(crate) use account::RatioAccount;
use tower_keel_core::{
    ConfigError,
    rolling::{Rolling, Tally},
};

use crate::{RetryBudget, RetryBudgetBuilder, ledger::Terms};

#[doc(hidden)]
pub const DEFAULT_RATIO: f64 = 0.1;

/// The kind of a [`RetryBudget::ratio`]'s builder.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    ratio: f64,
    window: Duration,
    reserve: u32,
    min_calls: u32,
}

impl Ratio {
    pub(crate) fn new(ratio: f64) -> Self {
        Self { ratio, window: Duration::from_secs(10), reserve: 10, min_calls: 0 }
    }

    fn balance(&self, Tally { total: calls, marked: retries }: Tally) -> u64 {
        if calls < self.min_calls.into() {
            return u64::MAX;
        }
        // In binary, 100 × 0.29 falls a hair short of 29.
        let earned = (calls as f64 * self.ratio * (1.0 + 4.0 * f64::EPSILON)) as u64;
        earned.saturating_add(self.reserve.into()).saturating_sub(retries)
    }
}

impl RetryBudgetBuilder<Ratio> {
    /// How long calls and retries count. At least 1 ms; 10 s by default.
    ///
    /// The window moves in steps of a twentieth. From 1,024 calls in it, up to 255 of them may
    /// age out early, which spares most calls a look at the clock.
    pub fn window(mut self, window: Duration) -> Self {
        self.kind.window = window;
        self
    }

    /// Retries allowed in each window on top of the ratio, for low traffic. 10 by default.
    pub fn reserve(mut self, retries: u32) -> Self {
        self.kind.reserve = retries;
        self
    }

    /// Allows every retry while the window holds fewer calls than this. 0 by default.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.kind.min_calls = calls;
        self
    }

    /// Checks the settings and makes the budget.
    ///
    /// # Errors
    ///
    /// If a setting is out of range.
    pub fn build(self) -> Result<RetryBudget, ConfigError> {
        let terms @ Ratio { ratio, window, .. } = self.kind;
        ConfigError::unless((0.0..=1000.0).contains(&ratio), "ratio", ratio, "from 0 to 1000")?;
        Rolling::check_window("window", window)?;
        self.build_on(Terms::Ratio(terms))
    }
}
