//! Dividing the attempts into stretches, and probing a server that is shut.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after, scale};

use super::{
    constants::*,
    news::{FleetNews, Throttle},
    pace::{Pace, Stretch},
};
use crate::refusals::Stamp;

/// This process's part in a fleet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) share: f64,
    /// News of the others comes. If not, it measures by its own calls.
    pub(crate) is_in_touch: bool,
}

impl Default for Part {
    fn default() -> Self {
        Self { share: 1.0, is_in_touch: false }
    }
}

#[derive(Debug)]
pub(super) struct Pacing {
    pub(super) pace: Pace,
    /// When the next call may go.
    pub(super) due: Instant,
    /// The last attempt before the present stretch. Those up to it were out together, and bring no news.
    edge: Stamp,
    /// How many were refused in a row since.
    pub(super) probes: u32,
    was_paused: bool,
    is_probing: bool,
    /// How long the server has been shut in this stretch, and was in the last. A window will be so again.
    shut_for: (Duration, Duration),
    of_fleet: Option<Stretch>,
}

impl Pacing {
    pub(super) fn new(pace: Pace, edge: Stamp) -> Self {
        Self {
            pace,
            due: edge.at,
            edge,
            probes: 0,
            was_paused: false,
            is_probing: true,
            shut_for: Default::default(),
            of_fleet: None,
        }
    }

    /// The calls a second of this process. In a crowd no room may go unused, which is worth more 429s.
    pub(super) fn rate(&self, part: Part, is_crowded: bool) -> f64 {
        self.pace.per_second() * part.share * if is_crowded { 2.0 } else { 1.0 }
    }

    pub(super) fn pass(&mut self, at: Instant, part: Part, is_crowded: bool) {
        // A probe's 429 is to be back before the next call goes.
        let answer = scale(
            self.pace.feedback,
            if std::mem::take(&mut self.is_probing) { 1.0 + EXCESS } else { 0.0 },
        );
        self.due = after(at, gap(self.rate(part, is_crowded)).max(answer));
        self.pace.count(if part.is_in_touch { 0.0 } else { 1.0 }, at);
    }

    pub(super) fn has_met_window(&self) -> bool {
        self.probes >= CONFIRMING || !self.shut_for.1.is_zero()
    }

    /// Takes an attempt for neither accepted nor refused, where that can be done.
    pub(super) fn pass_over(&mut self, sent: Stamp) {
        self.edge.number += u64::from(sent.number == self.edge.number + 1);
    }

    /// Takes in a `throttle`. Returns how many were accepted before it, if it is news.
    pub(super) fn throttled(
        &mut self,
        throttle: &Throttle,
        part: Part,
        now: Instant,
    ) -> Option<f64> {
        let Throttle { sent, latest, .. } = *throttle;
        self.was_paused |= throttle.is_paused;
        let accepted = sent.number.checked_sub(self.edge.number + 1)? as f64;
        if accepted > 0.0 {
            let time = scale(sent.at - self.edge.at, part.share);
            if !part.is_in_touch {
                self.pace.measure(Stretch {
                    accepted,
                    time,
                    probes: self.probes + u32::from(self.was_paused),
                    lag: None,
                });
            }
            self.shut_for = (
                Duration::ZERO,
                if self.has_met_window() { self.shut_for.0 } else { Duration::ZERO },
            );
            (self.edge, self.probes, self.was_paused) = (latest, 0, false);
        } else {
            // A window may have opened at any time since it closed, so the stretch keeps its start.
            (self.edge.number, self.probes, self.shut_for.0) =
                (latest.number, self.probes + 1, now - self.edge.at);
            self.pace.start_over();
            if self.probes > 1 && self.pace.is_on_trial() {
                self.pace.end_trial();
            }
        }
        self.pace.feedback = throttle.feedback(now);
        Some(accepted)
    }

    /// Puts the next call off after a `throttle`. That of a call that `may_be_large` has the others leave it room.
    pub(super) fn back_off(
        &mut self,
        throttle: &Throttle,
        may_be_large: bool,
        part: Part,
        is_crowded: bool,
        now: Instant,
    ) {
        let (shut, shut_before) = self.shut_for;
        let step = gap(self.pace.average * part.share).max(self.pace.feedback);
        let mut backoff = (shut_before / 3).max(if self.probes > 0 {
            step.max(shut * 2 / 3)
        } else {
            Duration::ZERO
        });
        let mut longest = LONGEST_BACKOFF.0;
        if may_be_large && self.pace.helps() {
            // At a low rate, less than this would leave no more room than there is between any two calls.
            longest = longest.max(gap(self.pace.average) * CONFIRMING);
            backoff = backoff
                .max(step * (1 << (throttle.repeats - 1)))
                .max(throttle.hint.unwrap_or_default());
        }
        let longest = if is_crowded { LONGEST_BACKOFF.1 } else { longest };
        let backoff = if self.pace.is_on_trial() { Duration::ZERO } else { backoff.min(longest) };
        let due =
            after(throttle.latest.at, gap(self.rate(part, is_crowded))).max(after(now, backoff));
        // A bucket that is full again is wasted, unless other processes are drawing on it.
        let horizon = throttle.horizon.map_or(Duration::MAX, |it| scale(it, part.share.recip()));
        self.due = due.min(after(now, horizon));
        self.is_probing = !backoff.is_zero();
    }

    /// One process of many sees too few calls to measure by, so each measures the stretches of the whole fleet.
    pub(super) fn hear_fleet(
        &mut self,
        FleetNews { accepted, time, was_throttled }: FleetNews,
        now: Instant,
    ) {
        self.pace.count(accepted.max(0.0), now);
        let new = Stretch { lag: Some(time), ..Stretch::default() };
        let Some(stretch) = self.of_fleet.as_mut().filter(|_| !self.pace.is_given_back) else {
            return self.of_fleet = was_throttled.then_some(new);
        };
        // The first calls through a window that has opened end no stretch.
        let was_open = stretch.accepted >= PRIOR_CALLS;
        // A call counts as accepted until its 429 is in, which may be after the stretch has begun.
        (stretch.accepted, stretch.time) =
            ((stretch.accepted + accepted).max(0.0), stretch.time + time);
        if was_throttled && stretch.accepted < PRIOR_CALLS {
            stretch.probes += 1;
            self.pace.start_over();
        } else if was_throttled && was_open && stretch.time > FEEDBACK.1 {
            self.pace.measure(std::mem::replace(stretch, new));
        }
    }
}

fn gap(rate: f64) -> Duration {
    scale(Duration::from_secs(1), rate.recip()).min(PLATEAU_TIME)
}
