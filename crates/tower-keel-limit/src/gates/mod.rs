//! What a call must get past: a pause, a given rate and a learned one. No clock is read here.

pub(crate) mod given;
pub(crate) mod learner;
pub(crate) mod pause;

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after, scale};

use self::{given::Given, learner::Learner, pause::Pause};
use crate::queue::{Gate, Passage, Queue};

#[derive(Debug, Default)]
pub(crate) struct Gates {
    pub(crate) pause: Pause,
    pub(crate) given: Option<Given>,
    pub(crate) learner: Learner,
}

impl Gate for Gates {
    fn opens(&self, start: Instant, cost: u64) -> Instant {
        let start = self.learner.opens(self.pause.opens(start, cost), cost);
        self.given.as_ref().map_or(start, |given| given.opens(start, cost))
    }

    fn pass(&mut self, passage: Passage) {
        self.pause.pass(passage);
        self.learner.pass(passage);
        self.given.iter_mut().for_each(|given| given.pass(passage));
    }
}

impl Gates {
    /// When the next call may go, by what the server has said.
    pub(crate) fn resumes(&self, now: Instant) -> Instant {
        self.learner.opens(self.pause.end(now).unwrap_or(now), 0)
    }

    /// The rate in force, for each second.
    pub(crate) fn rate(&self) -> Option<f64> {
        self.given.iter().map(Given::per_second).chain(self.learner.rate()).reduce(f64::min)
    }
}

/// Estimates of a wait. In a fleet they count on this process's share growing as much as it can.
impl Queue<Gates> {
    /// The earliest that the first can have its turn.
    pub(crate) fn soonest_turn(&self, now: Instant) -> Instant {
        let (start, cost) = (self.gate.resumes(now), self.first_cost().unwrap_or(0));
        self.gate.given.as_ref().map_or(start, |given| given.soonest(start, now, 0, cost))
    }

    /// The earliest that a call of this `cost` can expect a turn, if it joins at the back.
    pub(crate) fn expected_turn(&self, cost: u64, now: Instant) -> Instant {
        self.turn_at(self.gate.learner.expected_rate(), cost, now)
    }

    /// The same at the present learned rate, however unsure that is. It serves to compare two queues.
    pub(crate) fn likely_turn(&self, cost: u64, now: Instant) -> Instant {
        self.turn_at(self.gate.learner.rate(), cost, now)
    }

    fn turn_at(&self, learned_rate: Option<f64>, cost: u64, now: Instant) -> Instant {
        let start = self.gate.resumes(now);
        let seconds = learned_rate.map_or(0.0, |rate| self.len() as f64 / rate);
        let learned = after(start, scale(Duration::from_secs(1), seconds));
        let given = self.gate.given.as_ref();
        given.map_or(learned, |it| it.soonest(start, now, self.total_cost(), cost).max(learned))
    }
}
