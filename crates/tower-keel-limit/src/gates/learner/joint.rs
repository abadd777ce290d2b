//! Finding a server's rate from the 429s of a whole fleet. Rates are in calls a second, and times in seconds.
//!
//! One process of many sees too few calls to measure by, and those that are lucky crowd out the rest. So
//! each reads the fleet's counts about once a second, and all come to the same *estimate*: the average that
//! the server accepted in a *stretch* between two readings with a 429. From there the pace dips and rises as
//! in `learned`, and each process takes its share of it.
//!
//! Two things are left to the processes' own learners, by *suspending* this one: a window that stays shut for
//! long, and 429s that come by chance, against which slowing down does not help.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after, scale};

use super::learned::{DIP, FIRST_PLATEAU, OUTGROWN, SLOWEST_PACE, TOWARDS_PACE, USUAL_PLATEAU};

/// A stretch of a few calls measures badly, so the last estimate counts as this many more, or as this long.
const PRIOR_CALLS: f64 = 10.0;
const PRIOR_TIME: f64 = 4.0;
/// News of a 429 takes a second or two to reach everybody, so the plateau lasts for at least this long.
const SHORTEST_PLATEAU: f64 = 4.0;
/// A *block* is the time after a 429 in which nothing is accepted. It shows a window that is shut if it is
/// this long, and if so many calls would have been accepted in it at the rate of the seconds before.
const LONG_BLOCK: f64 = 1.9;
const MISSED_CALLS: f64 = 8.0;
const RECENT: f64 = 5.0;
/// An estimate that has fallen by this factor is put down to chance.
const SUSPECT_FALL: f64 = 3.0;
/// It lasts this long, and for a window also until the next block is due.
const SUSPENSION: Duration = Duration::from_secs(20);

/// What the fleet has done since the last reading.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) sent: f64,
    pub(crate) throttled: f64,
    pub(crate) time: Duration,
    /// What its callers ask for in a second, and are waiting for.
    pub(crate) demand: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Joint {
    /// `None` until the first 429.
    stretch: Option<Stretch>,
    estimate: Option<f64>,
    /// The calls in which the pace reaches the estimate.
    plateau: f64,
    best: f64,
    /// The calls that have been accepted since the last 429.
    calls: f64,
    /// The rate at which calls were accepted, up to the block if there is one.
    recent: f64,
    block: Option<f64>,
    /// About what a window lets through on average, while that is the cause of a suspension.
    window_rate: Option<f64>,
    suspended_until: Option<Instant>,
    /// This process's share. `None` while it is alone, since it then sees every call itself.
    share: Option<f64>,
    /// Whether readings come. If not, the process's own learner must slow it down.
    is_live: bool,
    last_taken: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Stretch {
    accepted: f64,
    time: f64,
    /// The last pace that held callers back.
    pace: f64,
}

impl Joint {
    /// The whole fleet's.
    pub(crate) fn pace(&self) -> Option<f64> {
        let growth = DIP * (self.calls / self.plateau - 1.0).powi(3);
        self.estimate.map(|estimate| (estimate * (1.0 + growth)).max(SLOWEST_PACE))
    }

    /// The pace, unless it has only been taken over from the others.
    pub(crate) fn measured_pace(&self) -> Option<f64> {
        self.pace().filter(|_| self.stretch.is_some())
    }

    pub(super) fn own_pace(&self) -> Option<f64> {
        Some(self.pace()? * self.share?)
    }

    /// Whether it stands in for the process's own learner.
    pub(super) fn leads(&self) -> bool {
        self.is_live && self.own_pace().is_some()
    }

    pub(super) fn has_others(&self) -> bool {
        self.share.is_some()
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due_at(self.own_pace()?)
    }

    /// The process's own learner may not hold a call for longer, or the others would crowd it out.
    pub(super) fn due_by_window(&self) -> Option<Instant> {
        self.due_at(self.window_rate.filter(|_| self.is_live)? * self.share?)
    }

    fn due_at(&self, pace: f64) -> Option<Instant> {
        Some(after(self.last_taken?, scale(Duration::from_secs(1), pace.recip())))
    }

    pub(super) fn take(&mut self, at: Instant) {
        self.last_taken = Some(at);
        // With no readings it goes by the process's own calls, or a low pace would stay for good.
        if !self.is_live {
            self.calls += 1.0;
            if self.is_outgrown() {
                self.forget();
            }
        }
    }

    /// Takes in a 429 of this process.
    pub(super) fn throttled(&mut self) {
        if !self.is_live {
            self.calls = 0.0;
        }
    }

    pub(crate) fn set_share(&mut self, share: Option<f64>, is_live: bool) {
        (self.share, self.is_live) = (share, is_live);
    }

    /// Starts from the `pace` of the others, if it has none.
    pub(crate) fn adopt(&mut self, pace: f64, now: Instant) {
        if self.estimate.is_none() && !self.is_suspended(now) {
            self.start_from(pace.max(SLOWEST_PACE), USUAL_PLATEAU);
        }
    }

    pub(crate) fn read(&mut self, reading: Reading, now: Instant) {
        let (accepted, is_throttled) = (reading.sent - reading.throttled, reading.throttled > 0.0);
        if let Some(block) = self.shut_window(reading) {
            self.suspend(after(now, scale(Duration::from_secs(2), block)));
            self.window_rate = Some(self.recent * RECENT / (RECENT + block));
        }
        if self.is_suspended(now) {
            return;
        }
        self.window_rate = None;
        let pace = self.pace().unwrap_or_default();
        // Callers who are slower than the pace show nothing of the limit.
        let is_held_back = reading.demand >= pace;
        if let Some(stretch) = self.stretch.as_mut().filter(|_| is_held_back || is_throttled) {
            // A call counts as accepted until its 429 is in, which may be after the stretch has begun.
            stretch.accepted = (stretch.accepted + accepted).max(0.0);
            stretch.time += reading.time.as_secs_f64();
            stretch.pace = if is_held_back { pace } else { stretch.pace };
        }
        self.calls = if is_throttled { 0.0 } else { self.calls + accepted };
        match self.stretch {
            None if is_throttled => self.stretch = Some(Stretch::default()),
            Some(stretch @ Stretch { accepted: 1.0.., time: 0.5.., .. }) if is_throttled => {
                self.measure(stretch, now);
            }
            _ if self.is_outgrown() => self.forget(),
            _ => {}
        }
    }

    pub(super) fn forget(&mut self) {
        (self.stretch, self.estimate) = (None, None);
        (self.plateau, self.best, self.calls) = (0.0, 0.0, 0.0);
    }

    /// For how long a window has been shut, if one is.
    fn shut_window(&mut self, Reading { sent, throttled, time, demand }: Reading) -> Option<f64> {
        let (accepted, time) = (sent - throttled, time.as_secs_f64());
        if accepted >= 1.0 || demand < 1.0 {
            let gone = time + self.block.unwrap_or_default();
            self.recent = self.recent * (-gone / RECENT).exp() + accepted.max(0.0) / RECENT;
            self.block = (throttled > 0.0).then_some(0.0);
        } else if throttled > 0.0 || self.block.is_some() {
            *self.block.get_or_insert_default() += time;
            self.recent = (self.recent + accepted / RECENT).max(0.0);
        }
        self.block.filter(|&block| block >= LONG_BLOCK && block * self.recent >= MISSED_CALLS)
    }

    fn measure(&mut self, Stretch { accepted, time, pace }: Stretch, now: Instant) {
        let prior_time = self.estimate.map_or(0.0, |last| PRIOR_TIME.max(PRIOR_CALLS / last));
        let prior = prior_time * self.estimate.unwrap_or_default();
        let average = (accepted + prior) / (time + prior_time);
        self.best = self.best.max(average);
        // The server's bucket may have overflowed while the pace was too low.
        let above = if accepted > 2.0 * self.plateau { (pace - average).max(0.0) } else { 0.0 };
        let plateau = self.plateau.max(accepted / 2.0).clamp(FIRST_PLATEAU, USUAL_PLATEAU);
        self.start_from(average + TOWARDS_PACE * above, plateau);
        self.stretch = Some(Stretch::default());
        if average < self.best / SUSPECT_FALL {
            self.suspend(now);
        }
    }

    fn start_from(&mut self, estimate: f64, plateau: f64) {
        (self.estimate, self.calls) = (Some(estimate), 0.0);
        self.plateau = plateau.max(SHORTEST_PLATEAU * estimate);
    }

    fn suspend(&mut self, from: Instant) {
        self.forget();
        self.suspended_until = self.suspended_until.max(Some(after(from, SUSPENSION)));
    }

    fn is_outgrown(&self) -> bool {
        self.pace() > self.estimate.map(|estimate| OUTGROWN * estimate)
    }

    fn is_suspended(&self, now: Instant) -> bool {
        self.suspended_until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::assert_near, *};

    /// One of two processes, whose callers ask for `demand`.
    struct Rig {
        joint: Joint,
        now: Instant,
        demand: f64,
    }

    impl Rig {
        fn new() -> Self {
            let mut joint = Joint::default();
            joint.set_share(Some(0.5), true);
            Self { joint, now: Instant::now(), demand: 1000.0 }
        }

        /// It has measured 20 calls a second.
        fn at_twenty() -> Self {
            let mut rig = Self::new();
            assert_eq!(rig.read(90, 10, 1), None);
            assert_near(rig.read(40, 10, 2), 18.0);
            rig
        }

        fn read(&mut self, accepted: u32, throttled: u32, seconds: u64) -> Option<f64> {
            let (sent, time) = (f64::from(accepted + throttled), Duration::from_secs(seconds));
            self.now += time;
            let reading = Reading { sent, throttled: throttled.into(), time, demand: self.demand };
            self.joint.read(reading, self.now);
            self.joint.pace()
        }

        fn take(&mut self, calls: u32) -> Option<f64> {
            (0..calls).for_each(|_| self.joint.take(self.now));
            self.joint.pace()
        }
    }

    #[test]
    fn the_pace_reaches_the_estimate_in_four_seconds_and_rises_until_it_is_forgotten() {
        let mut rig = Rig::at_twenty();
        assert_near(rig.read(80, 0, 4), 20.0);
        assert_near(rig.read(80, 0, 4), 22.0);
        assert!(rig.read(340, 0, 10).is_some());
        assert_eq!(rig.read(10, 0, 1), None);
    }

    #[test]
    fn only_a_long_stretch_puts_the_estimate_above_its_average() {
        // The last estimate counts as 80 calls in 4 s.
        let (short, long) = (240.0 / 15.0, 250.0 / 15.0);
        for (calls, estimate) in [(150, short), (160, long + TOWARDS_PACE * (22.0 - long))] {
            let mut rig = Rig::at_twenty();
            rig.read(calls, 0, 10);
            assert_near(rig.read(10, 1, 1), 0.9 * estimate);
        }
    }

    #[test]
    fn under_a_slow_limit_the_plateau_and_the_last_estimate_are_counted_in_calls() {
        let mut rig = Rig::new();
        rig.read(9, 1, 1);
        assert_near(rig.read(30, 1, 60), 0.45);
        assert_near(rig.read(15, 0, 30), 0.5);
        assert_near(rig.read(5, 1, 30), 0.9 * (20.0 + 10.0) / (60.0 + 20.0));
    }

    #[test]
    fn callers_who_are_slower_than_the_pace_do_not_lower_it() {
        let mut rig = Rig::at_twenty();
        rig.demand = 5.0;
        rig.read(50, 0, 10);
        assert_near(rig.read(40, 1, 2), 18.0);
    }

    #[test]
    fn an_estimate_that_falls_to_a_third_is_given_up_for_a_while() {
        let mut rig = Rig::at_twenty();
        assert_near(rig.read(2, 1, 4), 0.9 * 82.0 / 8.0);
        assert_eq!(rig.read(2, 1, 4), None);
        for (wait, pace) in [(SUSPENSION / 2, None), (SUSPENSION, Some(9.0))] {
            rig.joint.adopt(10.0, rig.now + wait);
            assert_eq!(rig.joint.pace(), pace);
        }
    }

    #[test]
    fn the_others_pace_is_a_start_but_is_not_passed_on() {
        let mut rig = Rig::new();
        rig.joint.adopt(10.0, rig.now);
        assert_eq!((rig.joint.own_pace(), rig.joint.measured_pace()), (Some(4.5), None));

        let mut rig = Rig::at_twenty();
        rig.joint.adopt(10.0, rig.now);
        assert_near(rig.joint.measured_pace(), 18.0);
    }

    #[test]
    fn a_shut_window_gives_each_process_its_share_of_the_average() {
        let mut rig = Rig::new();
        rig.read(100, 0, 1);
        rig.read(50, 0, 5);
        rig.read(0, 10, 1);
        rig.take(1);
        assert_eq!(rig.joint.due_by_window(), None);
        rig.read(0, 0, 1);
        rig.take(1);
        let recent = 20.0 / std::f64::consts::E + 10.0;
        let gap = rig.joint.due_by_window().map(|due| (due - rig.now).as_secs_f64());
        assert_near(gap, 1.0 / (0.5 * recent * 5.0 / 7.0));
    }

    #[test]
    fn silence_shows_no_window_without_a_429_callers_and_calls_that_were_missed() {
        for (before, throttled, demand) in [(100, 0, 1000.0), (100, 1, 0.5), (15, 1, 1000.0)] {
            let mut rig = Rig { demand, ..Rig::new() };
            rig.read(before, 0, 1);
            rig.read(0, 0, 1);
            rig.read(0, throttled, 1);
            rig.read(0, 0, 1);
            assert!(!rig.joint.is_suspended(rig.now), "{before} {throttled} {demand}");
        }
    }

    #[test]
    fn only_with_no_readings_does_it_go_by_its_own_calls() {
        let mut rig = Rig::at_twenty();
        assert!(rig.joint.leads() && rig.joint.has_others());
        assert_near(rig.take(80), 18.0);

        rig.joint.set_share(None, false);
        assert!(!rig.joint.leads() && !rig.joint.has_others());
        assert_near(rig.take(80), 20.0);
        rig.joint.throttled();
        assert_near(rig.joint.pace(), 18.0);
        assert_eq!(rig.take(510), None);
    }
}
