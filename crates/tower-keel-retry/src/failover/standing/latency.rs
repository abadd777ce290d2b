//! How long a member's successes take.

use std::time::Duration;

use tower_keel_core::internal::time::scale;

/// Differences well below this are noise.
const RESOLUTION: Duration = Duration::from_millis(1);
/// An attempt is *overdue* after this many times the slowest recent success.
const OVERDUE: f64 = 4.0;
/// And never sooner than this.
pub(super) const SOONEST_OVERDUE: Duration = Duration::from_secs(1);
/// The same at a member that has never answered. Few generations take so long, let alone all of them.
pub(super) const FIRST_OVERDUE: Duration = Duration::from_secs(120);
/// A member is *slow* if it takes this many times as long as its fastest equal.
const SLOW: f64 = 2.5;

#[derive(Clone, Copy)]
pub(in crate::failover) struct Latency {
    /// A moving mean of logarithms, which one straggler hardly moves.
    usual: f64,
    /// Follows the slowest successes.
    pub(super) peak: Duration,
}

fn logarithm(time: Duration) -> f64 {
    time.saturating_add(RESOLUTION).as_secs_f64().ln()
}

impl Latency {
    /// The latency `before`, with a success that `took` so long.
    pub(super) fn with(before: Option<Self>, took: Duration) -> Self {
        let sample = logarithm(took);
        let Self { usual, peak } = before.unwrap_or(Self { usual: sample, peak: took });
        Self { usual: usual + (sample - usual) / 8.0, peak: took.max(peak - peak / 16) }
    }

    pub(super) fn overdue_after(self) -> Duration {
        scale(self.peak, OVERDUE).max(SOONEST_OVERDUE)
    }

    pub(in crate::failover) fn faster(self, other: Self) -> Self {
        if other.usual < self.usual { other } else { self }
    }

    /// Whether a success that `took` so long is slow beside an `equal`, and this member is so both as a
    /// rule and at its worst.
    pub(super) fn is_slow(self, took: Duration, equal: Self) -> bool {
        logarithm(took).min(self.usual) > equal.usual + SLOW.ln()
            && self.peak > equal.peak.saturating_mul(2)
    }
}
