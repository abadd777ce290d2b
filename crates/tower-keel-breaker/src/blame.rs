//! Whom an open circuit shuts out: only the groups of requests that have been seen to fail.

use std::{num::NonZeroU16, time::Duration};

use tower_keel_core::{
    Health, Rejected,
    internal::{
        group::{EntryId, Group, Groups},
        time::{Instant, after},
    },
};

use crate::{streak::Streak, trip::Outcome};

/// A group's *score* rises by one with each failure, and falls by this much with each success.
const SUCCESS_WEIGHT: i8 = 4;
const HIGHEST_SCORE: i8 = 20;
/// One failure is about one request.
const CONFIRMED: u8 = 2;
/// A closed circuit tells groups apart for this long after a failure, which outlasts the first backoffs.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Blame {
    groups: Groups<Record>,
    last_failure: Option<Instant>,
    last_success: Option<Instant>,
    last_sweep: Option<Instant>,
    /// The first failures of calls that were admitted while it was quiet, and so have no group.
    unlabelled: u8,
    /// Some request was in another than the default group.
    tells_apart: bool,
}

/// An admitted attempt's group, and its number in that.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(2))] // It is in every call's future, as are the ids of watches and probes.
pub(crate) struct Label(EntryId, NonZeroU16);

#[derive(Debug, Default)]
struct Record {
    score: i8,
    last_answer: Option<Instant>,
    admitted: u16,
    /// The number of the last attempt in a *run*: failures with no other attempt admitted between them.
    run_ends: u16,
    run: u8,
    /// How many of those were the first failure of their call.
    calls_in_run: u8,
    streak: Streak,
}

impl Blame {
    pub(crate) fn is_quiet(&self) -> bool {
        self.last_failure.is_none()
    }

    pub(crate) fn tells_apart(&self) -> bool {
        self.tells_apart
    }

    /// For a closed circuit.
    pub(crate) fn forget_the_old(&mut self, now: Instant) {
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| now <= after(at, REMEMBERED_FOR));
        if !is_recent(self.last_failure) {
            *self = Self::default();
        } else if !is_recent(self.last_sweep) {
            // A group that succeeds keeps its entry too, or it would have to share one with those that fail.
            self.groups.0.retain(|_, record| is_recent(record.last_answer));
            self.last_sweep = Some(now);
        }
    }

    pub(crate) fn accuses(&mut self, group: Group) -> bool {
        !self.tells_apart && group == Group::default()
            || self.groups.place(group, Record::default).1.score >= CONFIRMED as i8
    }

    /// For a closed circuit, which may shut `group` out all the same.
    pub(crate) fn admit(&mut self, group: Group, now: Instant) -> Result<(), Rejected> {
        self.groups.place(group, Record::default).1.streak.admit(now)
    }

    pub(crate) fn label(&mut self, group: Group) -> Label {
        self.tells_apart |= group != Group::default();
        let (id, record) = self.groups.place(group, Record::default);
        let number = NonZeroU16::new(record.admitted.wrapping_add(1)).unwrap_or(NonZeroU16::MIN);
        record.admitted = number.get();
        Label(id, number)
    }

    /// Returns whether it is a failure in an outage of its group: other calls are failing too, or the
    /// backend keeps saying that it is not there.
    pub(crate) fn record(&mut self, label: Option<Label>, outcome: Outcome, now: Instant) -> bool {
        let has_failed = outcome.health == Health::Failure;
        self.last_failure = self.last_failure.max(has_failed.then_some(now));
        let has_succeeded = outcome.health == Health::Healthy;
        self.last_success = self.last_success.max(has_succeeded.then_some(now));
        let Some((record, number)) =
            label.and_then(|Label(id, number)| Some((self.groups.0.get_mut(&id)?, number.get())))
        else {
            self.unlabelled = self.unlabelled.saturating_add(outcome.is_first_failure.into());
            return false;
        };
        record.last_answer = Some(now);
        if !has_failed {
            if has_succeeded {
                record.score = (record.score - SUCCESS_WEIGHT).max(-HIGHEST_SCORE);
                record.streak.succeeded(number);
            }
            return false;
        }
        record.streak.failed(number, self.last_success, now);
        record.score = (record.score + 1).min(HIGHEST_SCORE);
        let ahead = number.wrapping_sub(record.run_ends).cast_signed();
        if ahead > 1 {
            (record.run, record.calls_in_run) = (0, 0);
        }
        if number == 1 && record.run == 0 {
            record.calls_in_run = self.unlabelled;
        }
        record.run_ends = if ahead > 0 { number } else { record.run_ends };
        record.run = record.run.saturating_add(1);
        record.calls_in_run = record.calls_in_run.saturating_add(outcome.is_first_failure.into());
        record.calls_in_run >= CONFIRMED || outcome.is_unavailable && record.run >= CONFIRMED
    }
}
