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

use super::{Latency, Standing, latency::SOONEST_OVERDUE};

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
    number: u64,
    sent: Instant,
    /// It may be waiting in the member's cooldown, so its time says nothing of the backend.
    is_untimed: bool,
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
        let number = standing.flights.add(kind, expected.map(|it| after(sent, it.overdue_after())));
        standing.share.note_asked(call);
        standing.failures.note_sent(sent);
        let patience = standing.outage.note_attempt(kind, sent).filter(|_| asked == Asked::InTurn);
        let (standing, ending) = (Arc::clone(shared), None);
        Self { standing, kind, number, sent, is_untimed, expected, fastest_equal, patience, ending }
    }

    /// When to leave a member that [is hung](Self::is_hung). A probe does so once it is overdue, by the time
    /// that it would take `elsewhere` if no other is known, or once half its time is gone. Any other attempt stays for as long as its `expiry`
    /// leaves time for another answer.
    pub(in crate::failover) fn limit(
        &self,
        expiry: Option<Instant>,
        elsewhere: impl FnOnce() -> Option<Latency>,
    ) -> Option<Instant> {
        let left = expiry.map(|expiry| expiry.saturating_duration_since(self.sent));
        let Some(patience) = self.patience else {
            let overdue = self.expected?.overdue_after();
            let time = left?.saturating_sub(overdue).max(overdue);
            return (time < left?).then(|| self.sent + time);
        };
        let expected = self.expected.or_else(elsewhere)?;
        let half = left.map(|left| left / 2).filter(|&half| half > expected.peak);
        let time = expected.overdue_after().saturating_mul(patience);
        Some(after(self.sent, half.map_or(time, |half| half.min(time))))
    }

    /// Whether other calls confirm that the member hangs. One alone may just be long.
    pub(in crate::failover) fn is_hung(&self) -> bool {
        self.is_silent() && lock(&self.standing).is_down(Instant::now())
    }

    /// Whether the member has answered nobody in the second half of this attempt's wait.
    fn is_silent(&self) -> bool {
        !lock(&self.standing).flights.has_answered_since(self.sent + self.sent.elapsed() / 2)
    }

    pub(in crate::failover) fn end(mut self, ending: Ending) {
        self.ending = Some(ending);
    }

    /// A caller's own timeout shows only as a drop.
    fn ending_of_drop(&self, took: Duration) -> Ending {
        let usual = self.expected.map_or(SOONEST_OVERDUE, |it| it.peak);
        let has_hung = !self.is_untimed && took > usual && self.is_silent();
        if has_hung && !std::thread::panicking() { Ending::Failed } else { Ending::Unknown }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let now = Instant::now();
        let took = now - self.sent;
        let ending = self.ending.unwrap_or_else(|| self.ending_of_drop(took));
        let standing = &mut *lock(&self.standing);
        standing.flights.remove(self.number);
        match ending {
            Ending::Served => {
                let own = (!self.is_untimed).then(|| standing.latencies.add(self.kind, took));
                let pair = own.zip(self.fastest_equal);
                match pair.is_some_and(|(own, equal)| own.is_slow(took, equal)) {
                    true => standing.share.note_bad(),
                    false => standing.share.note_good(),
                }
                standing.note_answer(self.number, now);
            }
            Ending::Declined => {
                standing.share.note_declined();
                standing.note_answer(self.number, now);
            }
            Ending::Overwhelmed => {
                standing.failures.note_failed(false, now);
                standing.share.note_declined();
                standing.note_answer(self.number, now);
            }
            Ending::Failed if self.number > standing.recovered_at => {
                let is_slow = self.ending.is_none() || took >= SOONEST_OVERDUE;
                standing.failures.note_failed(is_slow, now);
                standing.share.note_bad();
                if self.number >= standing.flights.first_unanswered() {
                    let is_overdue = self.expected.is_some_and(|it| took >= it.overdue_after());

                    standing.outage.strike(self.number, self.kind, is_slow, is_overdue);
                    standing.outage.update(standing.flights.overdue(now), now);
                }
            }
            Ending::Failed | Ending::Unknown => {}
        }
    }
}
