//! From the sections of the layers that every protocol has to their settings.

use std::time::Duration;

use tower_keel_breaker::defaults;
use tower_keel_budget::DEFAULT_RATIO;

use super::{
    table::{Invalid, Table},
    values::{self, choice, count, duration, flag, number, share},
};
use crate::{
    CircuitBreaker, CircuitBreakerBuilder, ConfigError, CooldownLayer, HedgeLayer, RetryBudget,
    RetryBudgetBuilder, RetryPolicy, RetryPolicyBuilder,
    budget::{Ratio, TokenBucket},
};

type Result<T> = std::result::Result<T, Invalid>;

pub(super) const BUCKET_KEYS: &[&str] =
    &["capacity", "retry_cost", "failure_cost", "success_refill", "threshold"];

/// A layer's state, and how calls are divided among its keys.
#[derive(Clone, Debug)]
pub(super) struct Keyed<T> {
    pub(super) state: T,
    pub(super) per_host: bool,
    /// If not set, it holds on a server only.
    pub(super) per_route: Option<bool>,
    pub(super) not_ready_while_open: bool,
    /// Whether it is shared, if the config has a fleet.
    pub(super) is_shared: bool,
}

impl<T> Keyed<T> {
    pub(super) fn new(state: T, per_host: bool) -> Self {
        Self { state, per_host, per_route: None, not_ready_while_open: false, is_shared: false }
    }
}

/// Passes each key to the builder's method of the same name.
macro_rules! set {
    ($table:ident, $builder:ident: $kind:ty, $($key:ident: $read:expr),+ $(,)?) => {
        $($builder = $table.set($builder, stringify!($key), $read, <$kind>::$key)?;)+
    };
}

pub(super) fn read_retry(name: &str, table: &mut Table) -> Result<RetryPolicy> {
    let preset = table.get("preset", |value| {
        let presets = [
            ("default", RetryPolicy::default()),
            ("light", RetryPolicy::light()),
            ("standard", RetryPolicy::standard()),
            ("aggressive", RetryPolicy::aggressive()),
        ];
        choice(value, presets).ok_or("default, light, standard or aggressive")
    })?;
    let mut retry = preset.unwrap_or_default().to_builder().name(name);
    set!(table, retry: RetryPolicyBuilder,
        max_attempts: count, max_elapsed: duration, base_delay: duration, factor: number, fixed_delay: duration,
        min_delay: duration, max_delay: duration, jitter: values::jitter, max_hint: duration,
        long_hint: values::long_hint, seed: count,
    );
    table.built(retry.build())
}

pub(super) fn read_breaker(name: &str, table: &mut Table) -> Result<Keyed<CircuitBreaker>> {
    let mut breaker = CircuitBreaker::builder().name(name);
    if table.get("preset", |value| {
        choice(value, [("default", false), ("classic", true)]).ok_or("default or classic")
    })? == Some(true)
    {
        breaker = breaker.consecutive_failures(5).open_for(Duration::from_secs(30)).probes(3);
    }
    set!(table, breaker: CircuitBreakerBuilder,
        consecutive_failures: count, open_for: duration, probes: count, probe_timeout: duration,
        abandoned_after: duration, max_keys: count, label_keys: count, seed: count,
    );
    if table.get("observe_only", flag)? == Some(true) {
        breaker = breaker.observe_only();
    }
    if let Some(mut rule) = table.table("outage")? {
        breaker = breaker.outage(
            rule.get("rate", share)?.unwrap_or(defaults::OUTAGE_RATE),
            rule.get("span", duration)?.unwrap_or(defaults::OUTAGE_SPAN),
            rule.get("min_calls", count)?.unwrap_or(defaults::OUTAGE_MIN_CALLS),
        );
        rule.finish()?;
    }
    if let Some(mut rule) = table.table("failure_rate")? {
        breaker = breaker.failure_rate(
            rule.require("rate", share)?,
            rule.require("window", values::window)?,
            rule.require("min_calls", count)?,
        );
        rule.finish()?;
    }
    if let Some(mut rule) = table.table("slow_call_rate")? {
        let (slow, rate) = (rule.require("slow", duration)?, rule.require("rate", share)?);
        breaker = breaker.slow_call_rate(
            slow,
            rate,
            rule.require("window", values::window)?,
            rule.require("min_calls", count)?,
        );
        rule.finish()?;
    }
    if let Some(mut times) = table.table("open_for_growing")? {
        breaker = breaker.open_for_growing(
            times.get("first", duration)?.unwrap_or(defaults::FIRST_OPEN),
            times.get("max", duration)?.unwrap_or(defaults::MAX_OPEN),
        );
        times.finish()?;
    }
    let not_ready_while_open = table.get("not_ready_while_open", flag)?.unwrap_or(false);
    let per_host = table.get("per_host", flag)?.unwrap_or(!not_ready_while_open);
    let per_route = table.get("per_route", flag)?;
    let is_unkeyed = !(not_ready_while_open && (per_host || per_route == Some(true)));
    table.built(ConfigError::unless(
        is_unkeyed,
        "not_ready_while_open",
        true,
        "false with `per_host` or `per_route`",
    ))?;
    Ok(Keyed {
        per_route,
        not_ready_while_open,
        ..Keyed::new(table.built(breaker.build())?, per_host)
    })
}

pub(super) fn read_budget(name: &str, table: &mut Table) -> Result<Keyed<RetryBudget>> {
    let per_host = table.get("per_host", flag)?.unwrap_or(false);
    let aws = table.get("preset", |value| {
        choice(value, [("default", false), ("aws_quota", true)]).ok_or("default or aws_quota")
    })?;
    let is_bucket = aws == Some(true) || BUCKET_KEYS.iter().any(|key| table.has(key));
    let is_shared = table.get("shared", flag)?.unwrap_or(!is_bucket);
    let budget = if is_bucket {
        let mut bucket = match aws {
            Some(true) => RetryBudget::aws_quota(),
            _ => RetryBudget::token_bucket(table.require("capacity", number)?),
        };
        set!(table, bucket: RetryBudgetBuilder<TokenBucket>,
            retry_cost: number, failure_cost: number, success_refill: number, threshold: number, max_keys: count, label_keys: count,
        );
        bucket.name(name).build()
    } else {
        let mut ratio = RetryBudget::ratio(table.get("ratio", share)?.unwrap_or(DEFAULT_RATIO));
        set!(table, ratio: RetryBudgetBuilder<Ratio>, window: duration, reserve: count, min_calls: count, max_keys: count, label_keys: count);
        if table.get("success_earns_retry", flag)? == Some(true) {
            ratio = ratio.success_earns_retry();
        }
        // Asked for only so that a misspelling of it is offered the right word.
        table.get("capacity", number)?;
        ratio.name(name).build()
    };
    table.built(ConfigError::unless(
        !(is_bucket && is_shared),
        "shared",
        true,
        "false for a token bucket",
    ))?;
    Ok(Keyed { is_shared, ..Keyed::new(table.built(budget)?, per_host) })
}

pub(super) fn read_cooldown(name: &str, table: &mut Table) -> Result<Keyed<CooldownLayer<()>>> {
    let rate = match (table.get("rate", values::rate)?, table.get("burst", count)?) {
        (Some(rate), Some(burst)) => Some(rate.burst(burst)),
        (None, Some(_)) => Some(Ok(table.require("rate", values::rate)?)),
        (rate, None) => rate.map(Ok),
    };
    let mut layer = CooldownLayer::new(()).name(name).per_host();
    set!(table, layer: CooldownLayer<_, _>, max_wait: duration, label_keys: count, max_queue: count);
    if table.get("learn_rate", flag)? == Some(true) {
        layer = layer.learn_rate();
    }
    let (max_keys, per_model) =
        (table.get("max_keys", count)?, table.get("per_model", flag)? == Some(true));
    let per_host = table.get("per_host", flag)?.unwrap_or(true);
    let is_shared = table.get("shared", flag)?.unwrap_or(true);
    table.built(ConfigError::unless(
        per_host || !per_model,
        "per_model",
        per_model,
        "false if `per_host` is",
    ))?;
    if let Some(rate) = table.built(rate.transpose())? {
        layer = layer.rate(rate);
    }
    if let Some(keys) = max_keys {
        layer = table.built(layer.max_keys(keys))?;
    }
    let layer = if per_model { layer.per_model() } else { layer };
    Ok(Keyed { is_shared, ..Keyed::new(layer.share((), Default::default()), per_host) })
}

/// `None` if it is turned off, and then it needs no delay.
pub(super) fn read_hedge(name: &str, table: &mut Table) -> Result<Option<HedgeLayer<()>>> {
    let enabled = table.get("enabled", flag)?.unwrap_or(true);
    let delay = if enabled {
        Some(table.require("delay", duration)?)
    } else {
        table.get("delay", duration)?
    };
    let (layer, attempts) =
        (HedgeLayer::new((), delay.unwrap_or_default()), table.get("max_attempts", count)?);
    let layer = table.built(layer.name(name).max_attempts(attempts.unwrap_or(2)))?;
    Ok(enabled.then_some(layer))
}
