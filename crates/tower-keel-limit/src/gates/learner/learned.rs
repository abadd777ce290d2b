//! Finding a server's rate from its 429s. Rates are in calls a second, and times in seconds.
//!
//! A stretch gives two bounds. The rate is at least the *average* that the server accepted, and less
//! than the *pace* at which the calls went at its end. The *estimate* lies between them. As in TCP's
//! CUBIC, the pace then starts a little below the estimate, stays near it for long, and rises ever
//! faster, until the next 429 or until it holds nobody back.
//!
//! The constants were tuned on the limits in `tests/storms/batches.rs`.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after, scale};

use super::throttling::{Began, Stretch, Throttling};

/// The pace starts this far below the estimate.
pub(super) const DIP: f64 = 0.1;
/// The calls in which the pace reaches the estimate: few while that is a guess, and more once it has
/// held. About twice as many go between two 429s.
pub(super) const FIRST_PLATEAU: f64 = 10.0;
pub(super) const USUAL_PLATEAU: f64 = 50.0;
/// Where a 429 costs time, the plateau lasts up to this many times as long.
const PLATEAU_PER_LOSS: f64 = 8.0;
/// A stretch of a few calls measures badly, so the last average counts as this many more.
const PRIOR_CALLS: f64 = 4.0;
/// After a stretch that outlasted the plateau, the estimate goes this far from average to pace.
pub(super) const TOWARDS_PACE: f64 = 0.45;
/// After a pause, this many calls may have come from a full bucket and not from its refill.
const SMALL_BUCKET: f64 = 8.0;
/// The pace grows by a factor of e in no less than this time, nor in fewer round trips of a 429.
const GROWTH_TIME: f64 = 0.5;
const GROWTH_ROUND_TRIPS: f64 = 4.0;
/// A block of this length is a window that has been used up.
const LONG_BLOCK: Duration = Duration::from_secs(2);
/// A pace of this many times the estimate has shown that the limit is gone.
pub(super) const OUTGROWN: f64 = 16.0;
/// A trial's pace, as a multiple of the best average, and its length.
const TRIAL_PACE: f64 = 3.0;
const TRIAL_STRETCHES: u32 = 4;
/// Growth by calls is slow for a client that others have crowded out of a shared limit. So the pace also
/// doubles in this time: at once up to half of its peak, and further after `PATIENCE` with no 429.
const DOUBLING_TIME: f64 = 5.0;
const PATIENCE: f64 = 30.0;
/// Under a slow limit that has held, the patience is longer: up to what so many plateaus take at the
/// peak, or at a call a second.
const PATIENCE_PLATEAUS: f64 = 3.0;
const PEAK_HALF_LIFE: f64 = 120.0;
pub(super) const SLOWEST_PACE: f64 = 0.05;
/// A queue may move this much faster than the estimate says.
const OPTIMISM: f64 = 1.5;

/// What the server had accepted before its first 429.
#[derive(Clone, Copy, Debug)]
pub(crate) struct History {
    pub(crate) calls: f64,
    pub(crate) rate: f64,
}

#[derive(Debug)]
pub(super) struct Learned {
    history: History,
    measured: Option<Measured>,
    trial: Option<Trial>,
    /// Infinite until there is a stretch or a long block to go by.
    estimate: f64,
    plateau: f64,
    /// The pace rises from here no faster than 429s can come back to stop it.
    safe: f64,
    growth_time: f64,
    /// The highest average, fading.
    peak: f64,
    /// When the first call of this stretch went.
    first_taken: Option<Instant>,
    /// The calls of this stretch.
    taken: f64,
    last_taken: Option<Instant>,
    /// The mean of the last few gaps between calls, since callers may be slower than the pace.
    gap: Option<f64>,
    due: Instant,
}

/// Slowing down does not help against 429s that come by chance. So once the estimate has fallen to half
/// of the best average, a much higher pace is tried, through a few 429s. Chance lets most of it
/// through, and a limit that has really fallen does not.
#[derive(Clone, Copy, Debug, Default)]
struct Trial {
    stretches: u32,
    accepted: u64,
    time: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Measured {
    average: f64,
    /// How many calls that is of.
    calls: f64,
    /// The highest average since the last trial.
    best: f64,
}

impl Learned {
    pub(super) fn new(history: History, throttling: &Throttling, last_sent: Instant) -> Self {
        let mut learned = Self {
            history,
            measured: None,
            trial: None,
            estimate: f64::INFINITY,
            plateau: FIRST_PLATEAU,
            safe: history.rate / 2.0,
            growth_time: GROWTH_TIME,
            peak: 0.0,
            first_taken: None,
            taken: 0.0,
            last_taken: None,
            gap: None,
            due: last_sent,
        };
        learned.start_over(throttling, last_sent);
        learned
    }

    pub(super) fn due(&self) -> Instant {
        self.due
    }

    pub(super) fn pace(&self) -> f64 {
        self.pace_after(self.taken)
    }

    /// The rate that a queue can be expected to move at, at best.
    pub(super) fn expected(&self) -> Option<f64> {
        let has_held = self.measured.is_some() && self.plateau.max(self.taken) > FIRST_PLATEAU;
        has_held.then(|| OPTIMISM * self.estimate.max(self.pace()).max(self.peak))
    }

    pub(super) fn is_outgrown(&self) -> bool {
        let base = if self.estimate.is_finite() { self.estimate } else { self.pace_after(0.0) };
        self.pace() > OUTGROWN * base
    }

    pub(super) fn take(&mut self, at: Instant) {
        if let Some(last) = self.last_taken.replace(at) {
            let gap = at.saturating_duration_since(last).as_secs_f64();
            self.gap = Some(self.gap.map_or(gap, |mean| mean + (gap - mean) / 4.0));
        }
        self.first_taken.get_or_insert(at);
        self.due = self.after_a_gap(at);
        self.taken += 1.0;
    }

    /// Makes a new estimate from a `stretch` that `throttling` has just ended.
    pub(super) fn measure(&mut self, stretch: Stretch, throttling: &Throttling) {
        let Some(stretch) = self.add_to_trial(stretch) else { return };
        let (calls, feedback) = (stretch.accepted as f64, throttling.feedback.as_secs_f64());
        let mut measured = self.average(stretch);
        let Measured { average, best, .. } = measured;
        let likely = self.likely_rate(stretch, average).min(affordable(calls, average, feedback));
        self.estimate = likely.max(average);
        self.safe = average.max(self.estimate / 2.0);
        measured.best = best.max(average);
        self.peak = average.max(self.peak * (-stretch.time.as_secs_f64() / PEAK_HALF_LIFE).exp2());
        if self.estimate < best / 2.0 {
            (self.estimate, self.safe) = (TRIAL_PACE * best, TRIAL_PACE * best);
            (measured.calls, measured.best) = (0.0, 0.0);
            self.trial = Some(Trial::default());
        }
        let loss = feedback + stretch.blocked.max(throttling.blocked_for()).as_secs_f64();
        let longest = (PLATEAU_PER_LOSS * loss * self.estimate).max(USUAL_PLATEAU);
        let kept = self.plateau.min(USUAL_PLATEAU.max(2.0 * calls));
        self.plateau = kept.max(calls).min(longest);
        self.measured = Some(measured);
    }

    /// The stretch to measure. In a trial that is none, and at its end all of it.
    fn add_to_trial(&mut self, stretch: Stretch) -> Option<Stretch> {
        let Some(trial) = &mut self.trial else { return Some(stretch) };
        trial.stretches += 1;
        trial.accepted += stretch.accepted;
        trial.time += stretch.time;
        // Pauses make a long trial costly, and a window shows its size at once.
        let is_over = trial.stretches >= TRIAL_STRETCHES || stretch.blocked >= LONG_BLOCK;
        let Trial { accepted, time, .. } = self.trial.take_if(|_| is_over)?;
        Some(Stretch { accepted, time, ..stretch })
    }

    /// Begins a stretch after the attempt that was `last_sent`.
    pub(super) fn start_over(&mut self, throttling: &Throttling, last_sent: Instant) {
        let (blocked, feedback) = (throttling.blocked_for(), throttling.feedback.as_secs_f64());
        if self.measured.is_none() && blocked >= LONG_BLOCK {
            let calls = self.history.calls.max(1.0);
            self.estimate = affordable(calls, calls / blocked.as_secs_f64(), feedback);
            self.plateau = calls.max(FIRST_PLATEAU);
        }
        self.growth_time = (GROWTH_ROUND_TRIPS * feedback).max(GROWTH_TIME);
        (self.taken, self.first_taken, self.last_taken, self.gap) = (0.0, None, None, None);
        self.due = self.after_a_gap(last_sent);
    }

    fn average(&self, stretch: Stretch) -> Measured {
        let (mut calls, mut time) = (stretch.accepted as f64, stretch.time.as_secs_f64());
        let most = self.pace_after(calls);
        if let Some(last) = self.measured.filter(|_| stretch.began != Began::AfterHint) {
            let prior = last.calls.min(PRIOR_CALLS);
            (calls, time) = (calls + prior, time + prior / last.average);
        }
        let best = self.measured.map_or(0.0, |last| last.best);
        Measured { average: (calls / time).min(most), calls, best }
    }

    /// More than the `average` where the server's bucket may have overflowed: in a pause, or while the
    /// pace was too low.
    fn likely_rate(&self, stretch: Stretch, average: f64) -> f64 {
        let calls = stretch.accepted as f64;
        let pace = self.pace_after(calls).min(self.gap.map_or(f64::INFINITY, f64::recip));
        match stretch.began {
            Began::AtOnce if calls > self.plateau || pace > (1.0 + DIP) * self.estimate => {
                average + TOWARDS_PACE * (pace - average)
            }
            Began::AtOnce => average,
            Began::AfterProbes if calls <= 2.0 => average,
            _ => pace * (1.0 - SMALL_BUCKET / calls).clamp(0.5, 0.9),
        }
    }

    fn pace_after(&self, calls: f64) -> f64 {
        let ceiling = self.safe + (2.0 + calls) / self.growth_time;
        let by_calls = self.estimate * (1.0 + DIP * (calls / self.plateau - 1.0).powi(3));
        let span = self.first_taken.zip(self.last_taken);
        let age = span.map_or(0.0, |(first, last)| (last - first).as_secs_f64());
        let doubled = |time: f64| self.estimate * (time / DOUBLING_TIME).exp2();
        let plateau_time = self.plateau.min(USUAL_PLATEAU) / self.peak.max(1.0);
        let patience = PATIENCE.max(PATIENCE_PLATEAUS * plateau_time);
        let by_time = doubled(age).min(self.peak / 2.0).max(doubled(age - patience));
        ceiling.min(by_calls.max(by_time).max(SLOWEST_PACE))
    }

    fn after_a_gap(&self, start: Instant) -> Instant {
        after(start, scale(Duration::from_secs(1), self.pace().recip()))
    }
}

/// The fastest pace for a window of so many `calls`. All that is sent while the first 429 is on its way
/// back is throttled too, and that should be about 2% of them. Yet the window must not take too long.
fn affordable(calls: f64, average: f64, feedback: f64) -> f64 {
    ((2.0 + 0.02 * calls) / feedback).max(3.5 * average)
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Stamp, Throttle, assert_near},
        *,
    };

    /// After 100 calls in a second, and a 429 that took so many milliseconds.
    fn throttled(feedback: u64, hint: Option<Duration>) -> (Learned, Throttling) {
        let sent = Stamp { number: 101, at: Instant::now() };
        let now = sent.at + Duration::from_millis(feedback);
        let throttling = Throttling::new(&Throttle { sent, hint, horizon: None }, sent, now);
        (Learned::new(History { calls: 100.0, rate: 100.0 }, &throttling, sent.at), throttling)
    }

    fn stretch(accepted: u64, seconds: u64, began: Began) -> Stretch {
        Stretch { accepted, time: Duration::from_secs(seconds), blocked: Duration::ZERO, began }
    }

    #[test]
    fn a_window_is_spent_no_faster_than_a_429_can_stop_it_and_within_a_part_of_its_length() {
        for (feedback, estimate) in [(100, 40.0), (1000, 35.0)] {
            assert_near(throttled(feedback, Some(Duration::from_secs(10))).0.estimate, estimate);
        }
    }

    #[test]
    fn the_estimate_is_above_the_average_only_where_a_bucket_may_have_overflowed() {
        // The first pace is 54 calls a second, and each call adds 2.
        for (stretch, estimate) in [
            (stretch(10, 1, Began::AtOnce), 10.0),
            (stretch(20, 2, Began::AtOnce), 10.0 + TOWARDS_PACE * (94.0 - 10.0)),
            (stretch(2, 1, Began::AfterProbes), 2.0),
            (stretch(3, 1, Began::AfterProbes), 0.5 * 60.0),
            (stretch(40, 4, Began::AfterHint), 0.8 * 134.0),
        ] {
            let (mut learned, throttling) = throttled(10, None);
            learned.measure(stretch, &throttling);
            assert_near(learned.estimate, estimate);
        }
    }

    #[test]
    fn the_last_average_steadies_a_short_stretch_unless_a_hint_lay_between() {
        for (began, average) in [(Began::AtOnce, 8.0 / 1.4), (Began::AfterHint, 4.0)] {
            let (mut learned, throttling) = throttled(10, None);
            learned.measure(stretch(10, 1, Began::AtOnce), &throttling);
            assert_near(learned.average(stretch(4, 1, began)).average, average);
        }
    }

    #[test]
    fn nobody_is_turned_away_by_an_estimate_until_it_has_held() {
        let (mut learned, throttling) = throttled(10, None);
        learned.measure(stretch(10, 1, Began::AtOnce), &throttling);
        assert_eq!(learned.expected(), None);
        learned.measure(stretch(11, 1, Began::AtOnce), &throttling);
        assert_near(learned.expected(), OPTIMISM * learned.estimate);
    }

    #[test]
    fn the_plateau_grows_with_what_a_429_costs_and_shrinks_after_a_short_stretch() {
        let (mut learned, throttling) = throttled(500, None);
        let long = Stretch { blocked: Duration::from_secs(1), ..stretch(1000, 100, Began::AtOnce) };
        learned.measure(long, &throttling);
        assert_near(learned.estimate, 44.0);
        assert_near(learned.safe, 22.0);
        assert_near(learned.plateau, PLATEAU_PER_LOSS * 1.5 * 44.0);
        learned.measure(stretch(40, 1, Began::AtOnce), &throttling);
        assert_near(learned.plateau, 80.0);
    }

    #[test]
    fn a_client_that_is_crowded_out_doubles_to_half_its_peak_and_further_after_three_plateaus() {
        for (age, pace) in [(5, 0.5), (70, 1.0), (90, 2.0)] {
            let (mut learned, start) = (throttled(10, None).0, Instant::now());
            (learned.estimate, learned.peak, learned.plateau) = (0.25, 2.0, USUAL_PLATEAU);
            learned.take(start);
            learned.take(start + Duration::from_secs(age));
            assert_near(learned.pace(), pace);
        }
    }
}
