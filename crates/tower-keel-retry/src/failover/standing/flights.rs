//! The attempts that a member has yet to answer.

use std::collections::BTreeMap;

use tower_keel_core::internal::{group::Kind, time::Instant};

/// The oldest of them are enough to show a hang.
const LOOKED_AT: usize = 64;

#[derive(Default)]
pub(super) struct Flights {
    /// By their numbers, with the time at which each is overdue.
    out: BTreeMap<u64, (Kind, Option<Instant>)>,
    sent: u64,
    /// When the member last answered, and how many attempts it had been sent by then.
    last_answer: Option<(Instant, u64)>,
    /// The highest number of an attempt that it has answered.
    answered: u64,
}

impl Flights {
    pub(super) fn len(&self) -> usize {
        self.out.len()
    }

    /// Returns the attempt's number.
    pub(super) fn add(&mut self, kind: Kind, overdue: Option<Instant>) -> u64 {
        self.sent += 1;
        self.out.insert(self.sent, (kind, overdue));
        self.sent
    }

    pub(super) fn remove(&mut self, number: u64) {
        self.out.remove(&number);
    }

    /// Also writes off the attempts that are overdue although the member answers. Returns whether there were any.
    pub(super) fn note_answer(&mut self, number: u64, now: Instant) -> bool {
        (self.last_answer, self.answered) = (Some((now, self.sent)), self.answered.max(number));
        let before = self.len();
        while let Some(oldest) = self.out.first_entry()
            && oldest.get().1.is_some_and(|overdue| overdue <= now)
        {
            oldest.remove();
        }
        self.len() < before
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    pub(super) fn has_older_than(&self, number: u64) -> bool {
        self.out.range(..number).next().is_some()
    }

    pub(super) fn is_unheard(&self) -> bool {
        self.last_answer.is_none()
    }

    pub(super) fn has_answered_since(&self, time: Instant) -> bool {
        self.last_answer.is_some_and(|(at, _)| at > time)
    }

    pub(super) fn has_answered_newer_than(&self, number: u64) -> bool {
        self.answered > number
    }

    /// The kinds of those attempts since the member's last answer that are overdue.
    pub(super) fn overdue(&self, now: Instant) -> impl Iterator<Item = Kind> + Clone {
        let first = self.last_answer.map_or(0, |(_, sent)| sent + 1);
        let unanswered = self.out.range(first..).take(LOOKED_AT);
        unanswered.filter_map(move |(_, &(kind, at))| (at? <= now).then_some(kind))
    }
}
