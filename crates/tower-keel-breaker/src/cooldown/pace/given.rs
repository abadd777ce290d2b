//! Keeping to a given rate without a lock, by the generic cell rate algorithm.

use std::time::Duration;

use tower_keel_core::internal::{
    sync::{AtomicU64, Ordering::Relaxed},
    time::{Instant, after},
};

use crate::Rate;

/// One wild cost must not shut a key off for good.
const LONGEST_DEBT: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub(crate) struct Given {
    pub(crate) rate: Rate,
    origin: Instant,
    /// When the bucket will be full again, in nanoseconds since the origin.
    full_at: AtomicU64,
}

impl Given {
    pub(crate) fn new(rate: Rate, now: Instant) -> Self {
        Self { rate, origin: now, full_at: AtomicU64::new(0) }
    }

    /// Takes `cost` if it is due `now`.
    pub(crate) fn try_take(&self, now: Instant, cost: u64) -> bool {
        let (now, headroom) = (self.date(now), self.headroom(cost));
        let is_due = |full_at: u64| full_at.saturating_sub(headroom) <= now;
        let take = |full_at| is_due(full_at).then(|| self.after_taking(full_at, now, cost));
        self.full_at.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    pub(crate) fn take(&self, at: Instant, cost: u64) {
        let take = |full_at| Some(self.after_taking(full_at, self.date(at), cost));
        _ = self.full_at.fetch_update(Relaxed, Relaxed, take);
    }

    /// When `cost` is due, if `ahead` is taken first and nothing is before `start`.
    pub(crate) fn due(&self, start: Instant, ahead: u128, cost: u64) -> Instant {
        let full_at = self.full_at.load(Relaxed).max(self.date(start));
        let due = full_at.saturating_add(self.nanos(ahead)).saturating_sub(self.headroom(cost));
        after(self.origin, Duration::from_nanos(due)).max(start)
    }

    pub(crate) fn is_full(&self, now: Instant) -> bool {
        self.full_at.load(Relaxed) <= self.date(now)
    }

    fn after_taking(&self, full_at: u64, at: u64, cost: u64) -> u64 {
        let longest = LONGEST_DEBT.max(self.rate.period).as_nanos();
        let debt = self.nanos(cost.into()).min(longest.try_into().unwrap_or(u64::MAX));
        full_at.max(at).saturating_add(debt)
    }

    /// How long before the bucket is full it holds `cost`. A larger cost waits for a full bucket, and
    /// leaves a debt.
    fn headroom(&self, cost: u64) -> u64 {
        self.nanos(self.rate.burst.saturating_sub(cost).into())
    }

    /// The time in which `cost` is refilled.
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
