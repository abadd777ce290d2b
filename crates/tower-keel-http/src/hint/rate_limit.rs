//! When a rate limit that is used up will reset.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderMap, StatusCode};

use super::{date, number, values};

/// Nobody asks for a wait of three years, so a larger number is seconds since the epoch.
const EPOCH_SECONDS: Duration = Duration::from_secs(100_000_000);
/// As seconds this is the year 5138, so a larger number is milliseconds since the epoch.
const EPOCH_MILLISECONDS: Duration = Duration::from_secs(100_000_000_000);

/// The time to the reset of each limit that is used up.
pub(super) fn resets(
    status: StatusCode,
    headers: &HeaderMap,
    now: SystemTime,
) -> impl Iterator<Item = Duration> {
    // Every vendor names a limit's count like its reset, with `remaining` for `reset`.
    let paired = headers.keys().map(|name| name.as_str()).filter(move |name| {
        (name.contains("ratelimit") || name.contains("rate-limit"))
            && name.contains("reset")
            && match values(headers, name.replace("reset", "remaining")).next() {
                Some(remaining) => number::is_zero(remaining),
                None => status == StatusCode::TOO_MANY_REQUESTS,
            }
    });
    let paired =
        paired.flat_map(|name| values(headers, name)).filter_map(move |value| reset(value, now));
    paired.chain(values(headers, "ratelimit").filter_map(ietf_field))
}

fn reset(value: &str, now: SystemTime) -> Option<Duration> {
    if let Some(number) = number::seconds(value) {
        let now = now.duration_since(UNIX_EPOCH).ok()?;
        return match number {
            wait if wait < EPOCH_SECONDS => Some(wait),
            seconds if seconds < EPOCH_MILLISECONDS => seconds.checked_sub(now),
            milliseconds => (milliseconds / 1000).checked_sub(now),
        };
    }
    match date::rfc3339(value).or_else(|| date::http_date(value)) {
        Some(time) => time.duration_since(now).ok(),
        None => tower_keel_core::internal::duration::parse(value),
    }
}

/// `"name";r=0;t=30, ...`, or in an older draft `limit=9, remaining=0, reset=30`.
fn ietf_field(value: &str) -> Option<Duration> {
    // A quoted name could hold any of the separators.
    let unquoted: String = value.split('"').step_by(2).collect();
    let between_limits = if unquoted.contains(';') { ',' } else { ';' };
    unquoted.split(between_limits).filter_map(ietf_limit).max()
}

fn ietf_limit(limit: &str) -> Option<Duration> {
    let parameter = |names: [&str; 3]| {
        let mut parameters =
            limit.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
        parameters.find(|(name, _)| names.contains(&name.trim())).map(|(_, value)| value)
    };
    parameter(["r", "a", "remaining"]).filter(|remaining| number::is_zero(remaining))?;
    number::seconds(parameter(["t", "w", "reset"])?)
}
