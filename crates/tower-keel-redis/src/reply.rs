//! What `exchange.lua` answers.

use std::time::Duration;

use tower_keel_fleet::internal::Totals;

/// `None` unless `reply` is ten numbers, none of them negative.
pub(crate) fn totals(reply: &str) -> Option<Totals> {
    let number = |word: &str| word.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    let numbers: Vec<_> = reply.split_whitespace().map(number).collect::<Option<_>>()?;
    let [now, epoch, has_replaced, pause, gauges @ ..] = <[f64; 10]>::try_from(numbers).ok()?;
    let [now, epoch, pause] =
        [now, epoch, pause].map(|micros| Duration::from_micros(micros as u64));
    Some(Totals { now, epoch, has_replaced: has_replaced > 0.0, gauges, pause })
}
