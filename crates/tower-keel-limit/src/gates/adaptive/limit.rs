//! A limit in force, and how it is steered.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after};

use super::{TARGET, round::Reading};

/// A *collapse* is where most of the server's time goes to calls that are lost. The limit then begins again from at
/// least this, and takes slowness for the work of those calls, for so many times their callers' patience.
const RESTART: usize = 4;
const PATIENCES_TO_DRAIN: u32 = 5;
/// Once the load is down to `HALVED` of a peak, the slowdown must be down to `EASED` of it, or the throughput `KEPT`.
const HALVED: f64 = 0.6;
const EASED: f64 = 0.75;
const KEPT: f64 = 0.8;
const LOWEST_TARGET: f64 = 1.3;
/// The load is cut to a third after this many rounds, to see whether the baselines are too high.
const ROUNDS_BETWEEN_CHECKS: u64 = 32;
const FIRST_CHECK: u64 = 8;

#[derive(Debug)]
pub(super) struct Limit {
    size: f64,
    /// How many more calls must end before those in flight show what this size does.
    settling: usize,
    /// Where the load was last cut from.
    peak: Option<Point>,
    /// A cut from a measured peak has helped, or there was a collapse. Until then it is on trial.
    is_proved: bool,
    rounds: u64,
    cuts_in_a_row: u32,
    /// How long it waits for a call to end, if that is not a term.
    patience: Option<Duration>,
    /// Until then, the work of lost calls may be what slows the others.
    drained_at: Instant,
    last_end: Instant,
    last_waiter: Instant,
    has_held_in_round: bool,
}

#[derive(Clone, Copy, Debug)]
struct Point {
    load: f64,
    slowdown: f64,
    throughput: f64,
}

/// What a round has shown of the baselines.
pub(super) enum Finding {
    Nothing,
    /// Calls are faster than that.
    Faster,
    /// Fewer calls were no faster, so this round's latencies are the baselines.
    NoCrowding {
        is_limit_needed: bool,
    },
}

impl Limit {
    fn new(size: f64, running: usize, now: Instant) -> Self {
        Self {
            size,
            settling: running,
            peak: None,
            is_proved: true,
            rounds: 0,
            cuts_in_a_row: 0,
            patience: None,
            drained_at: now,
            last_end: now,
            last_waiter: now,
            has_held_in_round: false,
        }
    }

    /// Half of the calls that are `running`. It must ease the slowdown, or keep the `throughput`.
    pub(super) fn on_trial(
        last: &Reading,
        throughput: f64,
        running: usize,
        patience: Option<Duration>,
        now: Instant,
    ) -> Self {
        // Latency lags behind a pile that grows. This is where it is heading.
        let load = running as f64;
        let slowdown = last.slowdown * (load / last.load).max(1.0);
        let peak = Some(Point { load, slowdown, throughput });
        Self { peak, is_proved: false, patience, ..Self::new(load / 2.0, running, now) }
    }

    /// The work of the lost calls may be going on, and must be given time to drain.
    pub(super) fn after_collapse(
        size: f64,
        running: usize,
        patience: Duration,
        now: Instant,
    ) -> Self {
        let size = size.max(RESTART as f64);
        Self {
            drained_at: after(now, patience.saturating_mul(PATIENCES_TO_DRAIN)),
            ..Self::new(size, running, now)
        }
    }

    pub(super) fn calls(&self) -> usize {
        (self.size.round() as usize).max(1)
    }

    /// A slowdown above this has not eased on trial.
    pub(super) fn telling_slowdown(&self) -> f64 {
        self.peak
            .filter(|_| !self.is_proved)
            .map_or(f64::INFINITY, |peak| (EASED * peak.slowdown).max(TARGET))
    }

    /// Other calls are counted from now on.
    pub(super) fn forget_peak(&mut self) {
        self.peak = None;
    }

    /// The calls that were in flight at one collapse don't make another.
    pub(super) fn can_collapse(&self) -> bool {
        self.calls() > RESTART && (self.settling == 0 || self.drained_at < self.last_end)
    }

    pub(super) fn stuck_at(&self, term: Duration) -> Instant {
        after(self.last_end, self.patience.unwrap_or(term))
    }

    /// False once no call has waited for a `term`.
    pub(super) fn is_needed(
        &mut self,
        is_holding: bool,
        running: usize,
        term: Duration,
        now: Instant,
    ) -> bool {
        if is_holding {
            (self.last_waiter, self.has_held_in_round) = (now, true);
            // Calls that don't end even when left to themselves are waiting for something else.
            if now >= self.stuck_at(term) {
                (self.size, self.last_end) = (2.0 * self.size.max(running as f64), now);
            }
        }
        now - self.last_waiter < term
    }

    /// Takes note of a call that has ended, and tells whether it is too early to go by it.
    pub(super) fn is_settling(&mut self, is_timely: bool, now: Instant) -> bool {
        if is_timely {
            self.last_end = now;
        }
        self.settling.checked_sub(1).map(|rest| self.settling = rest).is_some()
    }

    pub(super) fn steer(&mut self, reading: &Reading, running: usize, now: Instant) -> Finding {
        if reading.slowdown > TARGET && now < self.drained_at {
            return Finding::Nothing;
        }
        let (load, Reading { slowdown, throughput, .. }) = (reading.load.min(self.size), *reading);
        let has_held = std::mem::take(&mut self.has_held_in_round);
        self.patience = None;
        self.rounds += 1;

        let halved_from = self.peak.take_if(|peak| load < HALVED * peak.load);
        let has_eased = halved_from
            .map(|peak| slowdown < EASED * peak.slowdown || throughput > KEPT * peak.throughput);
        self.is_proved |= has_eased == Some(true) && self.rounds > 1;
        let (change, finding) =
            if has_eased == Some(false) || self.calls() == 1 && reading.is_slow() {
                (1.0, Finding::NoCrowding { is_limit_needed: self.is_proved })
            } else if reading.beats_baseline() {
                (-0.5, Finding::Faster)
            } else if self.rounds % ROUNDS_BETWEEN_CHECKS == FIRST_CHECK {
                (-0.65, Finding::Nothing)
            } else if self.cuts_in_a_row >= 2 && slowdown > TARGET {
                // Small cuts would take long to show that they don't help.
                (-0.5, Finding::Nothing)
            } else {
                // Where even the target is more than callers wait for, it aims lower.
                let target = (TARGET / (1.0 + reading.waste)).max(LOWEST_TARGET);
                ((target / slowdown - 1.0).clamp(-0.5, 1.0), Finding::Nothing)
            };

        self.cuts_in_a_row = if change < 0.0 { self.cuts_in_a_row + 1 } else { 0 };
        let is_slowest = reading.is_slow() && self.peak.is_none_or(|peak| slowdown > peak.slowdown);
        if change > 0.0 || !matches!(finding, Finding::Nothing) {
            self.peak = None;
        } else if is_slowest {
            self.peak = Some(Point { load, slowdown, throughput });
        }
        if has_held {
            // Idle calls hold a part of the limit, and that part is left as it is.
            self.size = (self.size + change * load.max(self.size / 4.0)).max(1.0);
            self.settling = running;
        }
        finding
    }
}
