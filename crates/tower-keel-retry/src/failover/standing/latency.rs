//! How long a member's successes take.

use std::time::Duration;

use tower_keel_core::internal::{group::Kind, time::scale};

/// So many kinds have a record of their own, and all others share one.
const MOST_KINDS: usize = 32;
/// Differences well below this are noise.
const RESOLUTION: Duration = Duration::from_millis(1);
/// An attempt is *overdue* after this many times the slowest recent success.
const OVERDUE: f64 = 4.0;
/// And never sooner than this.
pub(super) const SOONEST_OVERDUE: Duration = Duration::from_secs(1);
/// A member is *slow* if it takes this many times as long as its fastest equal.
const SLOW: f64 = 2.5;

#[derive(Clone, Copy)]
pub(in crate::failover) struct Latency {
    /// A moving mean of logarithms, which one straggler hardly moves.
    usual: f64,
    /// Follows the slowest successes.
    pub(super) peak: Duration,
}

#[derive(Default)]
pub(super) struct Latencies(Vec<(Kind, Latency)>);

fn logarithm(time: Duration) -> f64 {
    time.saturating_add(RESOLUTION).as_secs_f64().ln()
}

impl Latency {
    pub(super) fn overdue_after(self) -> Duration {
        scale(self.peak, OVERDUE).max(SOONEST_OVERDUE)
    }

    pub(in crate::failover) fn faster(self, other: Self) -> Self {
        if other.usual < self.usual { other } else { self }
    }

    /// Whether a success that `took` so long is slow beside an `equal`, and that is usual for this member.
    pub(super) fn is_slow(self, took: Duration, equal: Self) -> bool {
        logarithm(took).min(self.usual) > equal.usual + SLOW.ln()
    }
}

impl Latencies {
    pub(super) fn of(&self, kind: Kind) -> Option<Latency> {
        Some(self.0.get(self.place(kind))?.1)
    }

    pub(super) fn add(&mut self, kind: Kind, took: Duration) -> Latency {
        let (place, sample) = (self.place(kind), logarithm(took));
        if place == self.0.len() {
            self.0.push((kind, Latency { usual: sample, peak: took }));
        }
        let latency = &mut self.0[place].1;
        latency.usual += (sample - latency.usual) / 8.0;
        latency.peak = took.max(latency.peak - latency.peak / 16);
        *latency
    }

    fn place(&self, kind: Kind) -> usize {
        let known = self.0.iter().position(|&(known, _)| known == kind);
        known.unwrap_or(self.0.len().min(MOST_KINDS))
    }
}
