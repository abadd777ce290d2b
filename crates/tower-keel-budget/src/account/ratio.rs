//! A ratio budget's count of calls and retries.

use std::{
    num::NonZeroU16,
    sync::{Arc, Weak},
    time::Duration,
};

use tower_keel_core::internal::{
    budget::{Dated, Entry},
    rolling::{Rolling, SLOTS, Tally},
    sync::{AtomicI64, AtomicU64, Mutex, MutexGuard, Ordering::Relaxed, lock},
    time::Instant,
};

use tower_keel_fleet::internal::{Link, Participant, Report};

use super::{
    periods::Periods,
    shared::{self, Shared},
    terms::RatioTerms,
};

/// Below this many calls in the window, each deposit reads the clock.
const BUSY: u64 = 1024;
const MAX_CREDIT: u64 = 255;
/// A call that began this many slots ago pays from its own period, if that has anything left.
const SLOW: u64 = 2;
/// A deposit is dated by its slot, modulo this. One that is older passes for a younger one.
const DATES: u64 = u16::MAX as u64;
/// A backend that has failed no attempt for this long needs no protection from the calls that have been waiting.
const CALM_AFTER: Duration = Duration::from_secs(2);

/// They go at first one by one, and twice as many in each further such time, so that a failure can stop the rest.
const DOUBLING_TIME: Duration = Duration::from_millis(500);

const RETRY: Tally = Tally { total: 0, marked: 1 };

#[derive(Debug)]
pub(crate) struct RatioAccount {
    /// How many more deposits may skip the clock and the lock. They are dated to the last
    /// one that did not, so they can age out early, but never late.
    credit: AtomicI64,
    /// The date of that last one.
    date: AtomicU64,
    book: Mutex<Book>,

    this: Weak<Self>,
}

#[derive(Debug)]
struct Book {
    terms: RatioTerms,
    /// Tallies calls as the total, and retries as the marked.
    window: Rolling,
    periods: Periods,
    /// The credit that was given last, and when.
    granted: Option<(u64, Instant)>,
    /// When an attempt last failed, and how many waiting calls have gone free since.
    calm: Option<(Instant, u64)>,
    /// If a fleet shares it.
    shared: Option<(Arc<Link>, Box<Shared>)>,
}

impl Book {
    fn add(&mut self, now: Instant, tally: Tally) -> u64 {
        let slot = self.window.add(now, tally);
        self.periods.add(slot / SLOTS, tally, &self.terms);
        slot
    }

    fn balance(&mut self, now: Instant) -> u64 {
        let (tally, terms) = (self.window.sum(now), &self.terms);
        let fleet =
            self.shared.as_ref().map(|(link, _)| shared::balance(terms, tally, link.view()));
        terms
            .balance(tally)
            .min(fleet.map_or(u64::MAX, |fleet| terms.unspent(tally).max(fleet as u64)))
    }

    /// How many slots ago `deposit` was made.
    fn age(&self, Dated(deposit): Dated) -> u64 {
        let now = self.window.slot();
        ((date(now) + DATES - u64::from(deposit.get())) % DATES).min(now)
    }
}

fn date(slot: u64) -> u64 {
    slot % DATES + 1
}

impl RatioAccount {
    pub(crate) fn new(terms: RatioTerms, link: Option<Arc<Link>>) -> Arc<Self> {
        let book = Book {
            terms,
            window: Rolling::new(terms.window),
            periods: Periods::default(),
            granted: None,
            calm: None,
            shared: link.map(|link| (link, Box::new(Shared::new()))),
        };
        Arc::new_cyclic(|this| Self {
            credit: AtomicI64::new(0),
            date: AtomicU64::new(0),
            book: Mutex::new(book),
            this: Weak::clone(this),
        })
    }

    /// Counts a call with no lock and no clock, if there is credit left.
    #[inline]
    pub(crate) fn deposit_on_credit(&self) -> bool {
        self.credit.fetch_sub(1, Relaxed) > 0
    }

    /// The date of the deposit that has just been made.
    #[inline]
    pub(crate) fn dated(&self) -> Option<Dated> {
        NonZeroU16::new(self.date.load(Relaxed) as u16).map(Dated)
    }

    pub(crate) fn deposit(&self, now: Instant) {
        let mut book = self.settled();
        let slot = book.add(now, Tally { total: 1, marked: 0 });
        self.date.store(date(slot), Relaxed);
        let tally = book.window.sum(now);
        if tally.total >= BUSY {
            let credit = (tally.total / 64).min(MAX_CREDIT);
            book.granted = Some((credit, now));
            // A `store` would do, but loom lets a racing `fetch_sub` overwrite one, as no machine does.
            self.credit.swap(credit as i64, Relaxed);
        }
        // A report ends the credit, so the first call after one comes here.
        self.note_use(book);
    }

    pub(crate) fn withdraw(&self, now: Instant, deposit: Option<Dated>) -> Option<Entry> {
        let mut book = self.settled();
        let terms = &book.terms.clone();
        let tally = book.window.sum(now);
        let age = deposit.map_or(0, |deposit| book.age(deposit));
        let own_period = (book.window.slot() - age) / SLOTS;
        if age >= SLOW
            && let Some(period) = book.periods.withdraw(own_period, terms)
        {
            // The window would otherwise grant as many retries again, for this deposit if it still
            // holds it, or else for those of steady traffic. It goes into debt for no older ones.
            let counts = age < SLOTS || terms.unspent(tally) > 0;
            let slot = counts.then(|| book.window.add(now, RETRY));
            return Some(Entry { period, slot });
        }
        let is_granted = terms.balance(tally) > 0
            && book
                .shared
                .as_mut()
                .is_none_or(|(link, shared)| shared.grants(terms, tally, link.view(), now));
        let slot = is_granted.then(|| book.add(now, RETRY))?;
        Some(Entry { period: slot / SLOTS, slot: Some(slot) })
    }

    pub(crate) fn note_failure(&self, now: Instant) {
        lock(&self.book).calm = Some((now, 0));
    }

    /// Whether a call that has waited may go free. With no reserve none does, since then calls are to earn each retry.
    pub(crate) fn admits_waiter(&self, now: Instant) -> bool {
        let Book { calm, terms, .. } = &mut *lock(&self.book);
        let (since, gone) = calm.get_or_insert((now, 0));
        let calm_for = (now - *since).checked_sub(CALM_AFTER).filter(|_| terms.reserve > 0);
        let admits = calm_for
            .is_some_and(|time| (*gone as f64) < time.div_duration_f64(DOUBLING_TIME).exp2());
        *gone += u64::from(admits);
        admits
    }

    pub(crate) fn refund(&self, Entry { period, slot }: Entry) {
        let mut book = lock(&self.book);
        book.periods.refund(period);
        slot.into_iter().for_each(|slot| book.window.unmark(slot));
    }

    pub(crate) fn balance(&self, now: Instant) -> u64 {
        self.settled().balance(now)
    }

    pub(crate) fn success_earns_retry(&self) -> bool {
        lock(&self.book).terms.success_earns_retry
    }

    pub(crate) fn reset(&self) {
        self.settled().window.unmark_all();
    }

    /// What was spent stays spent. Under a new window, all of it counts from `now`.
    pub(crate) fn set_terms(&self, terms: RatioTerms, now: Instant) {
        let mut book = self.settled();
        if terms.window != book.terms.window {
            book.window.set_window(terms.window, now);
        }
        book.terms = terms;
    }

    pub(crate) fn set_link(&self, link: Option<Arc<Link>>) {
        self.settled().shared = link.map(|link| (link, Box::new(Shared::new())));
    }

    fn note_use(&self, book: MutexGuard<'_, Book>) {
        let link =
            book.shared.as_ref().map(|(link, _)| link).filter(|link| !link.is_used()).cloned();
        drop(book);
        link.inspect(|link| link.note_use(Weak::clone(&self.this) as Weak<Self>));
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
            book.add(then, Tally { total: granted - unused, marked: 0 });
        }
        book
    }
}

impl Participant for RatioAccount {
    fn report(&self, now: Instant) -> Option<Report> {
        let mut book = self.settled();
        let tally = book.window.sum(now);
        let figures = book.shared.as_ref()?.1.figures(tally, now);
        Some(Report { figures, pause_ends: None, is_needed: tally != Tally::default() })
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Duration};

    use super::{super::terms::ONE_FOR_ONE, *};

    #[test]
    fn a_busy_budget_seldom_reads_the_clock_yet_counts_each_call_and_keeps_none_too_long() {
        let (ratio, start, reads) =
            (RatioAccount::new(ONE_FOR_ONE, None), Instant::now(), Cell::new(0));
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

    fn deposit_many(ratio: &RatioAccount, calls: u32, now: Instant) -> Option<Dated> {
        (0..calls).for_each(|_| ratio.deposit(now));
        ratio.dated()
    }

    #[test]
    fn calls_that_fail_late_are_paid_by_the_period_in_which_they_began() {
        let (ratio, start) = (RatioAccount::new(ONE_FOR_ONE, None), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        deposit_many(&ratio, 1, at(0));
        let three = deposit_many(&ratio, 3, at(25));
        ratio.refund(ratio.withdraw(at(25), three).unwrap());
        let five = deposit_many(&ratio, 5, at(45));
        let retries = |deposit| (0..99).map_while(|_| ratio.withdraw(at(100), deposit)).count();
        assert_eq!((retries(three), retries(five)), (3, 5));
    }

    #[test]
    fn a_late_retry_also_counts_against_todays_calls_but_leaves_no_debt() {
        for (calls_before, left) in [(0, 3), (3, 2)] {
            let (ratio, start) = (RatioAccount::new(ONE_FOR_ONE, None), Instant::now());
            let (deposit, now) = (deposit_many(&ratio, 1, start), start + Duration::from_secs(60));
            deposit_many(&ratio, calls_before, now);
            ratio.withdraw(now, deposit).unwrap();
            deposit_many(&ratio, 3 - calls_before, now);
            assert_eq!(ratio.balance(now), left);
        }
    }
}
