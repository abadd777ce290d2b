//! A ratio budget's count of calls and retries.

use std::time::Duration;

use tower_keel_core::internal::{
    rolling::{Rolling, Tally},
    sync::{AtomicI64, Mutex, MutexGuard, Ordering::Relaxed, lock},
    time::Instant,
};

/// Below this many calls in the window, each deposit reads the clock.
const BUSY: u64 = 1024;
const MAX_CREDIT: u64 = 255;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RatioTerms {
    pub(crate) ratio: f64,
    pub(crate) window: Duration,
    pub(crate) reserve: u32,
    pub(crate) min_calls: u32,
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

#[derive(Debug)]
pub(crate) struct RatioAccount {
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

impl RatioAccount {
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
            // A `store` would do, but loom lets a racing `fetch_sub` overwrite one, as no machine does.
            self.credit.swap(credit as i64, Relaxed);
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
            // A deposit that found no credit left takes the lock, and is counted there.
            let unused = u64::try_from(self.credit.swap(0, Relaxed)).unwrap_or(0);
            book.window.add(then, Tally { total: granted - unused, marked: 0 });
        }
        book
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_busy_budget_seldom_reads_the_clock_yet_counts_each_call_and_keeps_none_too_long() {
        let (ratio, start, reads) = (
            RatioAccount::new(RatioTerms {
                ratio: 1.0,
                window: Duration::from_secs(10),
                reserve: 0,
                min_calls: 0,
            }),
            Instant::now(),
            Cell::new(0),
        );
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

        // With 1,024 calls in the window, 16 are on credit.
        let last = later + Duration::from_secs(10);
        deposit(BUSY, last);
        assert_eq!((0..100).filter(|_| ratio.deposit_on_credit()).count(), 16);
    }
}
