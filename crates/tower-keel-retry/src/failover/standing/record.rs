//! A member's attempts and its outage, for one kind of request or for all.

use tower_keel_core::internal::{group::Kind, time::Instant};

use super::{
    flights::Flights,
    latency::Latency,
    outage::{Outage, Strike},
};

/// So many kinds have a record of their own, and all others share one.
const MOST_KINDS: usize = 32;

#[derive(Default)]
pub(super) struct Record {
    pub(super) flights: Flights,
    pub(super) outage: Outage,
    /// Not kept for all kinds together.
    pub(super) latency: Option<Latency>,
    /// The number of the attempt whose answer ended the last outage.
    recovered_at: u64,
}

/// What else an answer shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum News {
    Recovered,
    /// Older attempts are overdue all the same.
    OthersAreStuck,
}

impl Record {
    pub(super) fn is_down(&mut self, now: Instant) -> bool {
        self.outage.update(self.flights.overdue(now), now)
    }

    pub(super) fn note_answer(&mut self, number: u64, now: Instant) -> Option<News> {
        let has_stuck_calls = self.flights.note_answer(number, now);
        if std::mem::take(&mut self.outage).is_confirmed(now) {
            self.recovered_at = number;
            return Some(News::Recovered);
        }
        has_stuck_calls.then_some(News::OthersAreStuck)
    }

    /// Returns whether it counts. The failures of an outage say nothing of the time after it.
    pub(super) fn note_failure(&mut self, number: u64, strike: Strike, now: Instant) -> bool {
        if !self.flights.has_answered_newer_than(number) {
            self.outage.strike(number, strike);
            self.is_down(now);
        }
        number > self.recovered_at
    }
}

#[derive(Default)]
pub(super) struct Kinds(Vec<(Kind, Record)>);

impl Kinds {
    pub(super) fn latency(&self, kind: Kind) -> Option<Latency> {
        self.0.get(self.place(kind))?.1.latency
    }

    pub(super) fn record(&mut self, kind: Kind) -> &mut Record {
        let place = self.place(kind);
        if place == self.0.len() {
            self.0.push((kind, Record::default()));
        }
        &mut self.0[place].1
    }

    fn place(&self, kind: Kind) -> usize {
        let known = self.0.iter().position(|(known, _)| *known == kind);
        known.unwrap_or(self.0.len().min(MOST_KINDS))
    }
}
