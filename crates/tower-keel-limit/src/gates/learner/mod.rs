//! When a key's next call may go, by the 429s so far. reference/cooldown.md explains it. No clock is read here.

mod claim;
mod constants;
mod news;
mod pace;
mod pacing;

use tower_keel_core::internal::{
    inspect::Allowance,
    time::{Instant, after},
};

use self::{
    claim::{Claim, Contradictions},
    constants::*,
    pace::{Demand, Pace},
    pacing::Pacing,
};
pub(crate) use self::{
    news::{FleetNews, Throttle},
    pacing::Part,
};
use crate::{
    cost::Cost,
    queue::{Gate, Passage},
    refusals::{Refusals, Stamp},
};

#[derive(Debug, Default)]
pub(crate) struct Learner {
    refusals: Refusals,
    believed_until: Option<Instant>,
    /// Since when the server has accepted nothing.
    blocked_since: Option<Instant>,
    /// Waiting gets nobody through a stalled server, so its callers go and get their 429s.
    pub(crate) has_stalled: bool,
    has_paused: bool,
    /// The most refusals that a call has had and yet been accepted.
    pub(crate) most_repeats: u8,
    /// The share of 429s that slowing down did not lower.
    chance: f64,
    pacing: Option<Pacing>,
    claim: Option<Claim>,
    contradictions: Contradictions,
    /// Callers are giving up.
    pub(crate) is_crowded: bool,
    pub(crate) part: Part,
}

impl Gate for Learner {
    fn opens(&self, start: Instant, _: Cost) -> Instant {
        let Some(pacing) = self.pacing.as_ref().filter(|_| !self.has_stalled) else { return start };
        start.max(pacing.due).max(self.claim.as_ref().and_then(Claim::due).unwrap_or(start))
    }

    fn pass(&mut self, Passage { at, waiters, .. }: Passage) {
        if let Some(pacing) = &mut self.pacing {
            // A fleet takes seconds to correct a start that is too fast.
            let waiters = if self.part.is_in_touch { 0 } else { waiters };
            pacing.pace.demand = Demand { waiters, is_crowded: self.is_crowded };
            pacing.pass(at, self.part, self.is_crowded);
        }
        self.claim.iter_mut().for_each(|claim| claim.sent_since += 1);
    }
}

impl Learner {
    pub(crate) fn is_idle(&self) -> bool {
        self.believed_until.is_none()
    }

    /// Whether it has found a limit, and spaces the calls for it.
    pub(crate) fn is_pacing(&self) -> bool {
        self.pacing.as_ref().is_some_and(|pacing| !pacing.pace.is_given_back) && !self.has_stalled
    }

    /// A call that keeps being refused may be hopeless at any pace, unless others have got through by trying again,
    /// or all are being refused.
    pub(crate) fn paces_repeats(&self) -> bool {
        let is_shut = self.pacing.as_ref().is_some_and(|pacing| pacing.probes + 1 >= CONFIRMING);
        self.most_repeats > 0 || is_shut || self.refusals.accepted() == 0
    }

    /// The calls a second that are let through at present.
    pub(crate) fn rate(&self) -> Option<f64> {
        Some(self.pacing.as_ref().filter(|_| !self.has_stalled)?.rate(self.part, self.is_crowded))
    }

    /// The calls a second that the server has lately taken from this process.
    pub(crate) fn accepted_rate(&self) -> Option<f64> {
        Some(self.pacing.as_ref()?.pace.average * self.part.share)
    }

    /// The whole fleet's limit.
    pub(crate) fn estimate(&self) -> Option<f64> {
        self.pacing.as_ref()?.pace.estimate()
    }

    /// For when nobody waits.
    pub(crate) fn let_go(&mut self, now: Instant) {
        self.is_crowded = false;
        if self.believed_until.is_some_and(|until| until < now) {
            self.forget();
        }
    }

    pub(crate) fn forget(&mut self) {
        *self = Self { part: self.part, ..Self::default() };
    }

    /// Takes in that a call was accepted after so many `repeats`.
    pub(crate) fn accepted(&mut self, repeats: u8) {
        if self.has_stalled {
            self.forget();
        }
        (self.blocked_since, self.most_repeats) = (None, self.most_repeats.max(repeats));
    }

    pub(crate) fn throttled(&mut self, throttle: &Throttle, now: Instant) {
        let Throttle { sent, repeats, .. } = *throttle;
        self.believe(after(now, throttle.hint.unwrap_or_default()));
        self.blocked_since = self.blocked_since.filter(|_| !throttle.is_busy).or(Some(now));
        self.has_stalled |=
            self.blocked_since.is_some_and(|since| sent.at > after(since, STALLED_AFTER));
        // Where a whole batch has been refused once, there are only repeats to go by.
        self.refusals.add(
            sent.number,
            repeats == 0 || self.pacing.is_some() && (repeats == 1 || self.most_repeats > 0),
        );

        let is_hopeless = repeats > u8::from(self.refusals.share() >= 0.5) && !self.paces_repeats();
        let may_be_large = self.most_repeats > 0 && (2..=2 + CONFIRMING).contains(&repeats.into());
        let Some(pacing) = self.pacing.as_mut().filter(|pacing| !pacing.pace.is_given_back) else {
            return self.start_if_confirmed(throttle, now);
        };
        if is_hopeless {
            pacing.pass_over(sent);
            if repeats <= 2 && pacing.pace.was_in_vain(pacing.pace.average) {
                self.note_chance();
            }
            return;
        }
        let Some(accepted) = pacing.throttled(throttle, self.part, now) else { return };
        if pacing.pace.is_given_back {
            return self.note_chance();
        }
        pacing.back_off(throttle, may_be_large, self.part, self.is_crowded, now);
        if accepted >= PLATEAU_CALLS.1 {
            self.chance = 0.0;
        }
    }

    fn start_if_confirmed(&mut self, throttle: &Throttle, now: Instant) {
        let usual = self.chance + EXCESS;
        let explained = f64::from(self.refusals.accepted()) * usual / (1.0 - usual);
        // Pauses keep the share of refusals low, so a second one confirms a limit too.
        let pauses_again = throttle.begins_pause
            && std::mem::replace(&mut self.has_paused, true)
            && self.pacing.is_none();
        let is_confirmed =
            f64::from(self.refusals.telling()) >= f64::from(CONFIRMING) + explained || pauses_again;
        let Some((calls, time)) = throttle.history.filter(|_| is_confirmed) else { return };

        // A burst into a full bucket shows no rate, so it counts only as far as a wave is affordable.
        let feedback = throttle.feedback(now);
        // A fleet takes seconds to correct a start that is too fast.
        let shortest = if self.part.is_in_touch { FEEDBACK.1 } else { feedback * CONFIRMING };
        let affordable = (2.0 + WAVE * calls) / feedback.as_secs_f64();
        let accepted =
            (calls / time.max(shortest).as_secs_f64()).min(affordable).max(1.0) / self.part.share;
        let known = self.pacing.as_ref().map_or(accepted, |pacing| 2.0 * pacing.pace.average);
        self.pacing = Some(Pacing::new(Pace::searching(known, feedback), throttle.latest));
    }

    fn believe(&mut self, from: Instant) {
        self.believed_until = self.believed_until.max(Some(after(from, BELIEVED_FOR)));
    }

    /// Each false alarm makes the next less likely, but leaves room for a limit to show.
    fn note_chance(&mut self) {
        self.chance = self.refusals.share().max(self.chance + EXCESS / 2.0).min(1.0 - 2.0 * EXCESS);
        self.claim = None;
    }

    /// Takes in the headers of the attempt that was `read_by`, after which so many were `sent_since`.
    pub(crate) fn read(
        &mut self,
        reading: Option<Allowance>,
        read_by: Stamp,
        sent_since: u64,
        was_refused: bool,
    ) {
        let is_borne_out = was_refused && reading.is_some_and(|reading| reading.remaining < 1.0);
        if let Some(reading) = reading.filter(|_| !was_refused) {
            self.contradictions.note(reading, read_by.at);
        }
        // In a fleet, the others have used up what was left by the time that it is read.
        if self.contradictions.refute() || self.part.is_in_touch {
            self.claim = None;
        } else if self.is_pacing()
            && self.claim.as_ref().is_none_or(|it| it.read_by.number < read_by.number)
        {
            let believed_until = if is_borne_out {
                self.believed_until
            } else {
                self.claim.as_ref().and_then(|it| it.believed_until)
            };
            self.claim =
                reading.map(|reading| Claim { reading, read_by, believed_until, sent_since });
        }
    }

    /// Takes in `news` of the fleet. With no pace of its own, it starts from the `estimate` of the others.
    pub(crate) fn hear_fleet(&mut self, news: FleetNews, estimate: Option<f64>, latest: Stamp) {
        // A process with a small share may miss a window in which the others get through.
        self.blocked_since.take_if(|_| news.accepted >= PRIOR_CALLS);
        if let Some(estimate) = estimate.filter(|_| news.was_throttled && self.pacing.is_none()) {
            self.pacing = Some(Pacing::new(Pace::searching(estimate, FEEDBACK.0), latest));
        }
        let Some(pacing) = &mut self.pacing else { return };
        let was_given_back = pacing.pace.is_given_back;
        pacing.hear_fleet(news, latest.at);
        // Each process measures at its own moments, and one that has come out far above the others causes most of
        // the 429s. A window's estimates differ for good reason.
        let is_bucket =
            news.was_throttled && news.accepted >= PRIOR_CALLS && !pacing.has_met_window();
        if let Some(others) = estimate.filter(|_| is_bucket) {
            pacing.pace.cap_estimate(others * (1.0 + EXCESS) / (1.0 - self.part.share));
        }
        if pacing.pace.is_given_back && !was_given_back {
            self.note_chance();
        }
        if news.was_throttled {
            self.believe(latest.at);
        }
    }
}
