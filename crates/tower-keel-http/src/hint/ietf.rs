//! The `RateLimit` header of the IETF's drafts, which is a structured field.

use std::time::Duration;

use sfv::{BareItem, Dictionary, List, ListEntry, Parser};

/// The drafts' names for the count that remains, and for the seconds to the reset.
const REMAINING: [&str; 3] = ["r", "a", "remaining"];
const RESET: [&str; 3] = ["t", "w", "reset"];

/// The time to the last reset of the limits that are used up.
///
/// `value` is `"name";r=0;t=30, ...`, or in an older draft `limit=9, remaining=0, reset=30`.
pub(super) fn used_up_for(value: &str) -> Option<Duration> {
    if let Ok(limits) = Parser::new(value).parse::<List>() {
        let limits = limits.iter().filter_map(item);
        return limits.filter_map(|limit| reset_if_used_up(|name| limit.params.get(name))).max();
    }
    let limit = Parser::new(value).parse::<Dictionary>().ok()?;
    reset_if_used_up(|name| Some(&item(limit.get(name)?)?.bare_item))
}

fn reset_if_used_up<'a>(field: impl Fn(&str) -> Option<&'a BareItem>) -> Option<Duration> {
    let number = |names: [&str; 3]| match names.into_iter().find_map(&field)? {
        BareItem::Integer(integer) => Some(i64::from(*integer) as f64),
        other => other.as_decimal().map(f64::from),
    };
    number(REMAINING).filter(|&remaining| remaining == 0.0)?;
    Duration::try_from_secs_f64(number(RESET)?).ok()
}

fn item(entry: &ListEntry) -> Option<&sfv::Item> {
    if let ListEntry::Item(item) = entry { Some(item) } else { None }
}
