//! Waits written as numbers. One that is too large to represent is the longest wait.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The year 5138, in seconds since the epoch.
const LATEST_EPOCH_TIME: Duration = Duration::from_secs(100_000_000_000);

pub(super) fn seconds(text: &str) -> Option<Duration> {
    decimal(text).map(saturating)
}

pub(super) fn milliseconds(text: &str) -> Option<Duration> {
    decimal(text).map(|millis| saturating(millis / 1000.0))
}

/// `number` as seconds since the epoch, or as milliseconds if it is too large for that.
pub(super) fn epoch_time(number: Duration) -> Option<SystemTime> {
    let since = [number, number / 1000].into_iter().find(|&time| time < LATEST_EPOCH_TIME)?;
    UNIX_EPOCH.checked_add(since)
}

pub(super) fn is_zero(text: &str) -> bool {
    decimal(text) == Some(0.0)
}

/// A plain decimal, or the largest of several that a proxy has joined with commas.
pub(super) fn decimal(text: &str) -> Option<f64> {
    text.split(',').map(str::trim).try_fold(0.0, |largest: f64, number| {
        // `f64` would also take signs, exponents, `inf` and `NaN`.
        let plain = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        Some(largest.max(plain.then(|| number.parse().ok())??))
    })
}

fn saturating(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}
