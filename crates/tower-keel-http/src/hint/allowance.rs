//! What is left of the rate limits, by the headers of any answer.

use std::cell::LazyCell;

use http::HeaderMap;
use tower_keel_core::internal::inspect::{Allowance, Allowances, Refill, Unit};

use super::{ietf, number, rate_limit::reset, server_time, values};
use crate::vendor::{BUCKETS, LimitHeaders, WINDOWS};

pub(crate) fn allowances(headers: &HeaderMap) -> Allowances {
    let now = LazyCell::new(|| server_time(headers));
    let count = |name| values(headers, name).find_map(number::decimal).filter(|n| n.is_finite());
    let read = |names: &LimitHeaders, refill| {
        let (remaining, limit) = (count(names.remaining)?, count(names.limit));
        let reset = reset(headers, names.reset, *now)?;
        Some(Allowance { unit: names.unit, refill, limit, remaining, reset })
    };
    // Without its size, there is no telling how fast a bucket fills.
    let buckets = BUCKETS.iter().filter_map(|names| read(names, Refill::Bucket));
    let buckets = buckets.filter(|bucket| bucket.limit.is_some_and(|limit| limit >= 1.0));
    let windows = WINDOWS.iter().filter_map(|names| read(names, Refill::Window));

    let mut tightest = Allowances::default();
    for found in buckets.chain(windows).chain(values(headers, "ratelimit").flat_map(ietf::limits)) {
        let slot = &mut tightest[usize::from(found.unit == Unit::Tokens)];
        if slot.is_none_or(|known| slack(&found) < slack(&known)) {
            *slot = Some(found);
        }
    }
    tightest
}

/// Input and output tokens are used up at different speeds, so they compare as shares.
fn slack(allowance: &Allowance) -> f64 {
    let whole = allowance.limit.filter(|_| allowance.unit == Unit::Tokens);
    allowance.remaining / whole.unwrap_or(1.0)
}
