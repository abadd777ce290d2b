//! When a half-open circuit closes, or opens again.

mod finding;
mod probes;
mod ramp;

use tower_keel_core::{
    Health,
    internal::{protocol::Outlook, time::Instant},
};

pub(crate) use self::{
    finding::{Finding, ProbeId},
    ramp::Trouble,
};
use self::{probes::Probes, ramp::Ramp};
use crate::{settings::Settings, trip::Outcome};

#[derive(Debug)]
pub(crate) enum Recovery {
    Probes(Probes),
    Ramp(Box<Ramp>),
}

impl Recovery {
    pub(crate) fn new(settings: &Settings, trouble: Trouble) -> Self {
        match settings.probes {
            Some(needed) => {
                Self::Probes(Probes::new(needed, settings.probe_timeout.unwrap_or(probes::TIMEOUT)))
            }
            None => Self::Ramp(Box::new(Ramp::new(settings, trouble))),
        }
    }

    /// It comes before every other step.
    pub(crate) fn finding(&mut self, now: Instant) -> Finding {
        match self {
            Self::Probes(probes) => probes.finding(now),
            Self::Ramp(ramp) => ramp.finding(now),
        }
    }

    /// When a place will be free at the latest, if none is now.
    pub(crate) fn full_until(&mut self, now: Instant) -> Option<Instant> {
        match self {
            Self::Probes(probes) => probes.full_until(),
            Self::Ramp(ramp) => ramp.full_until(now),
        }
    }

    /// For a call that finds no place.
    pub(crate) fn outlook(&self) -> Outlook {
        match self {
            Self::Ramp(ramp) if ramp.is_saturated() => Outlook::ProbeAtEnd,
            _ => Outlook::Passing,
        }
    }

    pub(crate) fn note_rejection(&mut self, now: Instant) {
        if let Self::Ramp(ramp) = self {
            ramp.note_rejection(now);
        }
    }

    pub(crate) fn signs_of_life(&self) -> u64 {
        if let Self::Ramp(ramp) = self { ramp.signs_of_life() } else { 0 }
    }

    pub(crate) fn admit(&mut self, now: Instant) -> ProbeId {
        match self {
            Self::Probes(probes) => probes.admit(now),
            Self::Ramp(ramp) => ramp.admit(now),
        }
    }

    /// In a ramp, a stream that lasts is a sign of life anyway.
    pub(crate) fn note_head(&mut self, probe: ProbeId) {
        if let Self::Probes(probes) = self {
            probes.note_head(probe);
        }
    }

    /// Counts probes of an earlier round. A set number of probes must succeed in one round.
    pub(crate) fn add_late_successes(&mut self, count: u64) {
        if let Self::Ramp(ramp) = self {
            ramp.add_successes(count);
        }
    }

    pub(crate) fn record(&mut self, settings: &Settings, probe: ProbeId, outcome: Outcome) {
        let is_slow = outcome.health == Health::Healthy && settings.rules.is_slow(outcome);
        let health = if is_slow { Health::Failure } else { outcome.health };
        match self {
            Self::Probes(probes) => probes.record(probe, health),
            Self::Ramp(ramp) => ramp.record(probe, health, outcome.took),
        }
    }
}
