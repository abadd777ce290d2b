//! When the rate limit that refused a request will reset.
//!
//! A *window* gives nothing until it resets. A *bucket* refills all the time, and is full by then.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, StatusCode};

use super::{ietf, longest, number, time_until, values};
use crate::vendor::{self, BUCKETS, LimitHeaders, Unit};

/// No limit lasts three years, so a larger number is an epoch time.
const LEAST_EPOCH_TIME: Duration = Duration::from_secs(100_000_000);

/// The time to the last reset of the windows that are used up.
pub(super) fn window_reset(
    status: StatusCode,
    headers: &HeaderMap,
    now: SystemTime,
) -> Option<Duration> {
    let names = headers.keys().map(HeaderName::as_str);
    let used_up = names.filter(|name| is_window_reset(name) && is_used_up(name, status, headers));
    let resets = used_up.filter_map(|name| reset(headers, name, now));
    let drafts = values(headers, "ratelimit").flat_map(ietf::limits);
    longest(resets.chain(drafts.filter(|limit| limit.remaining == 0.0).map(|limit| limit.reset)))
}

/// The time until the buckets that may have refused the request are full.
pub(super) fn bucket_reset(
    status: StatusCode,
    headers: &HeaderMap,
    now: SystemTime,
) -> Option<Duration> {
    let remaining =
        |bucket: &LimitHeaders| values(headers, bucket.remaining).find_map(number::decimal);
    let last_reset = |is_suspect: &dyn Fn(&LimitHeaders) -> bool| {
        let suspects = BUCKETS.iter().filter(|bucket| is_suspect(bucket));
        longest(suspects.filter_map(|bucket| reset(headers, bucket.reset, now)))
    };
    // A limit on tokens refuses a request that needs more than is left.
    let may_be_short = |bucket: &LimitHeaders| match remaining(bucket) {
        Some(count) if bucket.unit == Unit::Requests => count == 0.0,
        _ => true,
    };
    match status {
        StatusCode::TOO_MANY_REQUESTS => last_reset(&may_be_short),
        _ => last_reset(&|bucket| remaining(bucket) == Some(0.0)),
    }
}

fn is_window_reset(name: &str) -> bool {
    (name.contains("ratelimit") || name.contains("rate-limit"))
        && name.contains("reset")
        && name != vendor::PLAN_OVERAGE_RESET
        && BUCKETS.iter().all(|bucket| bucket.reset != name)
}

/// Every vendor names the other headers of a limit like its `reset`.
fn is_used_up(reset: &str, status: StatusCode, headers: &HeaderMap) -> bool {
    let sibling = |word| values(headers, reset.replace("reset", word)).next();
    if reset.starts_with(vendor::PLAN_WINDOW_PREFIX) {
        // An account that pays for more than its plan has a used-up window on every answer.
        let is_refusal = status == StatusCode::TOO_MANY_REQUESTS;
        return is_refusal && sibling("status") == Some(vendor::PLAN_WINDOW_USED_UP);
    }
    sibling("remaining").map_or(status == StatusCode::TOO_MANY_REQUESTS, number::is_zero)
}

pub(super) fn reset(headers: &HeaderMap, name: &str, now: SystemTime) -> Option<Duration> {
    values(headers, name).filter_map(|value| time_until(value, LEAST_EPOCH_TIME, now)).max()
}
