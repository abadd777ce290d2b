//! One process's share of a key's rate, where a fleet shares it. No clock is read here.
//!
//! Each process publishes its *demand*: what its callers ask for in a second, and what they are waiting
//! for. Its share is its part of all the demand.

use std::time::Duration;

use tower_keel_core::internal::time::Instant;
use tower_keel_fleet::internal::View;

/// How long a call counts in the demand.
const MEMORY: Duration = Duration::from_secs(2);
/// The processes together count as asking for this much more of the rate, so that an idle one has a little.
const FLOOR: f64 = 0.04;
/// Several processes do not space their calls evenly, so together they keep to this much of a given rate.
const MARGIN: f64 = 0.97;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Share {
    pub(crate) now: f64,
    /// What it could be after the next exchange. A caller is turned away only if even that is too little.
    pub(crate) at_best: f64,
}

impl Share {
    pub(crate) const WHOLE: Self = Self { now: 1.0, at_best: 1.0 };

    /// Of a given rate.
    pub(crate) fn with_margin(self) -> Self {
        // The margin grows with the others' part, so a process that is alone loses nothing.
        let cut = |share: f64| share * (1.0 - (1.0 - MARGIN) * (2.0 * (1.0 - share)).min(1.0));
        Self { now: cut(self.now), at_best: cut(self.at_best) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// The cost that callers have asked for in a second, fading, and as of when.
    asked: (f64, Instant),
    /// The last that was published.
    published: f64,
    /// The most that it could have been.
    most: f64,
    /// The rate that is being shared, if one is known.
    limit: Option<f64>,
    unit: f64,
}

/// What a process has to go by.
pub(crate) struct Load {
    /// The cost that callers have asked for since the last report.
    pub(crate) asked: f64,
    /// The cost that waits, or that has been taken ahead of the rate.
    pub(crate) backlog: f64,
    /// The cost of the next call.
    pub(crate) next: f64,
    /// The whole fleet's rate, for each second.
    pub(crate) limit: Option<f64>,
    pub(crate) is_given: bool,
}

impl Demand {
    pub(crate) fn new(now: Instant) -> Self {
        Self { asked: (0.0, now), published: 0.0, most: f64::INFINITY, limit: None, unit: 1.0 }
    }

    /// The cost in a second that a `published` demand stands for.
    fn as_cost(&self, published: f64) -> f64 {
        published * self.unit
    }

    /// Gives what to publish.
    pub(crate) fn measure(&mut self, load: Load, now: Instant) -> f64 {
        let (rate, then) = self.asked;
        let rate = rate * (-(now - then).div_duration_f64(MEMORY)).exp()
            + load.asked / MEMORY.as_secs_f64();
        // With no cap, the process with the longest queue would crowd out the others.
        let cap = load.limit.map_or(f64::INFINITY, |limit| limit.max(load.next));
        let published = rate.min(cap) + load.backlog.min(cap);
        // In parts of a given rate, so that processes whose rates differ, as in a rollout, still compare.
        let unit = load.limit.filter(|_| load.is_given).unwrap_or(1.0);
        *self = Self { asked: (rate, now), published, most: 2.0 * cap, limit: load.limit, unit };
        published / unit
    }

    pub(crate) fn share(&self, view: &View) -> Share {
        let even = view.processes.recip();
        let Some([others, ..]) = view.others else {
            return Share { now: even, at_best: if view.is_settled { even } else { 1.0 } };
        };
        let others = self.as_cost(others);
        let floor = FLOOR * self.limit.unwrap_or(1.0);
        let part = |own: f64| match own.is_finite() && view.processes > 1.0 {
            true => (own + floor * even) / (own + others + floor),
            false => 1.0,
        };
        match view.is_settled {
            true => Share { now: part(self.published), at_best: part(self.most) },
            false => Share { now: part(self.published).min(even), at_best: 1.0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of an idle process, where the others ask for 100 a second.
    fn idle_share(limit: Option<f64>, processes: f64) -> Share {
        let (now, others) = (Instant::now(), Some([100.0, 0.0, 0.0, 0.0, 0.0]));
        let mut demand = Demand::new(now);
        demand.measure(Load { asked: 0.0, backlog: 0.0, next: 1.0, limit, is_given: false }, now);
        demand.share(&View { processes, others, is_settled: true, pause_ends: None, place: None })
    }

    #[test]
    fn an_idle_process_has_a_little_and_could_have_as_much_as_a_full_queue_brings() {
        // The floor is 4 a second, of which each process has half. A full queue counts as twice the limit.
        assert_eq!(
            idle_share(Some(100.0), 2.0),
            Share { now: 2.0 / 104.0, at_best: 202.0 / 304.0 }
        );
        assert_eq!(idle_share(None, 2.0).at_best, 1.0);
    }

    #[test]
    fn a_process_that_is_alone_has_it_all_whatever_the_others_left_in_the_store() {
        assert_eq!(idle_share(Some(100.0), 1.0), Share::WHOLE);
    }
}
