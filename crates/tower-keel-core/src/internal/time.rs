//! Time arithmetic that saturates.

use std::{num::NonZeroU64, sync::LazyLock, time::Duration};

pub use tokio::time::Instant;

/// `Instant` has no maximum to saturate at, so this stands for "never".
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The instant `wait` after `start`.
pub fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(CENTURY)
}

/// `time` multiplied by a `factor` that is not negative.
pub fn scale(time: Duration, factor: f64) -> Duration {
    if time.is_zero() {
        // Zero times infinity is not a number.
        return time;
    }
    Duration::try_from_secs_f64(time.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// The earlier of two limits, where `None` is no limit.
#[inline]
pub fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

/// An optional `Instant` takes 16 bytes of every call's future, and this takes 8.
#[derive(Clone, Copy, Debug)]
pub struct Stamp(NonZeroU64);

/// Far ahead, since a paused clock may be behind any other.
static EPOCH: LazyLock<Instant> = LazyLock::new(|| Instant::now() + CENTURY);

impl From<Instant> for Stamp {
    #[inline]
    fn from(at: Instant) -> Self {
        let nanos = (*EPOCH - at).as_nanos().try_into().unwrap_or(u64::MAX);
        Self(NonZeroU64::new(nanos).unwrap_or(NonZeroU64::MIN))
    }
}

impl From<Stamp> for Instant {
    fn from(Stamp(nanos): Stamp) -> Self {
        *EPOCH - Duration::from_nanos(nanos.get())
    }
}
