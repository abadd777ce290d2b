//! The default recovery, which lets more calls in for each sign of life.
//!
//! A *sign of life* is a probe that succeeds, or that has been out far longer than the recent
//! failures took. So a backend that failed fast is back in seconds, even if it answers in minutes. A
//! probe holds a *place* until it ends, becomes a sign, or reaches the probe timeout. Each sign adds
//! places.
//!
//! The probes are judged by the share of failures that opens a closed circuit:
//!
//! 1. While the failures reach it, no probe is admitted. Once none holds a place, the backend is down.
//! 2. Otherwise it is up after a few successes in a row, or after enough signs of life.
//!
//! The calls that have waited come all at once when the circuit closes, which would overload a backend anew. So
//! if its failures were *slow*, as timeouts are, only a quick success adds a place, and the circuit stays
//! half-open for as long as it has to turn calls away.

use std::{collections::VecDeque, time::Duration};

use tower_keel_core::{
    Health,
    internal::time::{Instant, after},
};

use super::{Finding, ProbeId};
use crate::{settings::Settings, trip::reaches};

/// The places at the start, and how many more each sign of life brings.
const PLACES: u64 = 3;
const ENOUGH_IN_A_ROW: u64 = 3;
const ENOUGH_SIGNS: u64 = 10;
/// A probe is a sign of life once it has been out this many times as long as a failure takes.
const OUTLIVES: u32 = 3;
/// And at least this long, since failures vary with a lost packet or a pause of the server.
const OUTLIVES_AT_LEAST: Duration = Duration::from_secs(1);
/// A probe that hangs must not keep the next from finding that the backend is back.
const TIMEOUT: Duration = Duration::from_secs(1);
const SLOW_FAILURE: Duration = Duration::from_millis(500);
/// A call that is waiting comes back within this time.
const WAITERS_RETURN: Duration = Duration::from_secs(1);
/// The most signs of life from before the circuit opened that count in the share.
const MAX_EARLIER_SIGNS: u64 = 3;

/// What is known of the failures that opened a circuit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trouble {
    /// How long the slower of the recent ones took.
    pub(crate) failure_time: Duration,
    /// How many signs of life there were among them. With some, a failed probe is no surprise.
    pub(crate) signs_of_life: u64,
}

#[derive(Debug)]
pub(crate) struct Ramp {
    failing_share: f64,
    outlives_after: Duration,
    timeout: Duration,
    /// The probes that are out and no sign yet, and since when, oldest first.
    out: VecDeque<(ProbeId, Instant)>,
    admitted: u32,
    earlier_signs: u64,
    signs: u64,
    failures: u64,
    successes_in_a_row: u64,
    /// The failure of an earlier probe is old news.
    last_to_succeed: u32,
    caution: Option<Caution>,
}

/// After slow failures.
#[derive(Debug)]
struct Caution {
    failure_time: Duration,
    quickest: Duration,
    quick_successes: u64,
    /// The last success was slow, so the backend has a queue.
    is_saturated: bool,
    last_rejection: Option<Instant>,
}

impl Trouble {
    pub(crate) fn is_slow(&self) -> bool {
        self.failure_time >= SLOW_FAILURE
    }

    pub(crate) fn note_failure(&mut self, took: Duration) {
        self.failure_time = took.max(self.failure_time - self.failure_time / 4);
    }
}

impl Ramp {
    pub(super) fn new(settings: &Settings, trouble: Trouble) -> Self {
        Self {
            failing_share: settings.rules.failing_share(),
            outlives_after: match settings.rules.slow_rate {
                // Under this rule a long wait is the trouble itself.
                Some(_) => Duration::MAX,
                None => trouble.failure_time.saturating_mul(OUTLIVES).max(OUTLIVES_AT_LEAST),
            },
            timeout: settings.probe_timeout.unwrap_or(TIMEOUT),
            last_to_succeed: 0,
            caution: trouble.is_slow().then_some(Caution {
                failure_time: trouble.failure_time,
                quickest: Duration::MAX,
                quick_successes: 0,
                is_saturated: false,
                last_rejection: None,
            }),
            out: VecDeque::new(),
            admitted: 0,
            earlier_signs: trouble.signs_of_life.min(MAX_EARLIER_SIGNS),
            signs: 0,
            failures: 0,
            successes_in_a_row: 0,
        }
    }

    pub(super) fn finding(&mut self, now: Instant) -> Finding {
        let outlived = self.out_for(self.outlives_after, now);
        self.out.drain(..outlived);
        self.signs += outlived as u64;

        if self.is_failing() {
            let waits = self.out_for(self.timeout, now) < self.out.len();
            if waits { Finding::Undecided } else { Finding::Down }
        } else if self.successes_in_a_row < ENOUGH_IN_A_ROW && self.signs < ENOUGH_SIGNS
            || self.has_waiters(now)
        {
            Finding::Undecided
        } else if self.failures > self.signs {
            Finding::Unwell
        } else {
            Finding::Well
        }
    }

    pub(super) fn note_rejection(&mut self, now: Instant) {
        self.caution.iter_mut().for_each(|it| it.last_rejection = Some(now));
    }

    /// Then calls that keep asking for a place would only prolong the queue.
    pub(super) fn is_saturated(&self) -> bool {
        self.caution.as_ref().is_some_and(|it| it.is_saturated)
    }

    fn has_waiters(&self, now: Instant) -> bool {
        self.caution
            .as_ref()
            .and_then(|it| it.last_rejection)
            .is_some_and(|last| now < after(last, WAITERS_RETURN))
    }

    fn is_failing(&self) -> bool {
        reaches(self.failures, self.failures + self.signs + self.earlier_signs, self.failing_share)
    }

    pub(super) fn signs_of_life(&self) -> u64 {
        self.signs
    }

    pub(super) fn full_until(&self, now: Instant) -> Option<Instant> {
        let mut holders = self.out.range(self.out_for(self.timeout, now)..);
        let more = self.caution.as_ref().map_or(PLACES * self.signs, |it| it.quick_successes);
        let is_full = self.is_failing() || holders.len() as u64 >= PLACES + more;
        let &(_, since) = holders.next().filter(|_| is_full)?;
        Some(after(since, self.timeout.min(self.outlives_after)))
    }

    pub(super) fn admit(&mut self, now: Instant) -> ProbeId {
        self.admitted = self.admitted.wrapping_add(1);
        self.out.push_back((ProbeId(self.admitted), now));
        ProbeId(self.admitted)
    }

    pub(super) fn record(&mut self, probe: ProbeId, health: Health, took: Duration) {
        let place = self.out.iter().position(|&(id, _)| id == probe);
        let was_a_sign = place.and_then(|at| self.out.remove(at)).is_none();
        match health {
            Health::Healthy => {
                self.signs += u64::from(!was_a_sign);
                self.successes_in_a_row += 1;
                self.last_to_succeed = self.last_to_succeed.max(probe.0);
                if let Some(caution) = &mut self.caution {
                    caution.quickest = caution.quickest.min(took);
                    let is_quick = took <= (caution.failure_time / 4).max(2 * caution.quickest);
                    // One that has outlasted its place was not held back by the number of places.
                    caution.is_saturated = !is_quick && took <= self.timeout;
                    caution.quick_successes += u64::from(!caution.is_saturated);
                }
            }
            Health::Failure if self.caution.is_some() && probe.0 < self.last_to_succeed => {}
            Health::Failure => {
                self.signs -= u64::from(was_a_sign);
                (self.failures, self.successes_in_a_row) = (self.failures + 1, 0);
            }
            _ => {}
        }
    }

    pub(super) fn add_successes(&mut self, count: u64) {
        self.signs += count;
        self.successes_in_a_row += count;
    }

    /// How many probes have been out for `time` or longer.
    fn out_for(&self, time: Duration, now: Instant) -> usize {
        self.out.partition_point(|&(_, since)| after(since, time) <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ramp() -> Ramp {
        Ramp::new(
            &Settings { rules: crate::trip::Rules::default().or_default(), ..Settings::default() },
            Trouble::default(),
        )
    }

    #[test]
    fn a_slow_probe_is_one_sign_of_life_if_it_succeeds_and_none_if_it_fails() {
        for (health, signs) in [(Health::Healthy, 1), (Health::Failure, 0)] {
            let (mut ramp, now) = (ramp(), Instant::now());
            let probe = ramp.admit(now);
            ramp.finding(now + 2 * OUTLIVES_AT_LEAST);
            assert_eq!(ramp.signs_of_life(), 1);
            ramp.record(probe, health, Duration::ZERO);
            assert_eq!(ramp.signs_of_life(), signs);
        }
    }

    #[test]
    fn a_backend_that_is_up_is_unwell_if_most_probes_failed() {
        for (failures, is_unwell) in [(2, false), (3, false), (4, true)] {
            let (mut ramp, now) = (ramp(), Instant::now());
            for health in std::iter::repeat_n(Health::Failure, failures).chain([Health::Healthy; 3])
            {
                let probe = ramp.admit(now);
                ramp.record(probe, health, Duration::ZERO);
            }
            assert_eq!(ramp.finding(now), if is_unwell { Finding::Unwell } else { Finding::Well });
        }
    }
}
