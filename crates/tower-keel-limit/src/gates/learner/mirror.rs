//! A local copy of a limit that the server's headers describe.
//!
//! Where the headers leave doubt, it errs on the generous side: 429s correct that, and nothing would
//! correct the opposite.

use std::time::Duration;

use tower_keel_core::internal::{
    inspect::{Allowance, Refill, Unit},
    time::{Instant, after, scale},
};

use tower_keel_fleet::internal::LONGEST_PAUSE;

use super::throttling::Stamp;

/// A reset in whole seconds may have been rounded up by this much.
const ROUNDING: Duration = Duration::from_secs(1);
/// A window may open a little late, or slide. So until a reading confirms it, its calls are spread over
/// this time, in which a 429 can stop the rest.
const REOPENING: Duration = Duration::from_secs(2);
/// In the tokens that a call takes, each older reading counts this much of the next.
const FADING: f64 = 0.95;
/// A bucket must hold enough for this many calls. They differ in their tokens, and other clients of the
/// same limit must find something left.
const MARGIN: f64 = 2.0;
/// But for no more than this share of a small bucket, which must not overflow.
const MARGIN_SHARE: f64 = 0.25;

#[derive(Debug)]
pub(super) struct Mirror {
    reading: Allowance,
    /// The attempt whose answer had that reading.
    read_by: Stamp,
    /// What is left, as of when.
    level: (f64, Instant),
    /// The end of a window.
    resets: Instant,
    /// The least time between two calls.
    spacing: Duration,
    /// The fading sums of the tokens used between readings, and of the calls that used them.
    used: (f64, f64),
}

/// Whether a limit is running out, with so many calls `underway` that the `reading` knows nothing of.
pub(crate) fn is_running_out(reading: &Allowance, underway: u64) -> bool {
    // What a call takes of the tokens has yet to be measured, which needs an earlier start.
    let share = if reading.unit == Unit::Tokens { 0.5 } else { 0.1 };
    reading.remaining - 2.0 * underway as f64 <= share * reading.limit.unwrap_or_default()
}

impl Mirror {
    /// `since` calls have been sent after the one that this was `read_by`.
    pub(super) fn new(
        reading: Allowance,
        read_by: Stamp,
        since: u64,
        earlier: Option<&Self>,
        now: Instant,
    ) -> Self {
        // The server counted from some time between the request's leaving and the answer's coming.
        let counted = now.min(after(read_by.at, ROUNDING.min(reading.reset / 20)));
        let mut mirror = Self {
            reading,
            read_by,
            level: (reading.remaining, read_by.at),
            resets: after(counted, reading.reset.min(LONGEST_PAUSE)),
            spacing: Duration::ZERO,
            used: earlier.map_or((0.0, 0.0), |earlier| earlier.used_until(&reading, read_by)),
        };
        let refilled = mirror.per_second() * (now - read_by.at).as_secs_f64();
        let level = reading.remaining + refilled - since as f64 * mirror.price().unwrap_or(0.0);
        mirror.level = (level.max(0.0), now);
        mirror
    }

    /// The calls a second that a bucket is refilled for.
    pub(super) fn rate(&self) -> Option<f64> {
        Some(self.per_second() / self.price()?).filter(|rate| rate.is_normal())
    }

    pub(super) fn due(&self) -> Option<Instant> {
        let (price, (level, as_of)) = (self.price()?, self.level);
        let needed = match self.reading.refill {
            Refill::Bucket => (MARGIN * price).min(MARGIN_SHARE * self.capacity()).max(price),
            Refill::Window => price,
        };
        let missing = needed.min(self.capacity()) - level;
        match self.reading.refill {
            _ if missing <= 0.0 => Some(after(as_of, self.spacing)).filter(|&due| due > as_of),
            Refill::Window => Some(self.resets),
            Refill::Bucket => {
                let wait = scale(Duration::from_secs(1), missing / self.per_second());
                Some(after(as_of, wait.min(LONGEST_PAUSE)))
            }
        }
    }

    pub(super) fn take(&mut self, at: Instant) {
        let (mut level, as_of) = self.level;
        level += self.per_second() * at.saturating_duration_since(as_of).as_secs_f64();
        if self.reading.refill == Refill::Window && at >= self.resets {
            self.spacing = REOPENING.min(self.reading.reset / 8).div_f64(self.capacity());
            // The next reading will tell when this window really ends.
            (level, self.resets) =
                (self.capacity(), after(at, self.reading.reset.min(LONGEST_PAUSE)));
        }
        self.level = (level.min(self.capacity()) - self.price().unwrap_or(0.0), at);
    }

    fn capacity(&self) -> f64 {
        self.reading.limit.unwrap_or(1.0).max(self.reading.remaining).max(1.0)
    }

    /// What one call takes, once that is known.
    fn price(&self) -> Option<f64> {
        let (tokens, calls) = self.used;
        match self.reading.unit {
            Unit::Requests => Some(1.0),
            Unit::Tokens => (tokens > 0.0 && calls >= 2.0).then(|| tokens / calls),
        }
    }

    /// How fast a bucket fills.
    fn per_second(&self) -> f64 {
        let Allowance { refill, remaining, reset, .. } = self.reading;
        let rounding = if reset.subsec_nanos() == 0 { ROUNDING } else { Duration::ZERO };
        let time = reset.saturating_sub(rounding).max(Duration::from_millis(1));
        // `remaining` is rounded down.
        let missing = (self.capacity() - remaining - 1.0).max(1.0);
        if refill == Refill::Bucket { missing / time.as_secs_f64() } else { 0.0 }
    }

    fn used_until(&self, next: &Allowance, read_by: Stamp) -> (f64, f64) {
        let time = read_by.at.saturating_duration_since(self.read_by.at);
        let unused = self.reading.remaining + self.per_second() * time.as_secs_f64();
        if next.limit != self.reading.limit || unused >= self.capacity() {
            return self.used;
        }
        let (tokens, calls) = self.used;
        let more_calls = read_by.number.saturating_sub(self.read_by.number) as f64;
        (FADING * tokens + unused - next.remaining, FADING * calls + more_calls)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::assert_near, *};

    fn bucket(unit: Unit, limit: f64, remaining: f64, reset: f64) -> Allowance {
        let reset = Duration::from_secs_f64(reset);
        Allowance { unit, refill: Refill::Bucket, limit: Some(limit), remaining, reset }
    }

    fn first(reading: Allowance, at: Instant) -> Mirror {
        Mirror::new(reading, Stamp { number: 1, at }, 0, None, at)
    }

    #[test]
    fn requests_run_out_at_a_tenth_and_tokens_at_half_with_calls_under_way_counted_twice() {
        for (unit, underway, last) in
            [(Unit::Requests, 0, 10.0), (Unit::Requests, 5, 20.0), (Unit::Tokens, 0, 50.0)]
        {
            let runs_out = |left| is_running_out(&bucket(unit, 100.0, left, 1.0), underway);
            assert!(runs_out(last) && !runs_out(last + 1.0), "{last}");
        }
    }

    #[test]
    fn a_buckets_rate_allows_for_a_reset_that_was_rounded_up_to_a_second() {
        for (reset, rate) in [(11.0, 10.0), (12.5, 8.0)] {
            let now = Instant::now();
            let mirror = first(bucket(Unit::Requests, 101.0, 0.0, reset), now);
            assert_near(mirror.rate(), rate);
            assert_near(mirror.due().map(|due| (due - now).as_secs_f64()), MARGIN / rate);
        }
    }

    #[test]
    fn a_window_is_waited_for_once_it_is_spent_and_then_opens_gently() {
        let now = Instant::now();
        let window = Allowance { refill: Refill::Window, ..bucket(Unit::Requests, 10.0, 1.0, 8.0) };
        let (mut mirror, opens) = (first(window, now), now + window.reset);
        assert_eq!(mirror.due(), None);
        mirror.take(now);
        assert_eq!(mirror.due(), Some(opens));
        mirror.take(opens);
        assert_eq!(mirror.due(), Some(opens + Duration::from_millis(100)));
    }

    #[test]
    fn a_calls_tokens_are_measured_over_two_calls_or_more_of_one_limit() {
        let now = Instant::now();
        // It is refilled with 10 a second, so 400 have been used.
        let earlier = first(bucket(Unit::Tokens, 1001.0, 500.0, 51.0), now);
        let at = now + Duration::from_secs(3);
        let later = |number, limit| {
            let reading = bucket(Unit::Tokens, limit, 130.0, 88.0);
            Mirror::new(reading, Stamp { number, at }, 0, Some(&earlier), at)
        };
        assert_near(later(5, 1001.0).rate(), 10.0 / 100.0);
        assert_eq!((later(2, 1001.0).rate(), later(5, 2000.0).rate()), (None, None));
    }
}
