//! What is left of the tightest limit on requests, by the headers of any answer.

use std::cell::LazyCell;

use http::HeaderMap;
use tower_keel_core::internal::inspect::{Allowance, Refill};

use super::{ietf, number, rate_limit::reset, server_time, values};
use crate::vendor::{BUCKETS, LimitHeaders, Unit, WINDOWS};

pub(crate) fn allowance(headers: &HeaderMap) -> Option<Allowance> {
    let now = LazyCell::new(|| server_time(headers));
    let count = |name| values(headers, name).find_map(number::decimal).filter(|n| n.is_finite());
    let read = |names: &LimitHeaders, refill| {
        let (remaining, limit) = (count(names.remaining)?, count(names.limit));
        let reset = reset(headers, names.reset, *now)?;
        Some(Allowance { refill, limit, remaining, reset })
    };
    // Without its size, there is no telling how fast a bucket fills.
    let buckets = BUCKETS
        .iter()
        .filter(|names| names.unit == Unit::Requests)
        .filter_map(|names| read(names, Refill::Bucket));
    let buckets = buckets.filter(|bucket| bucket.limit.is_some_and(|limit| limit >= 1.0));
    let windows = WINDOWS.iter().filter_map(|names| read(names, Refill::Window));

    let all = buckets.chain(windows).chain(values(headers, "ratelimit").flat_map(ietf::limits));
    all.min_by(|a, b| a.remaining.total_cmp(&b.remaining))
}
