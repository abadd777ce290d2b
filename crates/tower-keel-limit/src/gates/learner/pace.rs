//! From the calls that a server has accepted to the speed of the next. Rates are in calls a second.
//!
//! A *stretch* lies between two moments at which the server had no room, so its *average* is the limit, unless
//! the server's bucket overflowed. As in TCP's CUBIC, the pace then starts a little below the *estimate*, stays
//! near it for a *plateau*, and rises ever faster until the next 429.

use std::time::Duration;

use tower_keel_core::internal::time::Instant;

use super::constants::*;

#[derive(Debug)]
pub(super) struct Pace {
    pub(super) average: f64,
    /// Infinite until a stretch has been measured.
    estimate: f64,
    plateau: f64,
    /// How long a 429 takes to come back.
    pub(super) feedback: Duration,
    /// The recent stretches that were short, and the highest average among them.
    in_vain: (u32, f64),
    trial: Trial,
    /// The 429s are put down to chance, and change nothing.
    pub(super) is_given_back: bool,
    pub(super) demand: Demand,
    /// The calls since the last 429.
    calls: f64,
    /// When the first and the last of them went.
    span: Option<(Instant, Instant)>,
}

/// At a low rate, a true limit gives stretches of a few calls just as chance does. So a *trial* sends calls right
/// after a 429, each as soon as the last could have been refused. A true limit has no room for them.
#[derive(Clone, Copy, Debug)]
enum Trial {
    /// After so many more such stretches.
    DueIn(u32),
    /// It is under way.
    Accepted(f64),
}

/// How things stood with the callers when the last call went.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    pub(super) waiters: usize,
    pub(super) is_crowded: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stretch {
    pub(super) accepted: f64,
    pub(super) time: Duration,
    /// How many probes were refused before its first call was accepted.
    pub(super) probes: u32,
    /// For a whole fleet's, how long its news takes. Such a stretch has 429s within it.
    pub(super) lag: Option<Duration>,
}

impl Pace {
    /// It starts at the rate that the server is known to have `accepted`, and rises quickly.
    pub(super) fn searching(accepted: f64, feedback: Duration) -> Self {
        Self {
            average: accepted / 2.0,
            estimate: f64::INFINITY,
            plateau: PLATEAU_CALLS.0,
            feedback,
            in_vain: (0, 0.0),
            trial: Trial::DueIn(1),
            is_given_back: false,
            demand: Demand::default(),
            calls: 0.0,
            span: None,
        }
    }

    pub(super) fn estimate(&self) -> Option<f64> {
        Some(self.estimate).filter(|estimate| estimate.is_finite())
    }

    pub(super) fn cap_estimate(&mut self, most: f64) {
        self.estimate = self.estimate().map_or(self.estimate, |own| own.min(most));
    }

    /// Whether going at the estimate keeps the 429s away.
    pub(super) fn helps(&self) -> bool {
        self.in_vain.0 == 0 && self.estimate.is_finite()
    }

    pub(super) fn is_on_trial(&self) -> bool {
        matches!(self.trial, Trial::Accepted(_))
    }

    pub(super) fn end_trial(&mut self) {
        self.trial = Trial::DueIn(CONFIRMING);
    }

    pub(super) fn per_second(&self) -> f64 {
        if self.is_on_trial() {
            return self.feedback.as_secs_f64().recip() / (1.0 + EXCESS);
        }
        let (calls, feedback) = (2.0 + self.calls, self.feedback.as_secs_f64());
        let rise = match (self.is_given_back, self.estimate()) {
            (true, _) => EXCESS * calls / feedback,
            // A search ends with its first wave, so that is weighed against the calls that wait too.
            (false, None) => {
                WAVE * ((calls + self.demand.waiters as f64) / feedback)
                    .min(calls / FEEDBACK.0.as_secs_f64())
            }
            (false, Some(_)) => WAVE * calls / feedback,
        };
        (2.0 * self.average + rise)
            .min(self.estimate * (1.0 + DIP * (self.plateaus() - 1.0).powi(5)))
    }

    fn plateaus(&self) -> f64 {
        let time =
            self.span.map_or(0.0, |(first, last)| (last - first).div_duration_f64(PLATEAU_TIME));
        (self.calls / self.plateau).max(time * (PLATEAU_CALLS.1 / self.plateau).max(1.0))
    }

    pub(super) fn count(&mut self, calls: f64, at: Instant) {
        self.calls += calls;
        self.span = Some((self.span.map_or(at, |(first, _)| first), at));
    }

    pub(super) fn start_over(&mut self) {
        (self.calls, self.span) = (0.0, None);
    }

    /// Makes a new estimate, or gives the rate back.
    pub(super) fn measure(&mut self, stretch @ Stretch { accepted, time, probes, lag }: Stretch) {
        let (reached, is_first) = (self.per_second(), self.estimate.is_infinite());
        let prior = if is_first { 0.0 } else { PRIOR_CALLS };
        let average =
            ((accepted + prior) / (time.as_secs_f64() + prior / self.average)).min(reached);
        let has_held = (0.5..1.0 + DIP).contains(&(average / self.estimate));

        let was_shut = probes > u32::from(lag.is_some()) && accepted > 2.0;
        let may_have_overflowed = was_shut
            || self.plateaus() > if lag.is_some() { 2.0 } else { 1.0 } && !is_first
            || is_first && lag.is_none();
        let most = average * if has_held && !was_shut { OVERFLOW.0 } else { OVERFLOW.1 };
        let estimate =
            if may_have_overflowed { average.midpoint(reached).min(most) } else { average };

        let is_slow = accepted < 2.0 * PLATEAU_CALLS.0 && time >= PLATEAU_TIME / 2 && lag.is_none();
        self.trial = match self.trial {
            Trial::Accepted(calls) if calls + accepted >= CONFIRMING.into() => {
                return self.give_back(average);
            }
            Trial::Accepted(calls) => Trial::Accepted(calls + accepted),
            Trial::DueIn(1) if is_slow => Trial::Accepted(0.0),
            Trial::DueIn(stretches) => Trial::DueIn(stretches - u32::from(is_slow)),
        };
        if self.has_helped(stretch, average) {
            self.in_vain = (self.in_vain.0 / 2, average);
        } else if self.was_in_vain(average) {
            return;
        }
        let best = self.in_vain.1;
        // A few calls are too little to go far down on.
        let least = if accepted < PLATEAU_CALLS.0 && lag.is_none() { best / 2.0 } else { 0.0 };
        (self.estimate, self.average) = (estimate.max(least), average.max(least / 2.0));
        let longest =
            PLATEAU_CALLS.1.max(average * lag.unwrap_or(self.feedback).as_secs_f64() / WAVE);
        // A fleet's calls are not evenly spaced, so its stretches end early.
        let lasted = accepted * if lag.is_some() { 2.0 } else { 1.0 };
        self.plateau =
            if has_held { self.plateau.max(lasted).min(longest) } else { PLATEAU_CALLS.0 };
        self.start_over();
    }

    /// Takes in that going at this `average` has not kept a 429 away. Returns whether the rate is given back.
    pub(super) fn was_in_vain(&mut self, average: f64) -> bool {
        let (count, best) = (self.in_vain.0 + 1, self.in_vain.1.max(average));
        self.in_vain = (count, best);
        if count > if self.demand.is_crowded { IN_VAIN.1 } else { IN_VAIN.0 } {
            self.give_back(best);
        }
        self.is_given_back
    }

    fn give_back(&mut self, accepted: f64) {
        *self = Self { is_given_back: true, ..Self::searching(accepted, self.feedback) };
    }

    /// 429s by chance come soon at any pace, and take the `average` down with it.
    fn has_helped(&self, Stretch { accepted, time, lag, .. }: Stretch, average: f64) -> bool {
        let is_long = accepted >= 2.0 * PLATEAU_CALLS.0 || time >= PLATEAU_TIME / 2;
        if lag.is_some() { average > (1.0 - DIP) * self.average } else { is_long }
    }
}
