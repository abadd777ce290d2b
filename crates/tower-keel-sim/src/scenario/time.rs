use std::time::Duration;

pub(super) const LONGEST: Duration = Duration::from_secs(7 * 86_400);

pub(super) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
