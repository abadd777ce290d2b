//! What a pass has met on its way, and what it returns if no member succeeds. No clock is read here.

use tower_keel_core::{
    RejectReason, StopReason, Verdict, VerdictKind,
    internal::{
        protocol::Timing,
        route::Route,
        scope::{Notice, Pass, Turn},
        time::{Instant, after, earliest},
    },
};

use crate::attempt::Judged;

pub(super) struct Setbacks<Out> {
    /// The seat of the member that failed last, and the verdict on that.
    pub(super) failed: Option<(usize, Verdict)>,
    /// That failure. It is dropped once the call waits for a skipped member, since it may pin a connection.
    pub(super) failure: Option<Judged<Out>>,
    /// Why the members that are left were not asked.
    pub(super) stop: Option<StopReason>,
    /// Of the members that were not sent the request, the one that will take calls again soonest.
    pub(super) refusal: Option<(Instant, Refusal<Out>)>,
    /// Of all members but the one of `failure`.
    others: Outlook,
    /// Of that one.
    own: Outlook,
}

pub(super) enum Refusal<Out> {
    Given(Judged<Out>),
    /// The member is being left alone, since its quota is spent.
    Resting,
}

/// When some members can be used again.
#[derive(Clone, Copy, Default)]
pub(super) struct Outlook {
    /// Before this, all of them reject.
    accepts: Option<Instant>,
    /// When one is worth a retry. One that rejects for now is not: a call does not sleep for a probe.
    hopeful: Option<Instant>,
    /// When one that throttled the call has asked it to come back.
    invited: Option<Instant>,
    turn: Option<Turn>,
}

impl Outlook {
    pub(super) fn hopeful(at: Instant, now: Instant) -> Self {
        Self { accepts: Some(now), hopeful: Some(at), ..Self::default() }
    }

    pub(super) fn rejects_until(until: Instant) -> Self {
        Self { accepts: Some(until), ..Self::default() }
    }

    fn after_failure(Judged { verdict, notice, .. }: &Judged<impl Sized>, now: Instant) -> Self {
        let wait = verdict.hint().or(verdict.horizon()).unwrap_or_default();
        match notice.map(|notice| notice.until).filter(|&until| until > now) {
            Some(until) => Self::rejects_until(until),
            None if verdict.ends_call().is_some() => Self::rejects_until(now),
            None => Self {
                invited: verdict
                    .hint()
                    .filter(|_| verdict.kind() == VerdictKind::Throttled)
                    .map(|hint| after(now, hint)),
                turn: notice.and_then(|notice| notice.turn),
                ..Self::hopeful(after(now, wait), now)
            },
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            accepts: earliest(self.accepts, other.accepts),
            hopeful: earliest(self.hopeful, other.hopeful),
            invited: earliest(self.invited, other.invited),
            turn: self.turn.or(other.turn),
        }
    }
}

impl<Out> Setbacks<Out> {
    pub(super) fn add(&mut self, outlook: Outlook) {
        self.others = self.others.or(outlook);
    }

    pub(super) fn add_failure(&mut self, seat: usize, failure: Judged<Out>, now: Instant) {
        self.add(self.own);
        self.own = Outlook::after_failure(&failure, now);
        (self.failed, self.failure) = (Some((seat, failure.verdict)), Some(failure));
    }

    pub(super) fn add_refusal(&mut self, ends: Instant, refusal: Refusal<Out>) {
        if self.refusal.as_ref().is_none_or(|&(soonest, _)| ends < soonest) {
            self.refusal = Some((ends, refusal));
        }
    }

    /// What the retry above should know of all members, given the notice of the one whose outcome it gets.
    pub(super) fn notice(&self, own: Option<Notice>, route: Route, now: Instant) -> Notice {
        let own = own.unwrap_or(Notice::new(now, RejectReason::CircuitOpen));
        let elsewhere = self.others.hopeful;
        let sooner =
            |turn: Turn| Turn { at: elsewhere.map_or(turn.at, |at| at.min(turn.at)), ..turn };
        Notice {
            until: self.others.accepts.map_or(own.until, |accepts| accepts.min(own.until)),
            // Another member's failure must not cost the call the free retry that it had been offered.
            turn: own.turn.or(self.others.turn).map(sooner),
            pass: Some(Pass { route, elsewhere, invited: self.others.invited }),
            ..own
        }
    }
}

impl<Out> Default for Setbacks<Out> {
    fn default() -> Self {
        Self {
            failed: None,
            failure: None,
            stop: None,
            refusal: None,
            others: Outlook::default(),
            own: Outlook::default(),
        }
    }
}

/// A backend that did not process the attempt has had no load from it.
pub(super) fn is_free_move(verdict: &Verdict) -> bool {
    matches!(verdict.kind(), VerdictKind::Unsent | VerdictKind::Throttled)
        || matches!(verdict.timing(), Timing::Elsewhere | Timing::Refused)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_that_one_member_offered_survives_anothers_failure() {
        let now = Instant::now();
        let turn = Turn {
            at: now + std::time::Duration::from_secs(9),
            is_moving: true,
            keeps_place: true,
        };
        let notice = Notice { turn: Some(turn), ..Notice::new(now, RejectReason::Cooldown) };
        let throttled = Judged { outcome: (), verdict: Verdict::throttled(), notice: Some(notice) };
        let failed = Judged { outcome: (), verdict: Verdict::transient(), notice: None };
        let mut setbacks = Setbacks::default();
        setbacks.add_failure(0, throttled, now);
        setbacks.add_failure(1, failed, now);
        let told = setbacks.notice(None, Route::DIRECT, now).turn.unwrap();
        assert_eq!((told.at, told.keeps_place), (now, true));
    }

    #[test]
    fn a_member_whose_failure_ends_a_call_is_worth_no_retry() {
        let now = Instant::now();
        for (verdict, elsewhere) in [(Verdict::broken(), None), (Verdict::transient(), Some(now))] {
            let mut setbacks = Setbacks::default();
            for seat in [0, 1] {
                setbacks.add_failure(seat, Judged { outcome: (), verdict, notice: None }, now);
            }
            assert_eq!(
                setbacks.notice(None, Route::DIRECT, now).pass.unwrap().elsewhere,
                elsewhere
            );
        }
    }
}
