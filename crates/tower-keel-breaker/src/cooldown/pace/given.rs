//! Keeping to a given rate without a lock, by the generic cell rate algorithm.

use std::time::Duration;

use tower_keel_core::internal::{
    sync::{AtomicU64, Ordering::Relaxed},
    time::{Instant, after},
};

use crate::{Rate, cooldown::share::Share};

/// One wild cost must not shut a key off for good.
const LONGEST_DEBT: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub(crate) struct Given {
    pub(crate) rate: Rate,
    origin: Instant,
    /// When the bucket will be full again, in nanoseconds since the origin.
    full_at: AtomicU64,
    /// The bits of a [`Share`]: how much of the rate, and of the burst, is this process's.
    share: [AtomicU64; 2],
}

impl Given {
    pub(crate) fn new(rate: Rate, now: Instant) -> Self {
        let share = [1.0_f64; 2].map(|whole| AtomicU64::new(whole.to_bits()));
        Self { rate, origin: now, full_at: AtomicU64::new(0), share }
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.rate.as_per_second() * self.share().now
    }

    /// Changes how fast the bucket fills and how much it holds, but adds nothing to it.
    pub(in crate::cooldown) fn set_share(&self, new: Share, now: Instant) {
        let (old, now) = (self.share().now, self.date(now));
        if new.now != old {
            let rescale = |full_at| Some(self.full_at_with(new.now, old, full_at, now));
            _ = self.full_at.fetch_update(Relaxed, Relaxed, rescale);
        }
        self.store_share(new);
    }

    /// Puts the next turn off by this `part` of the time that `cost` takes.
    pub(crate) fn put_off(&self, part: f64, cost: u64) {
        let delay = (stretch(self.nanos(cost.into()), self.share().now) as f64 * part) as u64;
        _ = self.full_at.fetch_update(Relaxed, Relaxed, |at| Some(at.saturating_add(delay)));
    }

    /// The cost that the bucket lacks.
    pub(crate) fn debt(&self, now: Instant) -> f64 {
        let nanos = self.full_at.load(Relaxed).saturating_sub(self.date(now));
        Duration::from_nanos(nanos).as_secs_f64() * self.per_second()
    }

    /// Starts empty if the `old` bucket is not full, so that new settings bring no burst.
    pub(crate) fn take_over(&self, old: &Self) {
        if !old.is_full(self.origin) {
            self.store_share(old.share());
            self.full_at.store(self.time_to_fill(old.share().now), Relaxed);
        }
    }

    /// Takes `cost` if it is due `now`.
    pub(crate) fn try_take(&self, now: Instant, cost: u64) -> bool {
        let (now, headroom) = (self.date(now), self.headroom(cost, self.share().now));
        let is_due = |full_at: u64| full_at.saturating_sub(headroom) <= now;
        let take = |full_at| is_due(full_at).then(|| self.after_taking(full_at, now, cost));
        self.full_at.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    pub(crate) fn take(&self, at: Instant, cost: u64) {
        let take = |full_at| Some(self.after_taking(full_at, self.date(at), cost));
        _ = self.full_at.fetch_update(Relaxed, Relaxed, take);
    }

    /// When `cost` is due, if nothing is before `start`.
    pub(crate) fn due(&self, start: Instant, cost: u64) -> Instant {
        self.due_at(self.share().now, self.full_at.load(Relaxed), start, 0, cost)
    }

    /// The same with the best share that is in reach, if `ahead` is taken first.
    pub(crate) fn soonest(&self, start: Instant, now: Instant, ahead: u128, cost: u64) -> Instant {
        let (share, full_at) = (self.share(), self.full_at.load(Relaxed));
        let full_at = self.full_at_with(share.at_best, share.now, full_at, self.date(now));
        self.due_at(share.at_best, full_at, start, ahead, cost)
    }

    fn due_at(&self, share: f64, full_at: u64, start: Instant, ahead: u128, cost: u64) -> Instant {
        let due = full_at.max(self.date(start)).saturating_add(stretch(self.nanos(ahead), share));
        let due = due.saturating_sub(self.headroom(cost, share));
        after(self.origin, Duration::from_nanos(due)).max(start)
    }

    /// When the bucket will be full under a `new` share, if it holds what it does under the `old`.
    fn full_at_with(&self, new: f64, old: f64, full_at: u64, now: u64) -> u64 {
        if new == old {
            return full_at;
        }
        let lacking = full_at.saturating_sub(now) as f64 - self.time_to_fill(old) as f64;
        now.saturating_add((lacking * old / new + self.time_to_fill(new) as f64) as u64)
    }

    /// A process's bucket holds its `share` of the burst, but at least 1.
    fn time_to_fill(&self, share: f64) -> u64 {
        self.nanos(self.rate.burst.into()).max(stretch(self.nanos(1), share))
    }

    fn share(&self) -> Share {
        let [now, at_best] = self.share.each_ref().map(|bits| f64::from_bits(bits.load(Relaxed)));
        Share { now, at_best }
    }

    fn store_share(&self, Share { now, at_best }: Share) {
        self.share[0].store(now.to_bits(), Relaxed);
        self.share[1].store(at_best.to_bits(), Relaxed);
    }

    pub(crate) fn is_full(&self, now: Instant) -> bool {
        self.full_at.load(Relaxed) <= self.date(now)
    }

    fn after_taking(&self, full_at: u64, at: u64, cost: u64) -> u64 {
        let longest = LONGEST_DEBT.max(self.rate.period).as_nanos();
        let debt = self.nanos(cost.into()).min(longest.try_into().unwrap_or(u64::MAX));
        full_at.max(at).saturating_add(stretch(debt, self.share().now))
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
    use super::{super::assert_near, *};

    const GAP: Duration = Duration::from_millis(100);

    fn bucket_of_six(now: Instant) -> Given {
        Given::new(Rate::per_second(10).unwrap().burst(6).unwrap(), now)
    }

    fn burst(given: &Given, now: Instant) -> usize {
        (0..100).take_while(|_| given.try_take(now, 1)).count()
    }

    #[test]
    fn a_debt_is_paid_off_at_the_rate() {
        let now = Instant::now();
        let given = bucket_of_six(now);
        given.take(now, 3);
        assert_near(given.debt(now + GAP), 2.0);
        assert!(!given.is_full(now + 2 * GAP) && given.is_full(now + 3 * GAP));
        assert_eq!(burst(&given, now), 3);
    }

    #[test]
    fn new_settings_bring_a_burst_only_if_the_old_bucket_was_full() {
        for (taken, expected) in [(0, 6), (1, 0)] {
            let now = Instant::now();
            let (old, new) = (bucket_of_six(now), bucket_of_six(now));
            old.take(now, taken);
            new.take_over(&old);
            assert_eq!(burst(&new, now), expected);
        }
    }

    #[test]
    fn a_share_has_its_part_of_the_burst_but_at_least_one_call() {
        for (share, expected) in [(0.5, 3), (0.1, 1)] {
            let now = Instant::now();
            let given = bucket_of_six(now);
            given.set_share(Share { now: share, at_best: share }, now);
            assert_eq!(burst(&given, now + 100 * GAP), expected);
        }
    }

    #[test]
    fn a_rate_of_tokens_that_take_nanoseconds_is_exact() {
        let now = Instant::now();
        let given = Given::new(Rate::per_second(400_000_000).unwrap(), now);
        given.take(now, 400_000_000);
        assert!(!given.is_full(now + 9 * GAP) && given.is_full(now + 10 * GAP));
    }
}
