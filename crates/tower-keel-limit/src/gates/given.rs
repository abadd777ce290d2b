//! Keeping to a given rate, by the generic cell rate algorithm: a token bucket that is kept as the time at
//! which it will be full.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after};
use tower_keel_fleet::internal::{EPOCH, Place};

use crate::{Rate, share::Share};

/// One wild cost must not shut a key off for good.
const LONGEST_DEBT: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub(crate) struct Given {
    rate: Rate,
    origin: Instant,
    /// In nanoseconds since the origin.
    full_at: u64,
    /// Likewise, the first turn of a process that has joined others.
    first_turn: u64,
    /// How much of the rate, and of the burst, is this process's.
    share: Share,
}

impl Given {
    pub(crate) fn new(rate: Rate, now: Instant) -> Self {
        Self { rate, origin: now, full_at: 0, first_turn: 0, share: Share::WHOLE }
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.whole_rate() * self.share.now
    }

    pub(crate) fn whole_rate(&self) -> f64 {
        self.rate.as_per_second()
    }

    pub(crate) fn opens(&self, start: Instant, cost: u64) -> Instant {
        self.due_at(self.share.now, self.full_at, start, 0, cost)
    }

    /// Whether the bucket holds `cost`.
    pub(crate) fn is_due(&self, now: Instant, cost: u64) -> bool {
        self.full_at.saturating_sub(self.headroom(cost, self.share.now)).max(self.first_turn)
            <= self.date(now)
    }

    pub(crate) fn take(&mut self, at: Instant, cost: u64) {
        self.full_at = self.full_at.max(self.date(at)).saturating_add(self.time_to_pay(cost));
    }

    pub(crate) fn give_back(&mut self, cost: u64) {
        self.full_at = self.full_at.saturating_sub(self.time_to_pay(cost));
    }

    /// Has a new process's first call go after one for each process before it, as far as their `demand`, in seconds of the
    /// whole rate, bears that out. If they did not count on it, they may have taken the whole burst.
    /// Tells whether the call has to wait.
    pub(crate) fn fall_in(&mut self, place: Place, demand: f64, cost: u64, now: Instant) -> bool {
        let nanos = |seconds: f64| (seconds * 1e9) as u64;
        let (now, age) = (self.date(now), nanos(place.age.as_secs_f64()));
        let (demand, turn) = (nanos(demand), self.nanos(cost.into()));
        // One that came just before what the store remembers may have had its turn within that.
        let forgotten = if place.age >= EPOCH { demand.min(turn) } else { 0 };
        let ahead = demand.min((place.rank * turn as f64) as u64).saturating_add(forgotten);
        let burst = if place.is_counted_on { self.headroom(cost, 1.0) } else { 0 };
        self.first_turn = now.saturating_add(ahead.saturating_sub(age).saturating_sub(burst));
        if !place.is_counted_on {
            let lacks = self.headroom(cost, self.share.now).saturating_sub(age);
            self.full_at = self.full_at.max(now.saturating_add(lacks));
        }
        self.first_turn > now
    }

    /// A full bucket stays full. Any other keeps what it holds, so a new rate brings no burst.
    pub(crate) fn set_rate(&mut self, rate: Rate, now: Instant) {
        if rate == self.rate {
            return;
        }
        let (lacked, held_at_most) = (self.debt(now), self.capacity());
        self.rate = rate;
        if lacked > 0.0 {
            let lacks = (lacked + self.capacity() - held_at_most).max(0.0);
            self.full_at = self.date(now).saturating_add((lacks / self.per_second() * 1e9) as u64);
        }
    }

    /// Changes how fast the bucket fills and how much it can hold, but adds nothing to it.
    pub(crate) fn set_share(&mut self, share: Share, now: Instant) {
        (self.full_at, self.share) = (self.full_at_with(share.now, now), share);
    }

    /// Puts the next turn off by this `part` of the time that `cost` takes.
    pub(crate) fn put_off(&mut self, part: f64, cost: u64) {
        let delay = stretch(self.nanos(cost.into()), self.share.now) as f64 * part;
        self.full_at = self.full_at.saturating_add(delay as u64);
    }

    /// The cost that the bucket lacks.
    pub(crate) fn debt(&self, now: Instant) -> f64 {
        self.cost_in(self.full_at.saturating_sub(self.date(now)))
    }

    /// When `cost` is due with the best share that is in reach, if `ahead` is taken first.
    pub(crate) fn soonest(&self, now: Instant, ahead: u128, cost: u64) -> Instant {
        let share = self.share.at_best;
        self.due_at(share, self.full_at_with(share, now), now, ahead, cost)
    }

    fn due_at(&self, share: f64, full_at: u64, start: Instant, ahead: u128, cost: u64) -> Instant {
        let due = full_at.max(self.date(start)).saturating_add(stretch(self.nanos(ahead), share));
        let due = due.saturating_sub(self.headroom(cost, share)).max(self.first_turn);
        after(self.origin, Duration::from_nanos(due)).max(start)
    }

    /// When the bucket would be full under a `new` share, if it held what it does `now`.
    fn full_at_with(&self, new: f64, now: Instant) -> u64 {
        let (old, now) = (self.share.now, self.date(now));
        if new == old {
            return self.full_at;
        }
        let lacking = self.full_at.saturating_sub(now) as f64 - self.time_to_fill(old) as f64;
        now.saturating_add((lacking * old / new + self.time_to_fill(new) as f64) as u64)
    }

    /// A process's bucket holds its `share` of the burst, but at least 1.
    fn time_to_fill(&self, share: f64) -> u64 {
        self.nanos(self.rate.burst.into()).max(stretch(self.nanos(1), share))
    }

    fn capacity(&self) -> f64 {
        self.cost_in(self.time_to_fill(self.share.now))
    }

    fn cost_in(&self, nanos: u64) -> f64 {
        Duration::from_nanos(nanos).as_secs_f64() * self.per_second()
    }

    fn time_to_pay(&self, cost: u64) -> u64 {
        let longest = LONGEST_DEBT.max(self.rate.period).as_nanos();
        stretch(self.nanos(cost.into()).min(longest.try_into().unwrap_or(u64::MAX)), self.share.now)
    }

    /// How long before the bucket is full it holds `cost`. A larger cost waits for a full bucket, and
    /// leaves a debt.
    fn headroom(&self, cost: u64, share: f64) -> u64 {
        if share == 1.0 {
            return self.nanos(self.rate.burst.saturating_sub(cost).into());
        }
        self.time_to_fill(share).saturating_sub(stretch(self.nanos(cost.into()), share))
    }

    /// The time in which `cost` is refilled at the whole rate.
    fn nanos(&self, cost: u128) -> u64 {
        let Rate { count, period, .. } = self.rate;
        let gap = period.as_nanos().div_ceil(count.into());
        // Whole gaps keep a burst exact. They are too coarse where a token takes nanoseconds.
        let nanos = match gap {
            ..1000 => cost.saturating_mul(period.as_nanos()).div_ceil(count.into()),
            _ => cost.saturating_mul(gap),
        };
        nanos.try_into().unwrap_or(u64::MAX)
    }

    fn date(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.origin).as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

/// The time that a `share` of the rate takes for what the whole does in so many `nanos`.
fn stretch(nanos: u64, share: f64) -> u64 {
    if share == 1.0 { nanos } else { (nanos as f64 / share) as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(found: f64, expected: f64) {
        assert!(
            (found - expected).abs() <= 1e-6 * expected.abs().max(1.0),
            "{found} for {expected}"
        );
    }

    const GAP: Duration = Duration::from_millis(100);

    fn bucket_of_six(now: Instant) -> Given {
        Given::new(Rate::per_second(10).unwrap().burst(6).unwrap(), now)
    }

    fn burst(given: &mut Given, now: Instant) -> usize {
        (0..100).map_while(|_| given.is_due(now, 1).then(|| given.take(now, 1))).count()
    }

    #[test]
    fn a_debt_is_paid_off_at_the_rate() {
        let now = Instant::now();
        let mut given = bucket_of_six(now);
        given.take(now, 3);
        assert_near(given.debt(now + GAP), 2.0);
        assert!(given.debt(now + 2 * GAP) > 0.0 && given.debt(now + 3 * GAP) == 0.0);
        assert_eq!(burst(&mut given, now), 3);
    }

    #[test]
    fn a_larger_burst_is_there_at_once_only_if_the_bucket_was_full() {
        for (taken, expected) in [(0, 60), (1, 5), (6, 0)] {
            let now = Instant::now();
            let mut given = bucket_of_six(now);
            given.take(now, taken);
            given.set_rate(Rate::per_second(100).unwrap().burst(60).unwrap(), now);
            assert_eq!(burst(&mut given, now + GAP / 100), expected);
        }
    }

    #[test]
    fn a_share_has_its_part_of_the_burst_but_at_least_one_call() {
        for (share, expected) in [(0.5, 3), (0.1, 1)] {
            let now = Instant::now();
            let mut given = bucket_of_six(now);
            given.set_share(Share { now: share, at_best: share }, now);
            assert_eq!(burst(&mut given, now + 100 * GAP), expected);
        }
    }

    #[test]
    fn a_rate_of_tokens_that_take_nanoseconds_is_exact() {
        let now = Instant::now();
        let mut given = Given::new(Rate::per_second(400_000_000).unwrap(), now);
        given.take(now, 400_000_000);
        assert!(given.debt(now + 9 * GAP) > 0.0 && given.debt(now + 10 * GAP) == 0.0);
    }
}
