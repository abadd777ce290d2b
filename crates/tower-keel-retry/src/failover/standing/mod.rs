//! How a member has lately been doing.

mod failures;
mod flights;
mod latency;
mod outage;
mod share;
mod trial;

use std::time::Duration;

use tower_keel_core::internal::{
    group::Kind,
    time::{Instant, after},
};

use self::{
    failures::Failures, flights::Flights, latency::Latencies, outage::Outage, share::Share,
};
pub(super) use self::{
    latency::Latency,
    outage::Prober,
    share::{Rank, Round},
    trial::{Asked, Ending, Trial},
};

#[derive(Default)]
pub(super) struct Standing {
    flights: Flights,
    latencies: Latencies,
    outage: Outage,
    share: Share,
    failures: Failures,
    /// The number of the attempt whose answer ended its last outage.
    recovered_at: u64,
    /// Its last answer was that its account can't serve calls.
    was_spent: bool,
    rests_until: Option<Instant>,
}

impl Standing {
    pub(super) fn rank(&self, round: Round) -> Rank {
        self.share.rank(round, self.flights.len())
    }

    pub(super) fn latency(&self, kind: Kind) -> Option<Latency> {
        self.latencies.of(kind)
    }

    pub(super) fn is_succeeding(&self, now: Instant) -> bool {
        self.failures.are_few(now) && self.flights.overdue(now).nth(1).is_none()
    }

    /// For how long it has been out of order, if a call of this `kind` is to ask it last.
    pub(super) fn spares(&mut self, kind: Kind, prober: Prober, now: Instant) -> Option<Duration> {
        if self.rests_until.is_some_and(|until| until > now) {
            return Some(Duration::MAX);
        }
        self.is_down(now).then(|| self.outage.spares(kind, prober, now))?
    }

    fn is_down(&mut self, now: Instant) -> bool {
        self.outage.update(self.flights.overdue(now), now)
    }

    /// A member that has no cooldown rests as a whole, once a second answer has confirmed the first.
    pub(super) fn note_rest(&mut self, rest: Option<Duration>, now: Instant) {
        self.rests_until = rest.filter(|_| self.was_spent).map(|rest| after(now, rest));
        self.was_spent = rest.is_some();
    }

    fn note_answer(&mut self, number: u64, now: Instant) {
        let has_stuck_calls = self.flights.note_answer(now);
        if std::mem::take(&mut self.outage).is_confirmed(now) {
            // The failures of an outage say nothing of the time after it.
            self.recovered_at = number;
            self.share.forgive();
        } else if has_stuck_calls {
            self.share.note_bad();
        }
    }
}
