//! The default trip rule, which tells a backend that is down from one that is merely unwell.
//!
//! A *watch* is a sample of calls. A failure starts one, if none is on, and it takes the calls that
//! are admitted next: all those of the rule's `span`, and more until it has `min_calls`. Sampling by
//! when calls begin keeps fast failures from outvoting slow successes. Once its span is over:
//!
//! 1. If so many have succeeded that the failures can't reach the `rate`, the watch ends.
//! 2. If the sample is full, and its failures reach the rate and are recent, the circuit opens.
//! 3. Otherwise the watch waits for the calls that are still out, but not for ever.
//!
//! A small sample can't tell 90% failing from 100%. So a success in the watch, or in one that has
//! just ended, makes it take a larger one.

use std::time::Duration;

use tower_keel_core::{
    Health,
    internal::time::{Instant, after},
};

use super::{Outcome, reaches};

/// How long watched calls may stay out, on top of twice the slowest recent failure. When
/// calls hang until a timeout, that failure shows how long the timeout is.
const PATIENCE: Duration = Duration::from_secs(30);

/// A backend that fails 90% of its calls fails 19 of 20 more than a third of the time. So once
/// it has shown a sign of life, it takes this many times the calls to find it down.
const SCEPTICISM: u64 = 5;
/// If no failure follows within this time, the backend has got better.
const UNWELL_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OutageRule {
    pub(crate) rate: f64,
    pub(crate) span: Duration,
    pub(crate) min_calls: u32,
}

impl OutageRule {
    pub(crate) const DEFAULT: Self =
        Self { rate: 0.95, span: Duration::from_millis(500), min_calls: 20 };

    pub(crate) fn calls_needed(&self, sign_of_life: bool) -> u64 {
        u64::from(self.min_calls) * if sign_of_life { SCEPTICISM } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed(2))]
pub(crate) struct WatchId(u32);

#[derive(Debug)]
pub(super) struct Outage {
    rule: OutageRule,
    /// The id of the current watch, or of the last one.
    id: WatchId,
    watch: Option<Watch>,
    /// When a watch last found mostly failures, yet some successes.
    found_unwell: Option<Instant>,
    /// Halved by each new watch.
    slowest_failure: Duration,
}

#[derive(Debug)]
struct Watch {
    span_ends: Instant,
    last_admission: Instant,
    last_failure: Instant,
    /// Calls that turn out to say nothing of the backend are taken off this count.
    calls: u64,
    calls_needed: u64,
    failed: u64,
    healthy: u64,
}

enum Finding {
    Undecided,
    Down,
    NotDown,
}

impl Outage {
    pub(super) fn new(rule: OutageRule) -> Self {
        Self {
            rule,
            id: WatchId(0),
            watch: None,
            found_unwell: None,
            slowest_failure: Duration::ZERO,
        }
    }

    pub(super) fn is_watching(&self) -> bool {
        self.watch.is_some()
    }

    pub(super) fn note_unwell(&mut self, now: Instant) {
        self.found_unwell = Some(now);
    }

    pub(super) fn forget_watch(&mut self) {
        self.watch = None;
    }

    pub(super) fn signs_of_life(&self) -> u64 {
        self.watch.as_ref().map_or(0, |watch| watch.healthy)
    }

    pub(super) fn admit(&mut self, now: Instant) -> Option<WatchId> {
        let watch = self.watch.as_mut().filter(|watch| watch.wants_calls(now))?;
        watch.calls += 1;
        watch.last_admission = now;
        Some(self.id)
    }

    pub(super) fn record(
        &mut self,
        now: Instant,
        watched_by: Option<WatchId>,
        outcome: Outcome,
    ) -> bool {
        if let Some(watch) = self.watch.as_mut().filter(|_| watched_by == Some(self.id)) {
            match outcome.health {
                Health::Failure => (watch.failed, watch.last_failure) = (watch.failed + 1, now),
                Health::Healthy => {
                    (watch.healthy, watch.calls_needed) =
                        (watch.healthy + 1, self.rule.calls_needed(true))
                }
                _ => watch.calls -= 1,
            }
        }
        let down = self.trips_by(now);
        if outcome.health == Health::Failure {
            if self.watch.is_none() {
                self.id.0 = self.id.0.wrapping_add(1);
                let unwell = self.found_unwell.is_some_and(|found| now <= after(found, UNWELL_FOR));
                self.watch = Some(Watch::start(&self.rule, now, unwell));
                self.slowest_failure /= 2;
            }
            self.slowest_failure = self.slowest_failure.max(outcome.took);
        }
        down
    }

    pub(super) fn trips_by(&mut self, now: Instant) -> bool {
        let patience = PATIENCE.saturating_add(self.slowest_failure.saturating_mul(2));
        match self.watch.as_ref().map(|watch| watch.finding(&self.rule, patience, now)) {
            Some(Finding::Down) => return true,
            Some(Finding::NotDown) => {
                let unwell = self
                    .watch
                    .take()
                    .is_some_and(|watch| (1..watch.failed).contains(&watch.healthy));
                self.found_unwell = unwell.then_some(now);
            }
            Some(Finding::Undecided) | None => {}
        }
        false
    }
}

impl Watch {
    fn start(rule: &OutageRule, now: Instant, unwell: bool) -> Self {
        Self {
            span_ends: after(now, rule.span),
            last_admission: now,
            last_failure: now,
            calls: 0,
            calls_needed: rule.calls_needed(unwell),
            failed: 0,
            healthy: 0,
        }
    }

    fn wants_calls(&self, now: Instant) -> bool {
        now < self.span_ends || self.calls < self.calls_needed
    }

    fn finding(&self, rule: &OutageRule, patience: Duration, now: Instant) -> Finding {
        if now < self.span_ends {
            return Finding::Undecided;
        }
        let full_size = self.calls.max(rule.min_calls.into());
        if !reaches(full_size - self.healthy, full_size, rule.rate) {
            return Finding::NotDown;
        }
        if self.wants_calls(now) {
            return Finding::Undecided;
        }
        // A burst that failed and then fell silent says nothing of the present.
        let fresh = now <= after(self.span_ends.max(self.last_failure), rule.span);
        if fresh && reaches(self.failed, self.calls, rule.rate) {
            return Finding::Down;
        }
        let some_are_out = self.failed + self.healthy < self.calls;
        if some_are_out && now <= after(self.last_admission, patience) {
            return Finding::Undecided;
        }
        Finding::NotDown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The default rule, and a clock in seconds.
    struct Rig(Outage, Instant);

    impl Rig {
        fn new() -> Self {
            Self(Outage::new(OutageRule::DEFAULT), Instant::now())
        }

        fn wait(&mut self, seconds: u64) -> bool {
            self.1 += Duration::from_secs(seconds);
            self.0.trips_by(self.1)
        }

        fn calls(&mut self, calls: usize, health: Health, took: u64) {
            for _ in 0..calls {
                let watch = self.0.admit(self.1);
                self.0.record(self.1, watch, Outcome::new(health, Duration::from_secs(took)));
            }
        }
    }

    #[test]
    fn twenty_failures_are_enough_only_once_a_brownout_is_five_seconds_past() {
        for (since, trips) in [(5, false), (6, true)] {
            let mut rig = Rig::new();
            rig.calls(9, Health::Failure, 0);
            rig.calls(3, Health::Healthy, 0);
            rig.wait(1);
            rig.wait(since);
            rig.calls(21, Health::Failure, 0);
            assert_eq!(rig.wait(1), trips);
        }
    }

    #[test]
    fn the_patience_that_a_slow_failure_gave_halves_with_the_next_watch() {
        let mut rig = Rig::new();
        rig.calls(1, Health::Failure, 100);
        rig.calls(2, Health::Healthy, 0);
        rig.wait(1);
        rig.calls(1, Health::Failure, 0);
        (0..20).for_each(|_| _ = rig.0.admit(rig.1));
        rig.wait(30 + 2 * 50);
        assert!(rig.0.is_watching());
        rig.wait(1);
        assert!(!rig.0.is_watching());
    }

    #[test]
    fn a_stale_watch_ends_at_once_unless_a_call_is_out() {
        for out in [0, 1] {
            let mut rig = Rig::new();
            rig.calls(101, Health::Failure, 0);
            rig.calls(2, Health::Healthy, 0);
            (0..out).for_each(|_| _ = rig.0.admit(rig.1));
            assert!(!rig.wait(3));
            assert_eq!(rig.0.is_watching(), out > 0);
        }
    }
}
