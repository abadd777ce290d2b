//! The `RateLimit` header of the IETF's drafts, which is a structured field.

use std::time::Duration;

use sfv::{BareItem, Dictionary, List, ListEntry, Parser};
use tower_keel_core::internal::inspect::{Allowance, Refill};

/// The drafts' names for the count that remains, and for the seconds to the reset.
const REMAINING: [&str; 3] = ["r", "a", "remaining"];
const RESET: [&str; 3] = ["t", "w", "reset"];

/// The limits in `"name";r=0;t=30, ...`, or in an older draft's `limit=9, remaining=0, reset=30`.
pub(super) fn limits(value: &str) -> Vec<Allowance> {
    if let Ok(limits) = Parser::new(value).parse::<List>() {
        let limits = limits.iter().filter_map(item);
        return limits.filter_map(|limit| window(|name| limit.params.get(name))).collect();
    }
    let limit = Parser::new(value).parse::<Dictionary>().unwrap_or_default();
    window(|name| Some(&item(limit.get(name)?)?.bare_item)).into_iter().collect()
}

fn window<'a>(field: impl Fn(&str) -> Option<&'a BareItem>) -> Option<Allowance> {
    let number = |names: &[&str]| match names.iter().find_map(|name| field(name))? {
        BareItem::Integer(integer) => u64::try_from(*integer).ok().map(|count| count as f64),
        other => other.as_decimal().map(f64::from).filter(|&count| count >= 0.0),
    };
    Some(Allowance {
        refill: Refill::Window,
        limit: number(&["limit"]),
        remaining: number(&REMAINING)?,
        reset: Duration::try_from_secs_f64(number(&RESET)?).ok()?,
    })
}

fn item(entry: &ListEntry) -> Option<&sfv::Item> {
    if let ListEntry::Item(item) = entry { Some(item) } else { None }
}
