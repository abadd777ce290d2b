//! What a call must get past: its group's pause, and then its key's given and learned rate, or a limit on
//! concurrency. No clock is read here.

pub(crate) mod adaptive;
mod given;
mod given_rates;
pub(crate) mod learner;
pub(crate) mod pause;
pub(crate) mod permits;

use tower_keel_core::internal::time::Instant;

use self::{given_rates::GivenRates, learner::Learner};
use crate::{
    cost::{Cost, TotalCost},
    queue::{Gate, Passage, Queue},
};

#[derive(Debug, Default)]
pub(crate) struct Rates {
    pub(crate) given: GivenRates,
    pub(crate) learner: Learner,
}

impl Gate for Rates {
    fn opens(&self, start: Instant, cost: Cost) -> Instant {
        self.given.opens(self.learner.opens(start, cost), cost)
    }

    fn pass(&mut self, passage: Passage) {
        self.learner.pass(passage);
        self.given.pass(passage);
    }
}

impl Rates {
    /// Whether it is for a pause to space the calls that have waited in it.
    pub(crate) fn leave_spacing_to_pauses(&self) -> bool {
        !self.has_rate() && !self.learner.has_stalled
    }

    pub(crate) fn has_rate(&self) -> bool {
        !self.given.is_empty() || self.learner.rate().is_some()
    }

    /// The rate of calls in force, for each second.
    pub(crate) fn rate(&self) -> Option<f64> {
        self.given.calls_per_second().into_iter().chain(self.learner.rate()).reduce(f64::min)
    }
}

impl Queue<Rates> {
    /// The earliest that the given rates have a turn for a call of this `cost`, at the back or at the front. In a
    /// fleet it counts on this process's share growing as much as it can.
    pub(crate) fn soonest_turn(&self, cost: Cost, joins_last: bool, now: Instant) -> Instant {
        let (ahead, cost) = if joins_last {
            (self.total_cost(), cost)
        } else {
            (TotalCost::default(), self.first_cost().unwrap_or(cost))
        };
        self.gate.given.soonest(now, ahead, cost)
    }
}
