//! What a call must get past: its group's pause, and then its key's given and learned rate, or a limit on
//! concurrency. No clock is read here.

pub(crate) mod adaptive;
pub(crate) mod given;
pub(crate) mod learner;
pub(crate) mod pause;
pub(crate) mod permits;

use tower_keel_core::internal::time::Instant;

use self::{given::Given, learner::Learner};
use crate::queue::{Gate, Passage, Queue};

#[derive(Debug, Default)]
pub(crate) struct Rates {
    pub(crate) given: Option<Given>,
    pub(crate) learner: Learner,
}

impl Gate for Rates {
    fn opens(&self, start: Instant, cost: u64) -> Instant {
        let start = self.learner.opens(start, cost);
        self.given.as_ref().map_or(start, |given| given.opens(start, cost))
    }

    fn pass(&mut self, passage: Passage) {
        self.learner.pass(passage);
        self.given.iter_mut().for_each(|given| given.pass(passage));
    }
}

impl Rates {
    /// Whether it is for a pause to space the calls that have waited in it.
    pub(crate) fn leave_spacing_to_pauses(&self) -> bool {
        self.rate().is_none() && !self.learner.has_stalled
    }

    /// The rate in force, for each second.
    pub(crate) fn rate(&self) -> Option<f64> {
        self.given.iter().map(Given::per_second).chain(self.learner.rate()).reduce(f64::min)
    }
}

impl Queue<Rates> {
    /// The earliest that the given rate has a turn for a call of this `cost`, at the back or at the front. In a
    /// fleet it counts on this process's share growing as much as it can.
    pub(crate) fn soonest_turn(&self, cost: u64, joins_last: bool, now: Instant) -> Instant {
        let (ahead, cost) = if joins_last {
            (self.total_cost(), cost)
        } else {
            (0, self.first_cost().unwrap_or(cost))
        };
        self.gate.given.as_ref().map_or(now, |given| given.soonest(now, now, ahead, cost))
    }
}
