//! What a fleet allows of the retries that one process's budget would. No clock is read here.
//!
//! A retry that the process's own calls have earned is always within the fleet's ratio. So the fleet decides
//! only on those that would come from the reserve, which would otherwise add up over the processes.

use std::time::Duration;

use tower_keel_core::internal::{
    random::Random,
    rolling::Tally,
    time::{Instant, after},
};

use tower_keel_fleet::internal::{Figures, View};

use super::RatioTerms;

/// About how long the other processes take to learn of a retry. A wanted retry counts for that long.
const LAG: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Shared {
    random: Random,
    /// The retries that were lately wanted from the reserve, fading, and as of when.
    wanted: Option<(f64, Instant)>,
    /// A fraction of a retry is granted if it is above this draw. It holds until the end of a window, or
    /// asking often would make a whole retry of any fraction.
    rounding: Option<(f64, Instant)>,
}

impl Shared {
    pub(super) fn new() -> Self {
        Self { random: Random::new(None), wanted: None, rounding: None }
    }

    pub(super) fn figures(&self, own: Tally, now: Instant) -> Figures {
        [own.total as f64, own.marked as f64, self.wanted(now), 0.0, 0.0]
    }

    pub(super) fn grants(
        &mut self,
        terms: &RatioTerms,
        own: Tally,
        view: View,
        now: Instant,
    ) -> bool {
        if terms.unspent(own) > 0 {
            return true;
        }
        let (balance, wanted) = (balance(terms, own, view), self.wanted(now) + 1.0);
        self.wanted = Some((wanted, now));
        match view.others {
            // All processes see the same balance, so each may spend only its part of it.
            Some([_, _, by_others, ..]) if by_others > 0.0 => {
                self.random.share() * (wanted + by_others) < balance
            }
            Some(_) => balance >= 1.0,
            None => {
                self.rounding.take_if(|&mut (_, until)| until <= now);
                let draw = || (self.random.share(), after(now, terms.window));
                balance > self.rounding.get_or_insert_with(draw).0
            }
        }
    }

    fn wanted(&self, now: Instant) -> f64 {
        let faded =
            |(count, then): (f64, Instant)| count * (-(now - then).div_duration_f64(LAG)).exp();
        self.wanted.map(faded).filter(|&count| count > 0.01).unwrap_or_default()
    }
}

/// The fleet's balance, or while the store is lost this process's part of it.
pub(super) fn balance(terms: &RatioTerms, own: Tally, view: View) -> f64 {
    let ([calls, retries, ..], share) = match view.others {
        Some(others) => (others, 1.0),
        None => (Figures::default(), view.processes.recip()),
    };
    let (calls, retries) = (calls + own.total as f64, retries + own.marked as f64);
    if calls < f64::from(terms.min_calls) * share {
        return f64::INFINITY;
    }
    calls * terms.ratio + f64::from(terms.reserve) * share - retries
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: RatioTerms = RatioTerms {
        ratio: 0.0,
        window: Duration::from_secs(10),
        reserve: 5,
        min_calls: 0,
        success_earns_retry: false,
    };
    const NONE: Tally = Tally { total: 0, marked: 0 };

    fn ten_processes(others: Option<Figures>) -> View {
        View { processes: 10.0, others, is_settled: true, pause_ends: None, place: None }
    }

    /// Of many processes, the share that `is_granted` holds for.
    fn per_mille(is_granted: impl Fn(Shared) -> bool) -> usize {
        let seeded = |seed| Shared { random: Random::new(Some(seed)), ..Shared::new() };
        (0..10_000).filter(|&seed| is_granted(seeded(seed))).count() / 10
    }

    #[test]
    fn a_process_gets_its_part_of_a_balance_that_others_want_too() {
        let view = ten_processes(Some([0.0, 0.0, 9.0, 0.0, 0.0]));
        let granted = per_mille(|mut shared| shared.grants(&TERMS, NONE, view, Instant::now()));
        assert!((460..540).contains(&granted), "{granted}");
    }

    #[test]
    fn a_wanted_retry_fades_from_the_figures() {
        let (mut shared, now) = (Shared::new(), Instant::now());
        for _ in 0..2 {
            shared.grants(&TERMS, NONE, ten_processes(None), now);
        }
        let wanted = |lags: u32| shared.figures(NONE, now + lags * LAG)[2];
        assert_eq!([wanted(0), wanted(1), wanted(6)], [2.0, 2.0 * (-1.0_f64).exp(), 0.0]);
    }

    #[test]
    fn with_no_store_half_a_retry_is_drawn_once_in_a_window() {
        for (last, expected) in [(9, 460..540), (10, 710..790)] {
            let (view, now) = (ten_processes(None), Instant::now());
            let granted = per_mille(|mut shared| {
                (0..=last)
                    .any(|at| shared.grants(&TERMS, NONE, view, now + Duration::from_secs(at)))
            });
            assert!(expected.contains(&granted), "{granted}");
        }
    }

    #[test]
    fn with_no_store_a_process_is_free_for_its_share_of_the_least_calls() {
        let terms = RatioTerms { min_calls: 100, ..TERMS };
        let after = |total| balance(&terms, Tally { total, marked: 0 }, ten_processes(None));
        assert_eq!([after(9), after(10)], [f64::INFINITY, 0.5]);
    }
}
