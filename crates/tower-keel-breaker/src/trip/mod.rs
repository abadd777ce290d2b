//! When a closed circuit opens. Every rule takes constant time for each call.

mod outage;
mod outcome;
mod rate;

use std::time::Duration;

pub(crate) use outage::{OutageRule, WatchId};
pub(crate) use outcome::{Outcome, reaches};
pub(crate) use rate::RateRule;
pub use rate::Window;
use tower_keel_core::{Health, internal::time::Instant};

use self::{outage::Outage, rate::Rate};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Rules {
    pub(crate) outage: Option<OutageRule>,
    pub(crate) consecutive: Option<u32>,
    pub(crate) failure_rate: Option<RateRule>,
    pub(crate) slow_rate: Option<(Duration, RateRule)>,
}

impl Rules {
    pub(crate) fn or_default(self) -> Self {
        match self {
            Self { outage: None, consecutive: None, failure_rate: None, slow_rate: None } => {
                Self { outage: Some(OutageRule::DEFAULT), ..self }
            }
            _ => self,
        }
    }

    /// A rule of the user's own counts all calls alike, and so shuts them all out.
    pub(crate) fn blames_groups(&self) -> bool {
        *self == Self::default().or_default()
    }

    /// The least share of failures that opens a circuit. A streak stands for a half.
    pub(crate) fn failing_share(&self) -> f64 {
        let shares = [
            self.outage.map(|rule| rule.rate),
            self.consecutive.map(|_| 0.5),
            self.failure_rate.map(|rule| rule.rate),
            self.slow_rate.map(|(_, rule)| rule.rate),
        ];
        shares.into_iter().flatten().fold(1.0, f64::min)
    }

    pub(crate) fn is_slow(&self, outcome: Outcome) -> bool {
        self.slow_rate.is_some_and(|(slow, _)| outcome.took >= slow)
    }
}

/// What a closed circuit has seen.
#[derive(Debug)]
pub(crate) struct Evidence {
    rules: Rules,
    outage: Option<Outage>,
    streak: u32,
    failures: Option<Rate>,
    slow_calls: Option<Rate>,
}

impl Evidence {
    pub(crate) fn new(rules: Rules) -> Self {
        Self {
            rules,
            outage: rules.outage.map(Outage::new),
            streak: 0,
            failures: rules.failure_rate.map(Rate::new),
            slow_calls: rules.slow_rate.map(|(_, rule)| Rate::new(rule)),
        }
    }

    /// Notes that the backend has just failed most calls, yet not all.
    pub(crate) fn note_unwell(&mut self, now: Instant) {
        self.outage.iter_mut().for_each(|outage| outage.note_unwell(now));
    }

    /// The other rules have a window or a streak of the user's choosing.
    pub(crate) fn forget_watch(&mut self) {
        self.outage.iter_mut().for_each(Outage::forget_watch);
    }

    pub(crate) fn signs_of_life(&self) -> u64 {
        self.outage.as_ref().map_or(0, Outage::signs_of_life)
    }

    /// Whether the passing of time alone has tripped a rule.
    pub(crate) fn trips_by(&mut self, now: Instant) -> bool {
        self.outage.as_mut().is_some_and(|outage| outage.trips_by(now))
    }

    pub(crate) fn admit(&mut self, now: Instant) -> Option<WatchId> {
        self.outage.as_mut()?.admit(now)
    }

    /// Counts an outcome, and returns whether a rule has tripped.
    pub(crate) fn record(
        &mut self,
        now: Instant,
        watch: Option<WatchId>,
        outcome: Outcome,
    ) -> bool {
        let down = self.outage.as_mut().is_some_and(|outage| outage.record(now, watch, outcome));
        if down || outcome.health == Health::Unknown {
            return down;
        }
        let (failed, slow) = (outcome.health == Health::Failure, self.rules.is_slow(outcome));
        self.rules.consecutive.is_some_and(|limit| {
            self.streak = if failed { self.streak + 1 } else { 0 };
            self.streak >= limit
        }) || self.failures.as_mut().is_some_and(|rate| rate.record(now, failed))
            || self.slow_calls.as_mut().is_some_and(|rate| rate.record(now, slow))
    }

    /// Whether admissions and successes can go unrecorded, since they would change nothing.
    pub(crate) fn is_quiet(&self) -> bool {
        self.streak == 0
            && self.failures.is_none()
            && self.slow_calls.is_none()
            && !self.outage.as_ref().is_some_and(Outage::is_watching)
    }

    pub(crate) fn has_failures(&mut self, now: Instant) -> bool {
        self.streak > 0
            || self.outage.as_ref().is_some_and(Outage::is_watching)
            || [&mut self.failures, &mut self.slow_calls]
                .into_iter()
                .flatten()
                .any(|rate| rate.any(now))
    }
}
