//! What `exchange.lua` answers.

use std::time::Duration;

use tower_keel_fleet::internal::Totals;

/// `None` unless `reply` is eleven numbers, none of them negative.
pub(crate) fn totals(reply: &str) -> Option<Totals> {
    let number = |word: &str| word.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    let numbers: Vec<_> = reply.split_whitespace().map(number).collect::<Option<_>>()?;
    let [now, epoch, age, has_replaced, pause, gauges @ ..] =
        <[f64; 11]>::try_from(numbers).ok()?;
    let [now, epoch, age, pause] =
        [now, epoch, age, pause].map(|micros| Duration::from_micros(micros as u64));
    Some(Totals { now, epoch, age, has_replaced: has_replaced > 0.0, gauges, pause })
}
