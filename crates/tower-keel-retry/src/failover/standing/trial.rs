//! One attempt at a member, as that one's standing counts it.

use std::{sync::Arc, time::Duration};

use tower_keel_core::{
    Health, Verdict, VerdictKind,
    internal::{
        group::Kind,
        sync::{Mutex, lock},
        time::{Instant, after},
    },
};

use super::{
    Latency, Standing,
    latency::{FIRST_OVERDUE, SOONEST_OVERDUE},
    outage::Strike,
    record::News,
};

/// What the end of an attempt says of its member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::failover) enum Ending {
    Served,
    /// It answered, but with a no or a time to come back.
    Declined,
    /// It throttled the call, and nothing holds further ones back.
    Overwhelmed,
    Failed,
    Unknown,
}

impl Ending {
    /// A throttled attempt `is_guided` if there is a hint or a rate to go by.
    pub(in crate::failover) fn of(verdict: &Verdict, is_guided: bool) -> Self {
        match (verdict.health(), verdict.kind()) {
            (Health::Failure, _) => Self::Failed,
            (Health::Healthy, VerdictKind::Success) => Self::Served,
            (_, VerdictKind::Throttled) if !is_guided => Self::Overwhelmed,
            (Health::Healthy, _) | (_, VerdictKind::Throttled) => Self::Declined,
            _ => Self::Unknown,
        }
    }
}

/// How a call has come to a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::failover) enum Asked {
    InTurn,
    /// It had been put off, but no other has served the call.
    Last,
    /// The call may wait in the member's cooldown.
    AfterWaiting,
}

/// It counts as in flight until it is dropped.
pub(in crate::failover) struct Trial {
    standing: Arc<Mutex<Standing>>,
    kind: Kind,
    /// In the record of all kinds, and in that of its own.
    numbers: [u64; 2],
    sent: Instant,
    /// It may be waiting in the member's cooldown, so its time says nothing of the backend.
    is_untimed: bool,
    /// The member has never answered.
    is_first_contact: bool,
    /// The member's own for this kind, or else its fastest equal's.
    expected: Option<Latency>,
    fastest_equal: Option<Latency>,
    /// For a probe that may hang, how many times the usual limit it gets.
    patience: Option<u32>,
    ending: Option<Ending>,
}

impl Trial {
    pub(in crate::failover) fn begin(
        shared: &Arc<Mutex<Standing>>,
        (call, kind): (u64, Kind),
        fastest_equal: Option<Latency>,
        asked: Asked,
    ) -> Self {
        let (sent, mut standing, is_untimed) =
            (Instant::now(), lock(shared), asked == Asked::AfterWaiting);
        let expected = standing.latency(kind).or(fastest_equal).filter(|_| !is_untimed);
        let is_first_contact = !is_untimed && standing.all.flights.is_unheard();
        let overdue = expected
            .map(Latency::overdue_after)
            .or(is_first_contact.then_some(FIRST_OVERDUE))
            .map(|time| after(sent, time));
        let numbers = standing.records(kind).map(|it| it.flights.add(kind, overdue));
        standing.share.note_asked(call);
        standing.failures.note_sent(sent);
        let [of_all, of_kind] = standing.records(kind).map(|it| it.outage.note_attempt(kind, sent));
        let patience = of_all.max(of_kind).filter(|_| asked == Asked::InTurn);
        let (standing, ending) = (Arc::clone(shared), None);
        Self {
            standing,
            kind,
            numbers,
            sent,
            is_untimed,
            is_first_contact,
            expected,
            fastest_equal,
            patience,
            ending,
        }
    }

    /// When the call is to move on. A probe does once it is overdue, going by the latency `elsewhere` if no other is
    /// known. Any attempt that is overdue does while its `expiry` leaves time for another answer.
    pub(in crate::failover) fn limit(
        &self,
        expiry: Option<Instant>,
        elsewhere: impl FnOnce() -> Option<Latency>,
    ) -> Option<Instant> {
        let left = expiry
            .filter(|_| !self.is_untimed)
            .map(|expiry| expiry.saturating_duration_since(self.sent));
        let for_deadline = left.and_then(|left| {
            let overdue = self.expected.map(Latency::overdue_after);
            let time = match overdue {
                _ if self.patience.is_some() => left / 2,
                Some(overdue) => left.saturating_sub(overdue).max(overdue),
                None => self.is_first_contact.then(|| left - left / 4)?,
            };
            (time < left).then_some(time)
        });
        let for_probe = self.patience.and_then(|patience| {
            Some(self.expected.or_else(elsewhere)?.overdue_after().saturating_mul(patience))
        });
        Some(after(self.sent, for_deadline.into_iter().chain(for_probe).min()?))
    }

    pub(in crate::failover) fn is_probe(&self) -> bool {
        self.patience.is_some()
    }

    pub(in crate::failover) fn end(mut self, ending: Ending) {
        self.ending = Some(ending);
    }

    /// Whether the member has answered nobody in the second half of this attempt's wait. Only its own kind counts,
    /// unless that has never been answered, as a long poll may not be.
    fn is_unanswered(&self, standing: &mut Standing, now: Instant) -> bool {
        let [all, own] = standing.records(self.kind);
        let record = if own.latency.is_some() { own } else { all };
        !record.flights.has_answered_since(self.sent + (now - self.sent) / 2)
    }

    /// A caller's own timeout shows only as a drop.
    fn ending_of_drop(&self, standing: &mut Standing, now: Instant) -> Ending {
        let usual = self.expected.map_or(SOONEST_OVERDUE, |it| it.peak);
        let has_hung =
            !self.is_untimed && now - self.sent > usual && self.is_unanswered(standing, now);
        if has_hung && !std::thread::panicking() { Ending::Failed } else { Ending::Unknown }
    }

    fn note_success(&self, standing: &mut Standing, took: Duration) {
        standing.failures.note_served();
        let latency = &mut standing.kinds.record(self.kind).latency;
        let own = (!self.is_untimed).then(|| *latency.insert(Latency::with(*latency, took)));
        let is_latest = !standing.failures.came_since(self.sent)
            && !standing.all.flights.has_older_than(self.numbers[0]);
        match own.zip(self.fastest_equal).is_some_and(|(own, equal)| own.is_slow(took, equal)) {
            true => standing.share.note_bad(),
            // Among many failures, a success shows no recovery unless it comes after them all.
            false if standing.failures.are_many() && !is_latest => {}
            false => standing.share.note_good(),
        }
    }

    fn note_failure(&self, standing: &mut Standing, now: Instant) {
        let (took, [all, own]) = (now - self.sent, standing.records(self.kind));
        let is_slow = self.ending.is_none() || took >= SOONEST_OVERDUE;
        let is_overdue = self.expected.is_some_and(|it| took >= it.overdue_after());
        let strike = Strike { kind: self.kind, is_slow, is_overdue };
        if all.note_failure(self.numbers[0], strike, now)
            & own.note_failure(self.numbers[1], strike, now)
        {
            // A caller who has left early may have been impatient. That alone must not cost others their free move.
            if self.ending.is_some() || is_overdue || standing.kinds.record(self.kind).is_down(now)
            {
                standing.failures.note_failed(is_slow, now);
            }
            standing.share.note_bad();
        }
    }

    fn note_answer(&self, standing: &mut Standing, now: Instant) {
        let [all, own] = standing.records(self.kind);
        let news = [all.note_answer(self.numbers[0], now), own.note_answer(self.numbers[1], now)];
        if news.contains(&Some(News::Recovered)) {
            standing.share.forgive();
        } else if news[0] == Some(News::OthersAreStuck) {
            standing.share.note_bad();
        }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let (now, standing) = (Instant::now(), &mut *lock(&self.standing));
        for (record, number) in standing.records(self.kind).into_iter().zip(self.numbers) {
            record.flights.remove(number);
        }
        match self.ending.unwrap_or_else(|| self.ending_of_drop(standing, now)) {
            Ending::Unknown => return,
            Ending::Failed => return self.note_failure(standing, now),
            Ending::Served => self.note_success(standing, now - self.sent),
            Ending::Declined => standing.share.note_declined(),
            Ending::Overwhelmed => {
                standing.failures.note_failed(false, now);
                standing.share.note_declined();
            }
        }
        self.note_answer(standing, now);
    }
}
