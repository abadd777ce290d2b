//! What a response asks of the client: how long to wait, and whether to retry at all.

mod date;
mod number;
mod rate_limit;

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{AsHeaderName, DATE, RETRY_AFTER},
};
use number::milliseconds;
use tower_keel_core::Retryable;

pub(crate) const SHOULD_RETRY: &str = "x-should-retry";
const MILLISECOND_HEADERS: [&str; 3] =
    ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];
/// A longer value is garbage, and is not read at all.
const MAX_VALUE_LENGTH: usize = 1024;

/// The wait that a response asks for. Garbage, zero and the past are no hint.
pub(crate) fn wait(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    // The server's clock may be off, so its dates are measured against its own.
    let now =
        values(headers, DATE).next().and_then(date::http_date).unwrap_or_else(SystemTime::now);

    let in_millis = MILLISECOND_HEADERS.into_iter().flat_map(|name| values(headers, name));
    let retry_after =
        values(headers, RETRY_AFTER).filter_map(|value| match date::http_date(value) {
            Some(date) => date.duration_since(now).ok(),
            None => number::seconds(value),
        });
    longest(in_millis.filter_map(milliseconds))
        .or_else(|| longest(retry_after))
        .or_else(|| longest(rate_limit::resets(status, headers, now)))
}

/// Whether a 403 is really a rate limit, as GitHub's are.
pub(crate) fn is_rate_limited(headers: &HeaderMap) -> bool {
    headers.contains_key(RETRY_AFTER)
        || values(headers, "x-ratelimit-remaining").any(number::is_zero)
}

/// The server's own word on retrying, which overrides the status.
pub(crate) fn should_retry(headers: &HeaderMap) -> Option<Retryable> {
    let says = |word| values(headers, SHOULD_RETRY).any(|value| value.eq_ignore_ascii_case(word));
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

fn values(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    let usual = headers.get_all(name).into_iter().filter(|value| value.len() <= MAX_VALUE_LENGTH);
    usual.filter_map(|value| Some(value.to_str().ok()?.trim()))
}

fn longest(waits: impl Iterator<Item = Duration>) -> Option<Duration> {
    waits.max().filter(|wait| !wait.is_zero())
}

#[cfg(test)]
mod tests;
