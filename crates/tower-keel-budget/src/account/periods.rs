//! What the calls of earlier windows have left unspent, for those of them that fail late.
//!
//! A *period* is a fixed stretch of time, one window long. It counts the calls that began in it,
//! and the retries that were paid from their deposits.

use std::collections::VecDeque;

use tower_keel_core::internal::rolling::Tally;

use super::RatioTerms;

/// Calls that are older than this many periods share the oldest one.
const MAX_PERIODS: usize = 128;

/// Those in which anything happened, by number, oldest first.
#[derive(Debug, Default)]
pub(super) struct Periods(VecDeque<(u64, Tally)>);

impl Periods {
    /// Counts `tally` in the `current` period.
    pub(super) fn add(&mut self, current: u64, tally: Tally, terms: &RatioTerms) {
        if self.0.back().is_none_or(|&(latest, _)| latest < current) {
            self.make_room(terms);
            self.0.push_back((current, Tally::default()));
        }
        if let Some((_, counts)) = self.0.back_mut() {
            *counts = *counts + tally;
        }
    }

    /// Pays for a retry from what `period` has left, and returns the period to refund it to.
    pub(super) fn withdraw(&mut self, period: u64, terms: &RatioTerms) -> Option<u64> {
        let at = self.0.partition_point(|&(number, _)| number < period);
        // The rolling window lets the retries of the next period spend this one's deposits.
        let next = self.0.get(at + 1).filter(|&&(number, _)| number == period + 1);
        let next = next.map(|&(_, tally)| tally).unwrap_or_default();
        let (number, own) = self.0.get_mut(at)?;
        (terms.unspent(*own) > 0 && terms.unspent(*own + next) > 0).then(|| {
            own.marked += 1;
            *number
        })
    }

    pub(super) fn refund(&mut self, period: u64) {
        if let Ok(at) = self.0.binary_search_by_key(&period, |&(number, _)| number) {
            self.0[at].1.marked = self.0[at].1.marked.saturating_sub(1);
        }
    }

    /// Keeps the richer of the oldest two. Their sum would grow, over days, into no limit at all.
    fn make_room(&mut self, terms: &RatioTerms) {
        if self.0.len() == MAX_PERIODS
            && let Some((_, oldest)) = self.0.pop_front()
            && terms.unspent(oldest) > terms.unspent(self.0[0].1)
        {
            self.0[0].1 = oldest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::terms::ONE_FOR_ONE, *};

    fn spend(periods: &mut Periods, period: u64) -> usize {
        std::iter::from_fn(|| periods.withdraw(period, &ONE_FOR_ONE)).take(99).count()
    }

    #[test]
    fn a_very_old_call_may_spend_what_the_richest_old_period_left_and_no_more() {
        let mut periods = Periods::default();
        for period in 0..1000 {
            periods.add(
                period,
                Tally { total: if period == 3 { 7 } else { 2 }, marked: 0 },
                &ONE_FOR_ONE,
            );
        }
        assert_eq!(periods.0.len(), MAX_PERIODS);
        assert_eq!(spend(&mut periods, 0), 7);
    }

    #[test]
    fn a_period_has_what_the_very_next_one_did_not_spend_of_it_and_gains_nothing_from_that_one() {
        let (retries, calls) = (Tally { total: 0, marked: 3 }, Tally { total: 9, marked: 0 });
        for (later, tally, left) in [(8, retries, 2), (9, retries, 5), (8, calls, 5)] {
            let mut periods = Periods::default();
            periods.add(7, Tally { total: 5, marked: 0 }, &ONE_FOR_ONE);
            periods.add(later, tally, &ONE_FOR_ONE);
            assert_eq!(spend(&mut periods, 7), left);
            periods.refund(7);
            assert_eq!(spend(&mut periods, 7), 1);
        }
    }
}
