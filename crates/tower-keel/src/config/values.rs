//! Values as people type them. An error is what the value must be.

use std::time::Duration;

use serde_json::Value;

use super::table::same_name;
use crate::{Jitter, LongHint, Rate, Window};

type Result<T> = std::result::Result<T, &'static str>;

pub(super) fn duration(value: &Value) -> Result<Duration> {
    value
        .as_str()
        .and_then(tower_keel_core::internal::duration::parse)
        .ok_or(r#"a duration with a unit, such as "250ms", "1.5s" or "2m""#)
}

pub(super) fn limit(value: &Value) -> Result<Duration> {
    Some(duration(value)?).filter(|limit| !limit.is_zero()).ok_or("longer than zero")
}

pub(super) fn number(value: &Value) -> Result<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).ok_or("a number")
}

pub(super) fn count<T: TryFrom<u64>>(value: &Value) -> Result<T> {
    let whole = number(value)
        .ok()
        .filter(|number| number.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(number));
    whole
        .and_then(|number| T::try_from(number as u64).ok())
        .ok_or("a whole number from 0 to 4294967295")
}

/// `0.1` or `"10%"`.
pub(super) fn share(value: &Value) -> Result<f64> {
    let percent =
        || Some(value.as_str()?.trim().strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0);
    number(value).ok().or_else(percent).ok_or(r#"a share, such as 0.1 or "10%""#)
}

pub(super) fn rate(value: &Value) -> Result<Rate> {
    let rate = value.as_str().and_then(|text| text.parse().ok());
    rate.ok_or(r#"a whole number above zero and a period, such as "15/s", "500/m" or "100/5s""#)
}

pub(super) fn flag(value: &Value) -> Result<bool> {
    let words = [
        ("true", true),
        ("yes", true),
        ("on", true),
        ("false", false),
        ("no", false),
        ("off", false),
    ];
    value.as_bool().or_else(|| choice(value, words)).ok_or("true or false")
}

pub(super) fn name(value: &Value) -> Result<String> {
    value.as_str().filter(|name| !name.is_empty()).map(str::to_owned).ok_or("some text")
}

pub(super) fn choice<T, const N: usize>(value: &Value, options: [(&str, T); N]) -> Option<T> {
    let given = value.as_str()?;
    options.into_iter().find(|(name, _)| same_name(name, given)).map(|(_, option)| option)
}

pub(super) fn jitter(value: &Value) -> Result<Jitter> {
    let named = [
        ("none", Jitter::None),
        ("full", Jitter::Full),
        ("equal", Jitter::Equal),
        ("decorrelated", Jitter::Decorrelated),
        ("proportional", Jitter::Proportional(0.2)),
    ];
    choice(value, named)
        .or_else(|| share(value).ok().map(Jitter::Proportional))
        .ok_or(r#"none, full, equal, decorrelated, proportional, or a share such as "20%""#)
}

pub(super) fn long_hint(value: &Value) -> Result<LongHint> {
    choice(value, [("give_up", LongHint::GiveUp), ("wait_limit", LongHint::WaitLimit)])
        .ok_or("give_up or wait_limit")
}

/// `"30s"` or `"100 calls"`.
pub(super) fn window(value: &Value) -> Result<Window> {
    let calls =
        || value.as_str()?.to_ascii_lowercase().trim().strip_suffix("calls")?.trim().parse().ok();
    let window = calls().map(Window::Calls).or_else(|| duration(value).ok().map(Window::Time));
    window.ok_or(r#"a duration such as "30s", or a count such as "100 calls""#)
}

/// One value, or a list of them.
#[cfg(any(feature = "http", feature = "grpc"))]
pub(super) fn list<T>(value: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(read).collect()
}

/// `65536` or `"64 KiB"`.
#[cfg(any(feature = "http", feature = "grpc"))]
pub(super) fn size(value: &Value) -> Result<usize> {
    const UNITS: [(&str, u64); 7] = [
        ("kib", 1 << 10),
        ("mib", 1 << 20),
        ("gib", 1 << 30),
        ("kb", 1000),
        ("mb", 1_000_000),
        ("gb", 1_000_000_000),
        ("b", 1),
    ];
    let with_unit = || {
        let text = value.as_str()?.trim().to_ascii_lowercase();
        let (count, unit) =
            UNITS.iter().find_map(|&(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
        count.trim().parse::<u64>().ok()?.checked_mul(unit)?.try_into().ok()
    };
    count(value)
        .ok()
        .or_else(with_unit)
        .ok_or(r#"a whole number of bytes, or one with a unit such as "64 KiB""#)
}
