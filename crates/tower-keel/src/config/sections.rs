//! From each section to its layer's settings.

use std::time::Duration;

use tower_keel_breaker::defaults;
use tower_keel_budget::DEFAULT_RATIO;

use super::{
    table::{Invalid, Table},
    values::{self, choice, count, duration, flag, limit, number, share},
};
use crate::{
    CircuitBreaker, CircuitBreakerBuilder, ConfigError, Rate, RetryBudget, RetryBudgetBuilder,
    RetryPolicy, RetryPolicyBuilder,
    budget::{Ratio, TokenBucket},
};

type Result<T> = std::result::Result<T, Invalid>;
/// Pairs of groups of keys that exclude one another.
type Rivals = &'static [[&'static [&'static str]; 2]];

const RETRY_RIVALS: Rivals = &[[&["fixed_delay"], &["base_delay", "factor"]]];
const BREAKER_RIVALS: Rivals = &[[&["open_for"], &["open_for_growing"]]];
const BUCKET_KEYS: &[&str] =
    &["capacity", "retry_cost", "failure_cost", "success_refill", "threshold"];
const BUDGET_RIVALS: Rivals =
    &[[&["ratio", "window", "reserve", "min_calls", "success_earns_retry"], BUCKET_KEYS]];
const SECTIONS: [(&str, Rivals); 6] = [
    ("retry", RETRY_RIVALS),
    ("breaker", BREAKER_RIVALS),
    ("budget", BUDGET_RIVALS),
    ("cooldown", &[]),
    ("hedge", &[]),
    ("deadline", &[]),
];

/// The sections as the file has them, in the order of `SECTIONS`.
pub(super) struct Tables<'a>([Option<Table<'a>>; 6]);

impl<'a> Tables<'a> {
    pub(super) fn take(parent: &mut Table<'a>) -> Result<Self> {
        let mut tables = Self(Default::default());
        for (table, (name, rivals)) in tables.0.iter_mut().zip(SECTIONS) {
            *table = parent.table(name)?;
            table.as_ref().map(|table| table.forbid_rivals(rivals)).transpose()?;
        }
        Ok(tables)
    }

    pub(super) fn inherit(&mut self, base: &Self) {
        for ((table, base), (_, rivals)) in self.0.iter_mut().zip(&base.0).zip(SECTIONS) {
            if let (Some(table), Some(base)) = (table, base) {
                table.inherit(base, rivals);
            }
        }
    }
}

/// A layer that is `None` is left out.
#[derive(Clone, Debug)]
pub(super) struct Sections {
    pub(super) retry: RetryPolicy,
    pub(super) breaker: Option<Keyed<CircuitBreaker>>,
    pub(super) budget: Option<Keyed<RetryBudget>>,
    pub(super) cooldown: Option<Keyed<Cooldown>>,
    /// Else it shares the pauses of the top level.
    pub(super) has_own_cooldown: bool,
    pub(super) hedge: Option<(String, Duration)>,
    pub(super) deadlines: Deadlines,
}

#[derive(Clone, Debug)]
pub(super) struct Keyed<T> {
    pub(super) settings: T,
    pub(super) per_host: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Cooldown {
    pub(super) name: String,
    pub(super) max_wait: Option<Duration>,
    pub(super) max_keys: Option<usize>,
    pub(super) label_keys: usize,
    pub(super) rate: Option<Rate>,
    pub(super) learn_rate: bool,
    pub(super) max_queue: Option<usize>,
    pub(super) per_model: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Deadlines {
    pub(super) call: Option<Duration>,
    pub(super) attempt: Option<Duration>,
}

impl Sections {
    /// A section that is missing is that of `base`, with its state, or else the default.
    pub(super) fn read(name: &str, tables: &Tables<'_>, base: Option<&Self>) -> Result<Self> {
        let [retry, breaker, budget, cooldown, hedge, deadline] = tables.0.clone();
        let empty =
            || Table::new(String::new(), &serde_json::Value::Null).ok().filter(|_| base.is_none());
        let mut sections = base.cloned().unwrap_or_default();
        sections.has_own_cooldown = cooldown.is_some();
        if let Some(mut table) = retry.or_else(empty) {
            sections.retry = read_retry(name, &mut table)?;
        }
        apply(&mut sections.breaker, breaker.or_else(empty), |table| read_breaker(name, table))?;
        apply(&mut sections.budget, budget.or_else(empty), |table| read_budget(name, table))?;
        apply(&mut sections.cooldown, cooldown, |table| read_cooldown(name, table))?;
        if let Some(mut table) = hedge {
            sections.hedge = match table.get("enabled", flag)? {
                Some(false) => table.get("delay", duration).map(|_| None)?,
                _ => Some((name.into(), table.require("delay", duration)?)),
            };
            table.finish()?;
        }
        if let Some(mut table) = deadline {
            sections.deadlines = Deadlines {
                call: table.get("call", limit)?,
                attempt: table.get("attempt", limit)?,
            };
            table.finish()?;
        }
        Ok(sections)
    }
}

impl Default for Sections {
    fn default() -> Self {
        Self {
            retry: RetryPolicy::default(),
            breaker: Some(Keyed { settings: CircuitBreaker::default(), per_host: true }),
            budget: Some(Keyed { settings: RetryBudget::default(), per_host: false }),
            cooldown: None,
            has_own_cooldown: false,
            hedge: None,
            deadlines: Deadlines::default(),
        }
    }
}

/// A section that is turned off is still checked.
fn apply<T>(
    layer: &mut Option<T>,
    table: Option<Table<'_>>,
    read: impl FnOnce(&mut Table<'_>) -> Result<T>,
) -> Result<()> {
    if let Some(mut table) = table {
        let enabled = table.get("enabled", flag)?.unwrap_or(true);
        *layer = Some(read(&mut table)?).filter(|_| enabled);
    }
    Ok(())
}

/// Passes each key to the builder's method of the same name.
macro_rules! set {
    ($table:ident, $builder:ident: $kind:ty, $($key:ident: $read:expr),+ $(,)?) => {
        $($builder = $table.set($builder, stringify!($key), $read, <$kind>::$key)?;)+
    };
}

fn read_retry(name: &str, table: &mut Table<'_>) -> Result<RetryPolicy> {
    let enabled = table.get("enabled", flag)?.unwrap_or(true);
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
    let policy = table.built(retry.clone().build())?;
    // Turned off, the layer stays with one attempt, since it also counts the calls.
    if enabled { Ok(policy) } else { table.built(retry.max_attempts(1).build()) }
}

fn read_breaker(name: &str, table: &mut Table<'_>) -> Result<Keyed<CircuitBreaker>> {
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
    let per_host = table.get("per_host", flag)?.unwrap_or(true);
    Ok(Keyed { settings: table.built(breaker.build())?, per_host })
}

fn read_budget(name: &str, table: &mut Table<'_>) -> Result<Keyed<RetryBudget>> {
    let per_host = table.get("per_host", flag)?.unwrap_or(false);
    let aws = table.get("preset", |value| {
        choice(value, [("default", false), ("aws_quota", true)]).ok_or("default or aws_quota")
    })?;
    let budget = if aws == Some(true) || BUCKET_KEYS.iter().any(|key| table.has(key)) {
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
    Ok(Keyed { settings: table.built(budget)?, per_host })
}

fn read_cooldown(name: &str, table: &mut Table<'_>) -> Result<Keyed<Cooldown>> {
    let rate = match (table.get("rate", values::rate)?, table.get("burst", count)?) {
        (Some(rate), Some(burst)) => Some(rate.burst(burst)),
        (None, Some(_)) => Some(Ok(table.require("rate", values::rate)?)),
        (rate, None) => rate.map(Ok),
    };
    let mut settings = Cooldown {
        name: name.into(),
        max_wait: table.get("max_wait", duration)?,
        max_keys: table.get("max_keys", count)?,
        label_keys: table.get("label_keys", count)?.unwrap_or(0),
        rate: None,
        learn_rate: table.get("learn_rate", flag)?.unwrap_or(false),
        max_queue: table.get("max_queue", count)?,
        per_model: table.get("per_model", flag)?.unwrap_or(false),
    };
    let per_host = table.get("per_host", flag)?.unwrap_or(true);
    settings.rate = table.built(rate.transpose())?;
    let per_model = settings.per_model;
    table.built(ConfigError::unless(
        per_host || !per_model,
        "per_model",
        per_model,
        "false if `per_host` is",
    ))?;
    table.built(ConfigError::if_none("max_keys", settings.max_keys.unwrap_or(1) as u64))?;
    Ok(Keyed { settings, per_host })
}
