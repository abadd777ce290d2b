//! Waits written as numbers.

use std::time::Duration;

/// Decimal seconds. A number too large to represent is the longest wait.
pub(super) fn seconds(text: &str) -> Option<Duration> {
    let text = text.trim();
    // `f64` would also take signs, exponents, `inf` and `NaN`.
    if !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    Some(Duration::try_from_secs_f64(text.parse().ok()?).unwrap_or(Duration::MAX))
}
