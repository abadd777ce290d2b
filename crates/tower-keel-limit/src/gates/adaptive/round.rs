//! The calls that have ended since the last decision.

use std::time::Duration;

use tower_keel_core::internal::time::Instant;

use super::{SLOW, TARGET, baselines::log_of};

const FEWEST_CALLS: f64 = 16.0;
const MOST_CALLS: f64 = 512.0;
/// The relative error of a slowdown that is good enough to steer by.
const PRECISE: f64 = 0.1;

#[derive(Debug)]
pub(super) struct Round {
    began: Instant,
    starts: f64,
    successes: f64,
    /// Calls that were overdue, and then failed or lost their caller.
    losses: f64,
    time_lost: Duration,
    /// Sums over the successes. A *deviation* is the logarithm of a slowdown.
    deviations: f64,
    squared_deviations: f64,
    log_latencies: f64,
    time_running: Duration,
    squared_seconds_running: f64,
    /// The last round's [`span`](Self::span).
    last_span: f64,
}

/// What a round has shown.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// This and the latency are geometric means, which a few very long calls hardly move.
    pub(super) slowdown: f64,
    pub(super) latency: Duration,
    /// That of the calls which the server spends its time on.
    pub(super) span: Duration,
    /// The slowdown may be off by this factor.
    pub(super) doubt: f64,
    /// How many of the successful calls were running at a time.
    pub(super) load: f64,
    /// Successes a second.
    pub(super) throughput: f64,
    /// The time of the lost calls, over that of the successes.
    pub(super) waste: f64,
}

impl Round {
    pub(super) fn new(began: Instant) -> Self {
        Self {
            began,
            starts: 0.0,
            successes: 0.0,
            losses: 0.0,
            time_lost: Duration::ZERO,
            deviations: 0.0,
            squared_deviations: 0.0,
            log_latencies: 0.0,
            time_running: Duration::ZERO,
            squared_seconds_running: 0.0,
            last_span: 0.0,
        }
    }

    pub(super) fn restart(&mut self, now: Instant) {
        *self = Self { last_span: self.span().unwrap_or(self.last_span), ..Self::new(now) };
    }

    /// The seconds that the calls take which the server spends its time on.
    fn span(&self) -> Option<f64> {
        (!self.time_running.is_zero())
            .then(|| self.squared_seconds_running / self.time_running.as_secs_f64())
    }

    /// Whether calls come in well above this `throughput`, and above what gets done.
    pub(super) fn shows_surge(&self, throughput: f64, now: Instant) -> bool {
        self.starts
            > FEWEST_CALLS + 1.5 * self.successes.max(throughput * (now - self.began).as_secs_f64())
    }

    pub(super) fn begin_at(&mut self, now: Instant) {
        self.began = now;
    }

    pub(super) fn add_start(&mut self) {
        self.starts += 1.0;
    }

    pub(super) fn add_success(
        &mut self,
        deviation: f64,
        latency: Duration,
        time_running: Duration,
    ) {
        self.successes += 1.0;
        self.deviations += deviation;
        self.squared_deviations += deviation * deviation;
        self.log_latencies += log_of(latency);
        self.time_running += time_running;
        self.squared_seconds_running += time_running.as_secs_f64().powi(2);
    }

    pub(super) fn add_loss(&mut self, time: Duration) {
        self.time_lost += time;
        self.losses += 1.0;
    }

    /// How long the lost calls took, if they are many and show that the server is crowded.
    pub(super) fn collapse(&self, usual_waste: f64, running: usize) -> Option<Duration> {
        (self.losses >= FEWEST_CALLS.max(running as f64 / 8.0) && self.is_wasteful(usual_waste))
            .then(|| self.time_lost.div_f64(self.losses))
    }

    /// Most of the time goes to calls that are lost. If the others were fast, only some calls would be in trouble.
    fn is_wasteful(&self, usual_waste: f64) -> bool {
        self.waste() > (3.0 * usual_waste).max(1.0)
            && (self.losses > 8.0 * self.successes
                || self.deviations > self.successes * TARGET.ln())
    }

    fn waste(&self) -> f64 {
        self.time_lost.as_secs_f64() / self.time_running.as_secs_f64().max(1e-9)
    }

    /// `None` until it has seen enough. To steer by, it must be precise, or clearly below the target, or clearly above the
    /// `telling` slowdown.
    pub(super) fn reading(
        &self,
        telling: Option<f64>,
        usual_waste: f64,
        now: Instant,
    ) -> Option<Reading> {
        let (calls, seconds) = (self.successes, (now - self.began).as_secs_f64());
        if calls < FEWEST_CALLS || self.losses < FEWEST_CALLS && self.is_wasteful(usual_waste) {
            return None;
        }
        let (mean, latency) = (self.deviations / calls, (self.log_latencies / calls).exp());
        let error = ((self.squared_deviations / calls - mean * mean).max(0.0) / calls).sqrt();
        let is_clear =
            mean + 2.0 * error < TARGET.ln() || mean - 2.0 * error > telling.unwrap_or(SLOW).ln();
        // Quick calls come in bursts between slow ones, so a limit is judged over the time that those take.
        let span = self.span().unwrap_or(0.0).max(self.last_span);
        let shortest = if telling.is_some() { span } else { 0.0 }.max(latency);
        let is_over = seconds >= shortest && (is_clear || error < PRECISE || calls >= MOST_CALLS);
        is_over.then(|| Reading {
            slowdown: mean.exp(),
            latency: Duration::from_secs_f64(latency),
            span: Duration::from_secs_f64(span),
            doubt: (3.0 * error).exp(),
            load: self.time_running.as_secs_f64() / seconds,
            throughput: calls / seconds,
            waste: self.waste(),
        })
    }
}

impl Reading {
    pub(super) fn is_slow(&self) -> bool {
        self.slowdown > SLOW
    }

    pub(super) fn beats_baseline(&self) -> bool {
        self.slowdown * self.doubt < 0.9
    }
}
