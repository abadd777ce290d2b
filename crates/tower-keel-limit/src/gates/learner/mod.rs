//! When a key's next call may go, by what the server has said. No clock is read here.
//!
//! `throttling` reads the 429s, `learned` turns them into a rate, and `mirror` follows the headers. In a
//! fleet, `joint` takes the place of `learned`. All is forgotten once it holds nobody back.

mod joint;
mod learned;
mod mirror;
mod throttling;

use std::time::Duration;

use tower_keel_core::internal::{
    inspect::Allowances,
    time::{Instant, after},
};

pub(crate) use self::{
    joint::{Joint, Reading},
    learned::History,
    mirror::is_running_out,
    throttling::{Stamp, Throttle},
};
use self::{learned::Learned, mirror::Mirror, throttling::Throttling};
use crate::queue::{Gate, Passage};

/// What was learned is forgotten after so long without a 429 or a caller who had to wait.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct Learner {
    throttling: Option<Throttling>,
    learned: Option<Learned>,
    pub(crate) joint: Option<Box<Joint>>,
    /// Of the requests and of the tokens.
    mirrors: [Option<Mirror>; 2],
    /// The last attempt that was throttled or had its headers read. Earlier ones' are out of date.
    last_heard: u64,
    last_taken: Option<Instant>,
    last_needed: Option<Instant>,
}

impl Gate for Learner {
    fn opens(&self, start: Instant, _: u64) -> Instant {
        let due = self.latest_due().max(self.joint.as_deref().and_then(Joint::due));
        due.filter(|_| !self.has_stalled()).map_or(start, |due| due.max(start))
    }

    fn pass(&mut self, Passage { at, .. }: Passage) {
        self.throttling.iter_mut().for_each(|throttling| throttling.take(at));
        self.learned.iter_mut().for_each(|learned| learned.take(at));
        self.mirrors.iter_mut().flatten().for_each(|mirror| mirror.take(at));
        self.joint.iter_mut().for_each(|joint| joint.take(at));
        self.last_taken = Some(at);
    }
}

impl Learner {
    pub(crate) fn is_idle(&self) -> bool {
        self.throttling.is_none()
            && self.mirrors.iter().all(Option::is_none)
            && self.joint_pace().is_none()
    }

    pub(crate) fn is_learning(&self) -> bool {
        self.learned.is_some()
    }

    /// Waiting gets nobody through a stalled server, so its callers go and get their 429s.
    pub(crate) fn has_stalled(&self) -> bool {
        self.throttling.as_ref().is_some_and(Throttling::has_stalled)
    }

    /// Whether the attempt with this `stamp` was sent after a 429 had come back.
    pub(crate) fn is_later_wave(&self, stamp: Stamp) -> bool {
        self.throttling.as_ref().is_some_and(|throttling| throttling.is_news(stamp))
    }

    fn latest_due(&self) -> Option<Instant> {
        let mirrored = self.mirrors.iter().flatten().filter_map(Mirror::due);
        let throttled = self.throttling.iter().map(Throttling::due);
        let latest = self.joint.as_deref().and_then(Joint::due_by_window);
        let learned = self.learned_alone().map(|it| latest.map_or(it.due(), |at| at.min(it.due())));
        mirrored.chain(throttled).chain(learned).max()
    }

    fn learned_alone(&self) -> Option<&Learned> {
        self.learned.as_ref().filter(|_| !self.joint.as_deref().is_some_and(Joint::leads))
    }

    fn joint_pace(&self) -> Option<f64> {
        self.joint.as_deref().and_then(Joint::own_pace)
    }

    /// The calls a second that are let through at present.
    pub(crate) fn rate(&self) -> Option<f64> {
        self.lowest_rate(
            self.learned_alone().map(Learned::pace).into_iter().chain(self.joint_pace()),
        )
    }

    /// The same, if it is known well enough to turn a caller away. A share of a fleet's rate never is.
    pub(crate) fn expected_rate(&self) -> Option<f64> {
        let is_a_share = self.joint.as_deref().is_some_and(Joint::has_others);
        self.lowest_rate(self.learned.as_ref().filter(|_| !is_a_share).and_then(Learned::expected))
    }

    fn lowest_rate(&self, learned: impl IntoIterator<Item = f64>) -> Option<f64> {
        let mirrored = self.mirrors.iter().flatten().filter_map(Mirror::rate);
        mirrored.chain(learned).reduce(f64::min).filter(|_| !self.has_stalled())
    }

    pub(crate) fn note_needed(&mut self, now: Instant) {
        self.last_needed = Some(now);
    }

    /// Forgets what no longer holds anybody back. For when nobody waits.
    pub(crate) fn let_go(&mut self, now: Instant) {
        let is_old = self
            .last_needed
            .max(self.latest_due())
            .is_some_and(|last| now > after(last, FORGOTTEN_AFTER));
        // The callers of a stalled server go at any pace, which shows nothing about its limit.
        let is_outgrown =
            self.learned.as_ref().is_some_and(Learned::is_outgrown) && !self.has_stalled();
        if is_old || is_outgrown {
            (self.throttling, self.learned) = (None, None);
        }
        if is_old {
            self.mirrors = Default::default();
            self.joint.iter_mut().for_each(|joint| joint.forget());
        }
    }

    pub(crate) fn forget(&mut self) {
        self.joint.iter_mut().for_each(|joint| joint.forget());
        *self = Self { last_heard: self.last_heard, joint: self.joint.take(), ..Self::default() };
    }

    /// Takes in a `throttle`, after `sent` attempts. A rate is learned only given a `history`.
    pub(crate) fn throttled(
        &mut self,
        throttle: &Throttle,
        sent: u64,
        history: Option<History>,
        now: Instant,
    ) {
        self.note_needed(now);
        self.joint.iter_mut().for_each(|joint| joint.throttled());
        if throttle.sent.number > self.last_heard {
            (self.last_heard, self.mirrors) = (throttle.sent.number, Default::default());
        }
        let at = self.last_taken.map_or(throttle.sent.at, |last| last.max(throttle.sent.at));
        let latest = Stamp { number: sent, at };
        let Some(throttling) = &mut self.throttling else {
            let first = self.throttling.insert(Throttling::new(throttle, latest, now));
            self.learned = history.map(|history| Learned::new(history, first, at));
            return;
        };
        if !throttling.is_news(throttle.sent) {
            return;
        }
        let stretch = throttling.throttled(throttle, latest, now);
        let Some(learned) = &mut self.learned else {
            return self.learned = history.map(|history| Learned::new(history, throttling, at));
        };
        if let Some(stretch) = stretch {
            learned.measure(stretch, throttling);
        }
        learned.start_over(throttling, at);
    }

    /// Takes in that the server has accepted an attempt.
    pub(crate) fn accepted(&mut self) {
        if self.has_stalled() {
            self.forget();
        }
    }

    /// Takes in the headers of the attempt with this `stamp`, after `sent` attempts.
    pub(crate) fn read(
        &mut self,
        readings: Allowances,
        stamp: Stamp,
        sent: u64,
        queued: usize,
        now: Instant,
    ) {
        if stamp.number < self.last_heard {
            return;
        }
        self.last_heard = stamp.number;
        let since = sent.saturating_sub(stamp.number);
        for (mirror, reading) in self.mirrors.iter_mut().zip(readings) {
            let earlier = mirror.take();
            let Some(reading) = reading else { continue };
            if queued > 0 || is_running_out(&reading, since) {
                *mirror = Some(Mirror::new(reading, stamp, since, earlier.as_ref(), now));
                self.last_needed = self.last_needed.filter(|_| earlier.is_some()).or(Some(now));
            }
        }
    }
}

#[cfg(test)]
#[track_caller]
pub(super) fn assert_near(found: impl Into<Option<f64>>, expected: f64) {
    let found = found.into();
    assert!(
        found.is_some_and(|it| (it / expected - 1.0).abs() < 1e-6),
        "{found:?}, not {expected}"
    );
}

#[cfg(test)]
mod tests {
    use tower_keel_core::internal::inspect::{Allowance, Refill, Unit};

    use super::*;

    /// Takes in the headers of the attempt with this `number`. Tells whether they now set a rate.
    fn read(
        learner: &mut Learner,
        number: u64,
        remaining: f64,
        queued: usize,
        now: Instant,
    ) -> bool {
        let (limit, reset) = (Some(100.0), Duration::from_secs(5));
        let reading =
            Allowance { unit: Unit::Requests, refill: Refill::Bucket, limit, remaining, reset };
        learner.read([Some(reading), None], Stamp { number, at: now }, number, queued, now);
        learner.expected_rate().is_some()
    }

    fn throttle(learner: &mut Learner, number: u64, now: Instant) {
        let throttle = Throttle { sent: Stamp { number, at: now }, hint: None, horizon: None };
        learner.throttled(&throttle, number, None, now);
    }

    #[test]
    fn headers_set_a_rate_while_the_limit_runs_out_or_callers_wait() {
        for (remaining, queued, is_paced) in [(90.0, 0, false), (90.0, 1, true), (5.0, 0, true)] {
            let found = read(&mut Learner::default(), 1, remaining, queued, Instant::now());
            assert_eq!(found, is_paced, "{remaining} {queued}");
        }
    }

    #[test]
    fn an_answer_that_was_overtaken_changes_nothing() {
        let (mut learner, now) = (Learner::default(), Instant::now());
        assert!(read(&mut learner, 5, 0.0, 0, now) && read(&mut learner, 4, 90.0, 0, now));
        throttle(&mut learner, 3, now);
        assert!(learner.rate().is_some());

        throttle(&mut learner, 7, now);
        assert!(learner.rate().is_none() && !read(&mut learner, 6, 0.0, 0, now));
        learner.forget();
        // A 429's own headers count.
        assert!(!read(&mut learner, 6, 0.0, 0, now) && read(&mut learner, 7, 0.0, 0, now));
    }

    #[test]
    fn a_429_is_forgotten_a_minute_after_a_caller_last_had_to_wait() {
        let (mut learner, now) = (Learner::default(), Instant::now());
        throttle(&mut learner, 1, now);
        assert!(learner.is_later_wave(Stamp { number: 2, at: now }));
        let last = now + FORGOTTEN_AFTER;
        learner.note_needed(last);
        learner.let_go(last + FORGOTTEN_AFTER);
        assert!(!learner.is_idle());
        learner.let_go(last + FORGOTTEN_AFTER + Duration::from_millis(1));
        assert!(learner.is_idle());
    }

    #[test]
    fn a_fleets_rate_is_shown_but_turns_nobody_away_and_the_share_outlives_it() {
        let (mut learner, now) = (Learner::default(), Instant::now());
        learner.joint.get_or_insert_default().set_share(Some(0.5), true);
        learner.forget();
        learner.joint.as_mut().unwrap().adopt(10.0, now);
        assert_eq!((learner.rate(), learner.expected_rate()), (Some(4.5), None));
    }
}
