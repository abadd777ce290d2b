//! Which members a request may still go to.

use tower_keel_core::{
    Verdict,
    internal::{
        affinity::{Affinity, Claim},
        protocol::{Effect, Reach},
    },
};

use super::roster::Roster;

/// One pass's part in a request's [`Affinity`].
pub(super) struct Claims {
    pub(super) affinity: Option<Affinity>,
    pub(super) effect: Effect,
}

impl Claims {
    pub(super) fn allow<S>(&self, roster: &Roster<S>, seat: usize) -> bool {
        self.affinity.as_ref().is_none_or(|affinity| affinity.allows(&roster.claim(seat)))
    }

    /// The claim is made before the outcome is known, since a timeout above may drop the attempt.
    pub(super) fn note_sent<S>(&self, roster: &Roster<S>, seat: usize) {
        if let (Some(affinity), Effect::KeyedWrite) = (&self.affinity, self.effect) {
            affinity.add(roster.claim(seat));
        }
    }

    pub(super) fn note_outcome<S>(&self, roster: &Roster<S>, seat: usize, verdict: &Verdict) {
        let Some(affinity) = &self.affinity else { return };
        match (verdict.reach(), self.effect) {
            (_, Effect::KeyedWrite) if !verdict.may_have_been_processed() => {
                affinity.withdraw(&roster.claim(seat))
            }
            (Reach::Conflict, _) => affinity.add(Claim { service: None, ..roster.claim(seat) }),
            _ => {}
        }
    }

    /// Whether the request can go to no other member than `seat`, whose attempt ended with `verdict`.
    pub(super) fn keep_at<S>(&self, roster: &Roster<S>, seat: usize, verdict: &Verdict) -> bool {
        let mut others = (0..roster.seats.len()).filter(|&other| other != seat).peekable();
        others.peek().is_some()
            && (verdict.reach() == Reach::Conflict
                || !others.any(|other| self.allow(roster, other)))
    }
}
