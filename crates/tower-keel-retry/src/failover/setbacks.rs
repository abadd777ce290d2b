//! What a pass has met on its way, and what it returns if no member succeeds. No clock is read here.

use std::sync::Arc;

use tower_keel_core::{
    StopReason, Verdict, VerdictKind,
    internal::{
        scope::{Feedback, Heard, Routing, Turn},
        time::{Instant, after, earliest},
    },
};

use super::roster::Standings;
use crate::attempt::Judged;

pub(super) struct Setbacks<Out> {
    /// The seat of the member that failed last, and the verdict on that.
    pub(super) failed: Option<(usize, Verdict)>,
    /// That failure. It is dropped once the call waits for a skipped member, since it may pin a connection.
    pub(super) failure: Option<Judged<Out>>,
    /// Why the members that are left were not asked.
    pub(super) stop: Option<StopReason>,
    /// Of the members that were not sent the request, the one that will take calls again soonest.
    pub(super) refusal: Option<(Instant, Judged<Out>)>,
    /// What a member that was skipped has offered.
    pub(super) unused_turn: Option<Turn>,
    /// Of all members but the one of `failure`.
    others: Outlook,
    /// Of that one.
    own: Outlook,
}

/// When some members can be used again.
#[derive(Clone, Copy, Default)]
pub(super) struct Outlook {
    /// Before this, all of them reject.
    accepts: Option<Instant>,
    /// When one is worth a retry.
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

    fn after_failure(Judged { verdict, heard, .. }: &Judged<impl Sized>, now: Instant) -> Self {
        let wait = verdict.hint().or(verdict.horizon()).unwrap_or_default();
        match heard.rejects_until().map(|(until, _)| until).filter(|&until| until > now) {
            Some(until) => Self::rejects_until(until),
            None if verdict.ends_call().is_some() => {
                Self::rejects_until(after(now, verdict.rest().unwrap_or_default()))
            }
            None => Self {
                invited: verdict
                    .hint()
                    .filter(|_| verdict.kind() == VerdictKind::Throttled)
                    .map(|hint| after(now, hint)),
                turn: heard.turn(),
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

    pub(super) fn add_refusal(&mut self, ends: Instant, refusal: Judged<Out>) {
        if self.refusal.as_ref().is_none_or(|&(soonest, _)| ends < soonest) {
            self.refusal = Some((ends, refusal));
        }
    }

    /// What the retry above should know of all members, given what was `heard` of the `member` whose outcome it gets.
    pub(super) fn feedback(
        &self,
        mut heard: Heard,
        (member, members): (Option<Arc<str>>, Arc<Standings>),
        moves: u32,
    ) -> Heard {
        let Outlook { accepts, hopeful: elsewhere, invited, turn } = self.others;
        let rejects = heard.rejects_until().map(|(own, reason)| {
            Feedback::RejectsUntil(accepts.map_or(own, |at| at.min(own)), reason)
        });
        // Another member's failure must not cost the call the free retry that it had been offered.
        let was_throttled = self.failed.is_some_and(|(_, it)| it.kind() == VerdictKind::Throttled);
        let offers = [turn, heard.turn(), self.unused_turn.filter(|_| was_throttled)];
        let turn = offers
            .into_iter()
            .flatten()
            .find(|turn| turn.is_moving)
            .or(heard.turn())
            .or(turn)
            .map(|turn| Turn { at: elsewhere.map_or(turn.at, |at| at.min(turn.at)), ..turn });
        heard.0.retain(|it| matches!(it, Feedback::Reported | Feedback::Outage));
        heard.0.extend(rejects.into_iter().chain(turn.map(Feedback::ComeBackInTurn)));
        heard.0.push(Feedback::Routed(Routing { member, members, moves, elsewhere, invited }));
        heard
    }
}

impl<Out> Default for Setbacks<Out> {
    fn default() -> Self {
        Self {
            failed: None,
            failure: None,
            stop: None,
            refusal: None,
            unused_turn: None,
            others: Outlook::default(),
            own: Outlook::default(),
        }
    }
}

/// A backend that did not process the attempt has had no load from it.
pub(super) fn is_free_move(verdict: &Verdict) -> bool {
    matches!(verdict.kind(), VerdictKind::Unsent | VerdictKind::Throttled)
        || verdict.is_for_another()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_that_one_member_offered_survives_anothers_failure() {
        let now = Instant::now();
        let turn = Turn {
            accepted: 0,
            is_paced: true,
            most_repeats: 0,
            at: now + std::time::Duration::from_secs(9),
            is_moving: true,
            queued_since: None,
        };
        let heard = Heard(vec![Feedback::ComeBackInTurn(turn)]);
        let throttled = Judged { outcome: (), verdict: Verdict::throttled(), heard };
        let failed = Judged::new((), Verdict::transient());
        let mut setbacks = Setbacks::default();
        setbacks.add_failure(0, throttled, now);
        setbacks.add_failure(1, failed, now);
        let told = setbacks.feedback(Heard::default(), Default::default(), 0).turn().unwrap();
        assert_eq!((told.at, told.is_moving), (now, true));
    }

    #[test]
    fn a_member_whose_failure_ends_a_call_is_worth_no_retry() {
        let now = Instant::now();
        for (verdict, elsewhere) in [(Verdict::broken(), None), (Verdict::transient(), Some(now))] {
            let mut setbacks = Setbacks::default();
            for seat in [0, 1] {
                setbacks.add_failure(seat, Judged::new((), verdict), now);
            }
            assert_eq!(
                setbacks
                    .feedback(Heard::default(), Default::default(), 0)
                    .routing()
                    .unwrap()
                    .elsewhere,
                elsewhere
            );
        }
    }
}
