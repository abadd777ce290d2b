//! The pause that a server has asked for.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after, scale};
use tower_keel_fleet::internal::LONGEST_PAUSE;

use crate::queue::{Gate, Passage};

/// Where no rate spaces them, the calls that waited are *spread* over this share of the pause's length.
const SPREAD: f64 = 0.2;

#[derive(Debug, Default)]
pub(crate) struct Pause {
    pub(crate) spreads: bool,
    until: Option<Instant>,
    length: Duration,
    /// How many pauses have begun since the queue was last empty. Each shortens the spread.
    in_a_row: u32,
    /// When the next call of the spread goes.
    next: Option<Instant>,
    /// Until then the quota is spent, so nobody should wait for the pause to end.
    rests_until: Option<Instant>,
}

impl Pause {
    /// Pauses for `hint`, unless a pause that ends later is on. Returns the end.
    pub(crate) fn extend(&mut self, now: Instant, hint: Duration) -> Instant {
        let hint = hint.min(LONGEST_PAUSE);
        if self.end(now).is_none() {
            self.clear();
            self.in_a_row = self.in_a_row.saturating_add(1);
        }
        self.length = self.length.max(hint);
        let until = after(now, hint);
        *self.until.insert(self.until.map_or(until, |known| known.max(until)))
    }

    /// Rests for `time`. Returns the end of the pause.
    pub(crate) fn rest(&mut self, now: Instant, time: Duration) -> Instant {
        let until = self.extend(now, time);
        *self.rests_until.insert(until)
    }

    pub(crate) fn end_of_rest(&self, now: Instant) -> Option<Instant> {
        self.rests_until.filter(|&until| until > now)
    }

    pub(crate) fn clear(&mut self) {
        *self = Self { spreads: self.spreads, in_a_row: self.in_a_row, ..Self::default() };
    }

    /// The end, unless that has come.
    pub(crate) fn end(&self, now: Instant) -> Option<Instant> {
        self.until.filter(|&until| until > now)
    }

    pub(crate) fn note_nobody_waits(&mut self, now: Instant) {
        (self.next, self.in_a_row) = (None, self.end(now).is_some().into());
    }

    /// The spread is a courtesy, and takes at most half of the time that a call has left. This is when a
    /// call that can wait until `latest` has had enough of it.
    pub(crate) fn end_of_courtesy(&self, latest: Instant) -> Option<Instant> {
        let until = self.until.filter(|_| self.spreads)?;
        Some(until + latest.saturating_duration_since(until) / 2)
    }
}

impl Gate for Pause {
    fn opens(&self, start: Instant, _: u64) -> Instant {
        self.until.max(self.next).map_or(start, |opens| opens.max(start))
    }

    fn pass(&mut self, Passage { at, latest, waiters, .. }: Passage) {
        self.next = self.until.zip(self.end_of_courtesy(latest)).map(|(until, enough)| {
            let end = enough.min(until + scale(self.length, SPREAD) / self.in_a_row.max(1));
            at + end.saturating_duration_since(at).div_f64(waiters as f64 + 1.0)
        });
    }
}
