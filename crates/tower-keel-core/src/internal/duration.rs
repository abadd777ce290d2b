//! Reading a duration from text.

use std::time::Duration;

use crate::internal::time::scale;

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
