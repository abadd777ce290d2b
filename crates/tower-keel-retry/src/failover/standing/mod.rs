//! How a member has lately been doing. No clock is read here, but by a [`Trial`].

mod failures;
mod flights;
mod latency;
mod outage;
mod record;
mod share;
mod stalls;
mod trial;

use std::time::Duration;

use tower_keel_core::internal::{
    group::Kind,
    time::{Instant, after},
};

use self::{
    failures::Failures,
    record::{Kinds, Record},
    share::Share,
    stalls::Stalls,
};
pub(super) use self::{
    latency::Latency,
    outage::Prober,
    share::{Rank, Round},
    trial::{Asked, Ending, Trial},
};

#[derive(Default)]
pub(super) struct Standing {
    /// Each attempt is in both. One kind may hang while others are answered, and many rare ones may fail together.
    all: Record,
    kinds: Kinds,
    share: Share,
    failures: Failures,
    /// Its last answer was that its account can't serve calls.
    was_spent: bool,
    rests_until: Option<Instant>,
    stalls: Stalls,
}

impl Standing {
    pub(super) fn rank(&self, round: Round) -> Rank {
        self.share.rank(round, self.all.flights.len(), self.failures.are_many())
    }

    pub(super) fn latency(&self, kind: Kind) -> Option<Latency> {
        self.kinds.latency(kind)
    }

    pub(super) fn is_succeeding(&self, now: Instant) -> bool {
        // Before its first answer, the time at which a call is overdue is a guess, and no reason to lose one.
        let hangs =
            !self.all.flights.is_unheard() && self.all.flights.overdue(now).nth(1).is_some();
        self.failures.are_few(now) && !self.is_resting(now) && !hangs
    }

    /// For how long it has been out of order, if a call of this `kind` is to ask it last.
    pub(super) fn spares(&mut self, kind: Kind, prober: Prober, now: Instant) -> Option<Duration> {
        if self.is_resting(now) {
            return Some(Duration::MAX);
        }
        let spares =
            |it: &mut Record| it.is_down(now).then(|| it.outage.spares(kind, prober, now))?;
        self.records(kind).into_iter().filter_map(spares).max()
    }

    /// A member that has no cooldown rests as a whole, once a second answer has confirmed the first.
    pub(super) fn note_rest(&mut self, rest: Option<Duration>, now: Instant) {
        self.rests_until = rest.filter(|_| self.was_spent).map(|rest| after(now, rest));
        self.was_spent = rest.is_some();
    }

    /// Its answer's head was good, but the body did not come.
    pub(super) fn note_stall(&mut self, now: Instant) {
        self.stalls.add(self.all.flights.sent(), now);
    }

    fn is_resting(&self, now: Instant) -> bool {
        self.rests_until.max(self.stalls.rests_until) > Some(now)
    }

    fn records(&mut self, kind: Kind) -> [&mut Record; 2] {
        [&mut self.all, self.kinds.record(kind)]
    }
}
