//! Values as people type them. An error is what the value must be.

use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value;

use super::types::*;
use crate::{Jitter, LongHint, Rate, Window};

/// A value or a table that a file can give.
pub(crate) trait Setting: Sized {
    fn read<'de, D: Deserializer<'de>>(value: D) -> std::result::Result<Self, D::Error>;
}

impl<T: Setting> Setting for Box<T> {
    fn read<'de, D: Deserializer<'de>>(value: D) -> std::result::Result<Self, D::Error> {
        T::read(value).map(Box::new)
    }
}

/// A key that is there has a value, so an empty one is an error and not `None`.
pub(super) fn some<'de, D: Deserializer<'de>, T: Setting>(
    value: D,
) -> std::result::Result<Option<T>, D::Error> {
    T::read(value).map(Some)
}

macro_rules! settings {
    ($($(#[$cfg:meta])* $kind:ty: $read:expr,)+) => {$(
        $(#[$cfg])*
        impl Setting for $kind {
            fn read<'de, D: Deserializer<'de>>(value: D) -> std::result::Result<Self, D::Error> {
                let (read, value): (fn(&Value) -> Result<Self>, _) = ($read, Value::deserialize(value)?);
                read(&value).map_err(|allowed| Error::custom(wrong(&value, allowed)))
            }
        }
    )+};
}

settings! {
    bool: flag, u32: count, u64: count, usize: count, f64: number, String: name, Duration: duration,
    Rate: rate, Jitter: jitter, LongHint: long_hint, Window: window,
    Preset: preset, RetryPreset: retry_preset, BreakerPreset: breaker_preset, BudgetPreset: budget_preset,
    Limit: |value| limit(value).map(Limit),
    Share: |value| share(value).map(Share),
    Paths: paths,
    Value: |value| Ok(value.clone()),
    #[cfg(any(feature = "http", feature = "grpc"))] Size: |value| size(value).map(Size),
    #[cfg(feature = "http")] Vec<http::StatusCode>: statuses,
    #[cfg(feature = "http")] http::HeaderName: header,
    #[cfg(feature = "http")] Vec<String>: |value| list(value, |it| name(it).ok()).ok_or("a list of names"),
    #[cfg(feature = "grpc")] Vec<tonic::Code>: codes,
}

type Result<T> = std::result::Result<T, &'static str>;

/// Shorter than an API key.
const LONGEST_SHOWN: usize = 30;

pub(super) fn wrong(value: &Value, allowed: &str) -> String {
    let text = value.to_string();
    // A URL, a table or a long text under the wrong key may hold a secret.
    let found = match value {
        _ if text.contains("://") => "a URL",
        _ if value.is_null() || text.contains(['{', '@']) || text.len() > LONGEST_SHOWN => {
            kind(value)
        }
        _ => &text,
    };
    format!("is {found}, but must be {allowed}")
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "empty",
        Value::Bool(_) => "a flag",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a table",
    }
}

/// `max_delay`, `MAX-DELAY` and `maxDelay` are one name.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_- ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

fn duration(value: &Value) -> Result<Duration> {
    value
        .as_str()
        .and_then(tower_keel_core::internal::duration::parse)
        .ok_or(r#"a duration with a unit, such as "250ms", "1.5s" or "2m""#)
}

fn limit(value: &Value) -> Result<Duration> {
    Some(duration(value)?).filter(|limit| !limit.is_zero()).ok_or("longer than zero")
}

fn number(value: &Value) -> Result<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).ok_or("a number")
}

fn count<T: TryFrom<u64>>(value: &Value) -> Result<T> {
    let whole = number(value)
        .ok()
        .filter(|number| number.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(number));
    whole
        .and_then(|number| T::try_from(number as u64).ok())
        .ok_or("a whole number from 0 to 4294967295")
}

/// `0.1` or `"10%"`.
fn share(value: &Value) -> Result<f64> {
    let percent =
        || Some(value.as_str()?.trim().strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0);
    number(value).ok().or_else(percent).ok_or(r#"a share, such as 0.1 or "10%""#)
}

fn rate(value: &Value) -> Result<Rate> {
    let rate = value.as_str().and_then(|text| text.parse().ok());
    rate.ok_or(r#"a whole number above zero and a period, such as "15/s", "500/m" or "100/5s""#)
}

fn flag(value: &Value) -> Result<bool> {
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

/// Nobody puts `2024` in quotes.
fn name(value: &Value) -> Result<String> {
    match value {
        Value::String(name) if !name.is_empty() => Ok(name.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("some text"),
    }
}

fn choice<T, const N: usize>(value: &Value, options: [(&str, T); N]) -> Option<T> {
    let given = value.as_str()?;
    options.into_iter().find(|(name, _)| same_name(name, given)).map(|(_, option)| option)
}

fn jitter(value: &Value) -> Result<Jitter> {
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

fn long_hint(value: &Value) -> Result<LongHint> {
    choice(value, [("give_up", LongHint::GiveUp), ("wait_limit", LongHint::WaitLimit)])
        .ok_or("give_up or wait_limit")
}

/// `"30s"` or `"100 calls"`.
fn window(value: &Value) -> Result<Window> {
    let calls =
        || value.as_str()?.to_ascii_lowercase().trim().strip_suffix("calls")?.trim().parse().ok();
    let window = calls().map(Window::Calls).or_else(|| duration(value).ok().map(Window::Time));
    window.ok_or(r#"a duration such as "30s", or a count such as "100 calls""#)
}

/// One value, or a list of them.
fn list<T>(value: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(read).collect()
}

/// `65536` or `"64 KiB"`.
#[cfg(any(feature = "http", feature = "grpc"))]
fn size(value: &Value) -> Result<usize> {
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

fn paths(value: &Value) -> Result<Paths> {
    let path = |it: &Value| {
        Some(it.as_str()?.trim().to_owned()).filter(|it| it.starts_with('/') && !it.contains('?'))
    };
    list(value, path).map(Paths).ok_or(r#"a list of paths, such as ["/health"]"#)
}

fn preset(value: &Value) -> Result<Preset> {
    let presets = [
        ("default", Preset::Default),
        #[cfg(feature = "http")]
        ("llm", Preset::Llm),
        #[cfg(feature = "http")]
        ("server", Preset::Server),
    ];
    choice(value, presets)
        .ok_or("default, llm or server, of which the last two need the feature `http`")
}

fn retry_preset(value: &Value) -> Result<RetryPreset> {
    use RetryPreset::*;
    let presets = [
        ("default", Default),
        ("light", Light),
        ("standard", Standard),
        ("aggressive", Aggressive),
    ];
    choice(value, presets).ok_or("default, light, standard or aggressive")
}

fn breaker_preset(value: &Value) -> Result<BreakerPreset> {
    choice(value, [("default", BreakerPreset::Default), ("classic", BreakerPreset::Classic)])
        .ok_or("default or classic")
}

fn budget_preset(value: &Value) -> Result<BudgetPreset> {
    choice(value, [("default", BudgetPreset::Default), ("aws_quota", BudgetPreset::AwsQuota)])
        .ok_or("default or aws_quota")
}

#[cfg(feature = "http")]
fn statuses(value: &Value) -> Result<Vec<http::StatusCode>> {
    let status =
        |value: &Value| count::<u16>(value).ok().filter(|&code| code < 600)?.try_into().ok();
    list(value, status).ok_or("a list of statuses from 100 to 599, such as [502, 503]")
}

#[cfg(feature = "http")]
fn header(value: &Value) -> Result<http::HeaderName> {
    let name = value.as_str().and_then(|name| name.trim().parse().ok());
    name.ok_or(r#"the name of a header, such as "x-attempt""#)
}

#[cfg(feature = "grpc")]
fn codes(value: &Value) -> Result<Vec<tonic::Code>> {
    list(value, |name| crate::grpc::code_from_name(name.as_str()?.trim()))
        .ok_or(r#"a list of codes, such as ["UNAVAILABLE", "ABORTED"]"#)
}
