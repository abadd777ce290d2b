//! Time arithmetic and parsing that saturate.

use std::time::Duration;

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

/// A duration such as `250ms`, `1.5s` or `6m0s`, as Go prints it and people type it.
///
/// One that is too long to represent is `Duration::MAX`. (humantime panics on some of those.)
pub fn parse(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text.trim(), Duration::ZERO);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit = match unit.trim().to_ascii_lowercase().as_str() {
            "ns" => Duration::from_nanos(1),
            "us" | "µs" | "μs" => Duration::from_micros(1),
            "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => Duration::from_millis(1),
            "s" | "sec" | "secs" | "second" | "seconds" => Duration::from_secs(1),
            "m" | "min" | "mins" | "minute" | "minutes" => Duration::from_secs(60),
            "h" | "hr" | "hrs" | "hour" | "hours" => Duration::from_secs(3600),
            "d" | "day" | "days" => Duration::from_secs(86_400),
            _ => return None,
        };
        (rest, total) = (tail, total.saturating_add(scale(unit, number.parse().ok()?)));
        if rest.is_empty() {
            return Some(total);
        }
    }
}
