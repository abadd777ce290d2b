//! Retries as a share of the first attempts in a rolling window.

use std::{
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use tower_keel_core::{
    ConfigError,
    keyed::DEFAULT_MAX_KEYS,
    rolling::{Rolling, Tally},
    sync::lock,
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
    /// The window moves in steps of a twentieth. From 1,024 calls in it, up to 255 of them may
    /// age out early, which spares most calls a look at the clock.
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

/// Below this many calls in the window, each deposit reads the clock.
const BUSY: u64 = 1024;
const MAX_CREDIT: u64 = 255;

#[derive(Debug)]
pub(crate) struct Ratio {
    terms: RatioTerms,
    /// How many more deposits may skip the clock and the lock. They are dated to the last
    /// one that did not, so they can age out early, but never late.
    credit: AtomicI64,
    book: Mutex<Book>,
}

#[derive(Debug)]
struct Book {
    /// Tallies calls as the total, and retries as the marked.
    window: Rolling,
    /// The credit that was given last, and when.
    granted: Option<(u64, Instant)>,
}

impl Ratio {
    pub(crate) fn new(terms: RatioTerms) -> Self {
        let book = Book { window: Rolling::new(terms.window), granted: None };
        Self { terms, credit: AtomicI64::new(0), book: Mutex::new(book) }
    }

    /// Counts a call with no lock and no clock, if there is credit left.
    #[inline]
    pub(crate) fn deposit_on_credit(&self) -> bool {
        self.credit.fetch_sub(1, Relaxed) > 0
    }

    /// Returns the balance.
    pub(crate) fn deposit(&self, now: Instant) -> u64 {
        let mut book = self.settled();
        book.window.add(now, Tally { total: 1, marked: 0 });
        let tally = book.window.sum(now);
        if tally.total >= BUSY {
            let credit = (tally.total / 64).min(MAX_CREDIT);
            book.granted = Some((credit, now));
            self.credit.store(credit as i64, Relaxed);
        }
        self.terms.balance(tally)
    }

    /// Returns the slot to refund to.
    pub(crate) fn withdraw(&self, now: Instant) -> Option<u64> {
        let window = &mut self.settled().window;
        (self.terms.balance(window.sum(now)) > 0)
            .then(|| window.add(now, Tally { total: 0, marked: 1 }))
    }

    pub(crate) fn refund(&self, slot: u64) {
        lock(&self.book).window.unmark(slot);
    }

    pub(crate) fn balance(&self, now: Instant) -> u64 {
        self.terms.balance(self.settled().window.sum(now))
    }

    pub(crate) fn has_spent(&self, now: Instant) -> bool {
        self.settled().window.sum(now).marked > 0
    }

    /// The book, with the deposits that were made on credit entered in it.
    fn settled(&self) -> MutexGuard<'_, Book> {
        let mut book = lock(&self.book);
        if let Some((granted, then)) = book.granted.take() {
            // Whoever took the credit below zero is on the way to the lock, to count itself.
            let unused = u64::try_from(self.credit.swap(0, Relaxed)).unwrap_or(0);
            book.window.add(then, Tally { total: granted - unused, marked: 0 });
        }
        book
    }
}

impl RatioTerms {
    fn balance(&self, Tally { total: calls, marked: retries }: Tally) -> u64 {
        if calls < self.min_calls.into() {
            return u64::MAX;
        }
        // In binary, 100 × 0.29 falls a hair short of 29.
        let earned = (calls as f64 * self.ratio * (1.0 + 4.0 * f64::EPSILON)) as u64;
        earned.saturating_add(self.reserve.into()).saturating_sub(retries)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_busy_budget_seldom_reads_the_clock_yet_counts_each_call_and_keeps_none_too_long() {
        let (ratio, start, reads) =
            (Ratio::new(RatioBuilder::new(1.0).reserve(0).terms), Instant::now(), Cell::new(0));
        let deposit = |calls, now| {
            for _ in (0..calls).filter(|_| !ratio.deposit_on_credit()) {
                reads.set(reads.get() + 1);
                ratio.deposit(now);
            }
        };
        deposit(100_001, start);
        assert!(reads.get() < 2000, "{}", reads.get());
        assert_eq!(ratio.balance(start), 100_001);

        let later = start + Duration::from_secs(10);
        deposit(50, start);
        deposit(1000, later);
        assert!((1000 - MAX_CREDIT..=1000).contains(&ratio.balance(later)));
    }
}
