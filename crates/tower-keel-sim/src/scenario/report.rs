//! What happened in a run.

use std::{fmt, time::Duration};

use super::{
    limiter::Limiter,
    settings::{Arrivals, Scenario},
};

/// A second counts as recovered from this share of successes on.
const RECOVERED: f64 = 0.99;

/// The extension by which an attempt is traced to its call.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallId(pub(super) usize);

#[derive(Debug, Default)]
pub(super) struct Record {
    calls: Vec<Call>,
    timeline: Vec<Second>,
    /// When the first 429 reached its caller.
    first_wave_ends: Option<Duration>,
    throttled: usize,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    began: Duration,
    ended: Duration,
    attempts: u32,
    succeeded: bool,
}

/// One second of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Second {
    /// The calls that began in it.
    pub calls: u32,
    /// The attempts that reached the backend in it.
    pub attempts: u32,
    /// The calls that ended well in it.
    pub goodput: u32,
    /// Those of its calls that ended badly, whenever they did.
    pub failures: u32,
}

impl Record {
    pub(super) fn begin(&mut self, now: Duration) -> usize {
        self.second(now).calls += 1;
        self.calls.push(Call { began: now, ended: now, attempts: 0, succeeded: false });
        self.calls.len() - 1
    }

    /// Returns the number of the call, and that of the attempt within it.
    pub(super) fn attempt(&mut self, call: Option<CallId>, now: Duration) -> (usize, u32) {
        self.second(now).attempts += 1;
        // A stack that drops extensions still has its attempts counted, with the latest call.
        let index = call.map_or(self.calls.len().saturating_sub(1), |id| id.0);
        let number = self.calls.get_mut(index).map_or(1, |call| {
            call.attempts += 1;
            call.attempts
        });
        (index, number)
    }

    pub(super) fn throttle(&mut self, sent: Duration, answered: Duration) {
        self.throttled += usize::from(sent > *self.first_wave_ends.get_or_insert(answered));
    }

    pub(super) fn end(&mut self, id: usize, now: Duration, succeeded: bool) {
        (self.calls[id].ended, self.calls[id].succeeded) = (now, succeeded);
        if succeeded {
            self.second(now).goodput += 1;
        } else {
            self.second(self.calls[id].began).failures += 1;
        }
    }

    fn second(&mut self, time: Duration) -> &mut Second {
        let index = time.as_secs() as usize;
        self.timeline.resize(self.timeline.len().max(index + 1), Second::default());
        &mut self.timeline[index]
    }

    pub(super) fn report(&self, scenario: &Scenario) -> Report {
        let (counted, trouble_ends) = (scenario.counted(), scenario.trouble_ends());
        let calls = || self.calls.iter().filter(|call| counted.contains(&call.began));
        let mut latencies: Vec<_> = calls().map(|call| call.ended - call.began).collect();
        latencies.sort_unstable();

        let is_rejected = |call: &&Call| !call.succeeded && call.attempts == 0;
        let is_bad = |second: &Second| {
            f64::from(second.calls - second.failures) < RECOVERED * f64::from(second.calls)
        };
        let good_from = self.timeline.iter().rposition(is_bad).map_or(0, |last| last + 1);
        let seen_to_hold = self.timeline[good_from..].iter().any(|second| second.calls > 0);
        Report {
            successes: calls().filter(|call| call.succeeded).count(),
            attempts: calls().map(|call| u64::from(call.attempts)).sum(),
            latencies,
            rejected: calls().filter(is_rejected).count(),
            rejections_end: (self.calls.iter().filter(is_rejected).map(|call| call.ended).max())
                .unwrap_or_default()
                .saturating_sub(trouble_ends),
            recovery: seen_to_hold
                .then(|| Duration::from_secs(good_from as u64).saturating_sub(trouble_ends)),
            has_aftermath: !scenario.aftermath.is_zero(),
            elapsed: self.calls.iter().map(|call| call.ended).max().unwrap_or_default(),
            timeline: self.timeline.clone(),
            throttled: self.throttled,
            shortest: shortest_time(scenario),
        }
    }
}

fn shortest_time(scenario: &Scenario) -> Option<Duration> {
    let Arrivals::Workers { workers, calls } = scenario.arrivals else { return None };
    let (limiter, (least, most)) = (Limiter::new(scenario.limit.clone()?), scenario.latency);
    Some(limiter.shortest_time(workers, calls, (least + most) / 2))
}

/// The figures of one run. Success, load and latency are of the calls that began during the trouble.
#[derive(Clone, PartialEq, Eq)]
pub struct Report {
    successes: usize,
    attempts: u64,
    latencies: Vec<Duration>,
    rejected: usize,
    rejections_end: Duration,
    recovery: Option<Duration>,
    has_aftermath: bool,
    elapsed: Duration,
    timeline: Vec<Second>,
    throttled: usize,
    shortest: Option<Duration>,
}

impl Report {
    /// How many calls that is. With none, the other figures are zero.
    pub fn calls(&self) -> usize {
        self.latencies.len()
    }

    /// The share of them that succeeded.
    pub fn success_rate(&self) -> f64 {
        self.successes as f64 / self.calls().max(1) as f64
    }

    /// The attempts that reached the backend, for each call.
    pub fn load(&self) -> f64 {
        self.attempts as f64 / self.calls().max(1) as f64
    }

    /// The time within which this `share` of them ended, well or not: `0.99` for the 99th
    /// percentile. Zero or less gives the least, and one or more the greatest.
    pub fn latency(&self, share: f64) -> Duration {
        let rank = (share * self.calls() as f64).ceil() as usize;
        self.latencies.get(rank.min(self.calls()).saturating_sub(1)).copied().unwrap_or_default()
    }

    /// The time from the end of the trouble to the first second from which at least 99% of
    /// each second's calls succeed. `None` if the run ended before that.
    pub fn recovery(&self) -> Option<Duration> {
        self.recovery
    }

    /// How many of them failed with no attempt reaching the backend, as behind an open circuit.
    pub fn rejected(&self) -> usize {
        self.rejected
    }

    /// The time from the end of the trouble to the last call of the run that failed so.
    pub fn rejections_end(&self) -> Duration {
        self.rejections_end
    }

    /// When the last call ended.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// How long a batch would take a client that knew its limit, if every answer took the mean time.
    pub fn shortest(&self) -> Option<Duration> {
        self.shortest
    }

    /// The 429s past the first wave, which is what was sent before any had come back.
    pub fn throttled(&self) -> usize {
        self.throttled
    }

    /// Each second of the run, from the start of the healthy ones.
    pub fn timeline(&self) -> &[Second] {
        &self.timeline
    }
}

/// The figures on one line.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (success, load) = (self.success_rate() * 100.0, self.load());
        write!(
            f,
            "success {success:.3}%, load {load:.2}, p50 {:?}, p99 {:?}",
            self.latency(0.5),
            self.latency(0.99)
        )?;
        match self.recovery {
            _ if !self.has_aftermath => Ok(()),
            Some(time) => write!(f, ", recovered after {time:?}"),
            None => f.write_str(", not recovered"),
        }
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
