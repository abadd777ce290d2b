//! Retries as a share of the first attempts in a rolling window.

use std::time::Duration;

use tower_keel_core::{ConfigError, internal::rolling::Rolling};
use tower_keel_fleet::{Fleet, internal::Sharing};

use super::RetryBudgetBuilder;
use crate::{
    RetryBudget,
    account::{RatioTerms, Terms},
};

/// The kind of a [`RetryBudget::ratio`]'s builder.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    terms: RatioTerms,
}

impl RetryBudget {
    /// The [`ratio`](Self::ratio) of the default budget.
    pub const DEFAULT_RATIO: f64 = 0.1;

    /// Allows `ratio` retries for each first attempt in a rolling window, plus a
    /// reserve. From 0 to 1,000; `0.1` is 10%.
    ///
    /// A throttled attempt that waits as long as the server asked costs this budget
    /// nothing, since the server has paced it. A slow call is paid for by the calls that began
    /// with it, even once they have left the window.
    pub fn ratio(ratio: f64) -> RetryBudgetBuilder<Ratio> {
        let terms = RatioTerms {
            ratio,
            window: Duration::from_secs(10),
            reserve: 10,
            min_calls: 0,
            success_earns_retry: false,
        };
        RetryBudgetBuilder::new(Ratio { terms })
    }
}

/// Retries of 10% of the calls in the last 10 s, plus 10.
impl Default for RetryBudget {
    fn default() -> Self {
        let builder = Self::ratio(Self::DEFAULT_RATIO);
        let terms = Terms::Ratio(builder.kind.terms);
        builder.assemble(terms)
    }
}

impl RetryBudgetBuilder<Ratio> {
    /// How long calls and retries count. At least 1 ms; 10 s by default.
    ///
    /// The window moves in steps of a twentieth. From 1,024 calls in it, up to 255 of them may
    /// age out early, which spares most calls a look at the clock.
    pub fn window(mut self, window: Duration) -> Self {
        self.kind.terms.window = window;
        self
    }

    /// Retries allowed in each window on top of the ratio, for low traffic. 10 by default.
    pub fn reserve(mut self, retries: u32) -> Self {
        self.kind.terms.reserve = retries;
        self
    }

    /// Allows every retry while the window holds fewer calls than this. 0 by default.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.kind.terms.min_calls = calls;
        self
    }

    /// A retry that succeeds earns another, so that only wasted retries count. Off by default.
    ///
    /// While retries help, as in a brownout, there may be more of them than the ratio. Where
    /// they don't, it holds. A hedge's copy earns nothing, since it wastes the first attempt.
    pub fn success_earns_retry(mut self) -> Self {
        self.kind.terms.success_earns_retry = true;
        self
    }

    /// Makes it one budget, with one reserve, for all processes of the `fleet` that use this `name`.
    ///
    /// A retry that a process's own calls have earned is always granted. For any other, it goes by the
    /// fleet's balance as of about a second ago, or while the store is lost by its share of the reserve.
    pub fn shared(mut self, fleet: &Fleet, name: &str) -> Self {
        self.sharing = Some(Sharing::new(fleet, name));
        self
    }

    /// Checks the settings and makes the budget.
    ///
    /// # Errors
    ///
    /// If a setting is out of range.
    pub fn build(self) -> Result<RetryBudget, ConfigError> {
        let terms @ RatioTerms { ratio, window, .. } = self.kind.terms;
        ConfigError::unless((0.0..=1000.0).contains(&ratio), "ratio", ratio, "from 0 to 1000")?;
        Rolling::check_window("window", window)?;
        self.build_on(Terms::Ratio(terms))
    }
}
