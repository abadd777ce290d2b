//! What a response asks of the client: how long to wait, and whether to retry at all.

mod allowance;
mod date;
mod ietf;
mod number;
mod rate_limit;

use std::time::{Duration, SystemTime};

pub(crate) use allowance::allowance;
pub(crate) use date::http_date;
use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{AsHeaderName, DATE, RETRY_AFTER},
};
use number::milliseconds;
use tower_keel_core::{Retryable, Verdict, internal::duration};

use crate::vendor;

pub(crate) const SHOULD_RETRY: &str = vendor::SHOULD_RETRY[0];
/// A longer value is garbage, and is not read at all.
const MAX_VALUE_LENGTH: usize = 1024;
/// In `Retry-After`, a number from this on is an epoch time. That began in 2001.
const LEAST_EPOCH_TIME: Duration = Duration::from_secs(1_000_000_000);

/// The wait that a response asks for in so many words. Garbage, zero and the past are none.
pub(crate) fn stated_wait(headers: &HeaderMap) -> Option<Duration> {
    let in_millis = vendor::MILLISECOND_WAITS.into_iter().flat_map(|name| values(headers, name));
    longest(in_millis.filter_map(milliseconds)).or_else(|| {
        let now = server_time(headers);
        let waits = values(headers, RETRY_AFTER);
        longest(waits.filter_map(|value| time_until(value, LEAST_EPOCH_TIME, now)))
    })
}

/// Adds to `verdict` what the resets of the rate limits say about the wait.
pub(crate) fn with_resets(verdict: Verdict, status: StatusCode, headers: &HeaderMap) -> Verdict {
    let now = server_time(headers);
    if let Some(wait) = rate_limit::window_reset(status, headers, now) {
        return verdict.with_hint(wait);
    }
    rate_limit::bucket_reset(status, headers, now)
        .map_or(verdict, |time| verdict.with_horizon(time))
}

/// Whether a 403 is really a rate limit, as GitHub's are.
pub(crate) fn is_rate_limited(headers: &HeaderMap) -> bool {
    headers.contains_key(RETRY_AFTER)
        || values(headers, "x-ratelimit-remaining").any(number::is_zero)
}

/// The server's own word on retrying, which overrides the status.
pub(crate) fn should_retry(headers: &HeaderMap) -> Option<Retryable> {
    let says = |word| {
        let mut values = vendor::SHOULD_RETRY.into_iter().flat_map(|name| values(headers, name));
        values.any(|value| value.eq_ignore_ascii_case(word))
    };
    if says("false") {
        Some(Retryable::Declined)
    } else {
        says("true").then_some(Retryable::Always)
    }
}

/// The first value of the header `name`, as milliseconds.
pub(crate) fn milliseconds_in(headers: &HeaderMap, name: &HeaderName) -> Option<Duration> {
    values(headers, name).next().and_then(milliseconds)
}

/// The server's clock may be off, so its dates are measured against its own.
fn server_time(headers: &HeaderMap) -> SystemTime {
    values(headers, DATE).next().and_then(http_date).unwrap_or_else(SystemTime::now)
}

/// A wait that is written as seconds, an epoch time, a date or a duration with units.
fn time_until(value: &str, least_epoch_time: Duration, now: SystemTime) -> Option<Duration> {
    let time = match number::seconds(value) {
        Some(number) => match number::epoch_time(number).filter(|_| number >= least_epoch_time) {
            Some(time) => time,
            None => return Some(number),
        },
        None => match http_date(value).or_else(|| date::rfc3339(value)) {
            Some(time) => time,
            None => return duration::parse(value),
        },
    };
    time.duration_since(now).ok()
}

fn values(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    let usual = headers.get_all(name).into_iter().filter(|value| value.len() <= MAX_VALUE_LENGTH);
    usual.filter_map(|value| Some(value.to_str().ok()?.trim()))
}

fn longest(waits: impl Iterator<Item = Duration>) -> Option<Duration> {
    waits.max().filter(|wait| !wait.is_zero())
}

#[cfg(test)]
mod tests;
