//! From sections to the parts of a stack. A section that is turned off is still checked.

use std::{sync::Arc, time::Duration};

use super::{invalid::Invalid, sections::*, types::*};
#[cfg(feature = "http")]
use crate::http::BufferResponseLayer;
use crate::{
    CircuitBreaker, CircuitBreakerBuilder, ConcurrencyLayer, ConfigError, CooldownLayer,
    HedgeLayer, RetryBudget, RetryPolicy,
};

pub(super) type Result<T> = std::result::Result<T, Invalid>;

/// A server that is too busy to answer its health checks is restarted, which makes the overload worse.
pub(crate) const GRPC_HEALTH: &str = "/grpc.health.v1.Health";

pub(crate) trait Build: Default {
    type Part: Clone;

    /// `name` is for logs and metrics.
    fn build(&self, name: &str) -> Result<Self::Part>;

    /// The part of a stack that does not have the section.
    fn implied(name: &str) -> Result<Self::Part> {
        Self::default().build(name)
    }
}

macro_rules! parts {
    ($($(#[$cfg:meta])* $key:ident: $kind:ty),*) => {
        /// Clones share their state.
        #[derive(Clone, Debug)]
        pub(crate) struct Parts {
            $($(#[$cfg])* pub(crate) $key: <$kind as Build>::Part,)*
        }

        impl Parts {
            /// A section that is not there has the part of any `owner`, which is found by a test for that section.
            pub(crate) fn build(
                name: &str,
                sections: &Sections,
                mut owner: impl FnMut(fn(&Sections) -> bool) -> Option<Arc<Self>>,
            ) -> Result<Self> {
                Ok(Self {$(
                    $(#[$cfg])*
                    $key: match &sections.$key {
                        Some(section) => section.build(name)?,
                        None => owner(|it| it.$key.is_some())
                            .map_or_else(|| <$kind>::implied(name), |it| Ok(it.$key.clone()))?,
                    },
                )*})
            }
        }
    };
}
each_section!(parts);

/// A layer's state, and how calls are divided among its keys.
#[derive(Clone, Debug)]
pub(crate) struct Kept<T> {
    pub(crate) state: T,
    pub(crate) is_on: bool,
    pub(crate) per_host: bool,
    /// If not set, it holds on a server only.
    pub(crate) per_route: Option<bool>,
    pub(crate) not_ready_while_open: bool,
    /// A cooldown that nobody has asked for is only around the members of a failover.
    pub(crate) is_implied: bool,
    /// It is of a file's route or host.
    pub(crate) is_override: bool,
    /// The program has put it in place of a preset's own.
    pub(crate) is_given: bool,
    /// Whether a config's fleet shares it.
    pub(crate) is_shared: bool,
}

impl<T> Kept<T> {
    fn new(state: T, enabled: Option<bool>, per_host: bool, is_shared: bool) -> Self {
        let is_on = enabled != Some(false);
        Self {
            state,
            is_on,
            per_host,
            per_route: None,
            not_ready_while_open: false,
            is_implied: false,
            is_override: false,
            is_given: false,
            is_shared,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Retrying {
    pub(crate) policy: RetryPolicy,
    /// The retry is turned off, so neither a hedge nor a failover may send a request again.
    pub(crate) is_sent_once: bool,
}

/// Passes each key that is set to the builder's method of the same name.
macro_rules! set {
    ($builder:ident, $section:ident: $($key:ident $(.$inner:tt)?),+) => {$(
        if let Some(value) = $section.$key.clone() {
            $builder = $builder.$key(value$(.$inner)?);
        }
    )+};
}
#[cfg(any(feature = "http", feature = "grpc"))]
pub(super) use set;

/// The name of the first of these keys that is set.
macro_rules! first_set {
    ($section:ident: $($key:ident),+) => {
        None$(.or($section.$key.as_ref().map(|_| stringify!($key))))+
    };
}

#[cfg(feature = "http")]
pub(super) use first_set;

/// Refuses two keys that exclude each other, since one would be ignored.
fn not_both(one: Option<&str>, other: Option<&str>) -> Result<()> {
    one.zip(other).map_or(Ok(()), |(one, other)| {
        Err(Invalid::new(one, format_args!("can't be set along with `{other}`")))
    })
}

fn required<T: Copy>(key: &str, value: Option<T>, example: &str) -> Result<T> {
    value.ok_or_else(|| Invalid::new(key, format_args!("is missing; set it, such as to {example}")))
}

impl Build for Retry {
    type Part = Retrying;

    fn build(&self, name: &str) -> Result<Retrying> {
        not_both(first_set!(self: fixed_delay), first_set!(self: base_delay, factor))?;
        let preset = match self.preset {
            None | Some(RetryPreset::Default) => RetryPolicy::default(),
            Some(RetryPreset::Light) => RetryPolicy::light(),
            Some(RetryPreset::Standard) => RetryPolicy::standard(),
            Some(RetryPreset::Aggressive) => RetryPolicy::aggressive(),
        };
        let mut retry = preset.to_builder().name(name);
        set!(retry, self: max_attempts, max_elapsed, wait_out, base_delay, factor, fixed_delay);
        set!(retry, self: min_delay, max_delay, jitter, max_hint, long_hint, seed);
        let (policy, is_sent_once) = (retry.build()?, self.enabled == Some(false));
        // Turned off, the layer stays with one attempt, since it also counts the calls.
        Ok(Retrying {
            policy: if is_sent_once { policy.turned_off() } else { policy },
            is_sent_once,
        })
    }

    fn implied(name: &str) -> Result<Retrying> {
        // The default policy has no reference count for each call to touch.
        let plain = Retrying { policy: RetryPolicy::default(), is_sent_once: false };
        if name == "default" { Ok(plain) } else { Self::default().build(name) }
    }
}

impl Build for Breaker {
    type Part = Kept<CircuitBreaker>;

    fn build(&self, name: &str) -> Result<Self::Part> {
        not_both(first_set!(self: open_for), first_set!(self: open_for_growing))?;
        let mut breaker = CircuitBreaker::builder().name(name);
        if self.preset == Some(BreakerPreset::Classic) {
            breaker = breaker.consecutive_failures(5).open_for(Duration::from_secs(30)).probes(3);
        }
        set!(breaker, self: consecutive_failures, open_for, probes, probe_timeout, abandoned_after);
        set!(breaker, self: max_keys, label_keys, seed);
        if self.observe_only == Some(true) {
            breaker = breaker.observe_only();
        }
        if let Some(Outage { rate, span, min_calls }) = self.outage {
            let usual = CircuitBreakerBuilder::DEFAULT_OUTAGE;
            let rate = rate.map_or(usual.0, |it| it.0);
            breaker = breaker.outage(rate, span.unwrap_or(usual.1), min_calls.unwrap_or(usual.2));
        }
        if let Some(FailureRate { rate, window, min_calls }) = self.failure_rate {
            breaker = breaker.failure_rate(
                required("failure_rate.rate", rate, "0.5")?.0,
                required("failure_rate.window", window, r#""30s""#)?,
                required("failure_rate.min_calls", min_calls, "20")?,
            );
        }
        if let Some(SlowCallRate { slow, rate, window, min_calls }) = self.slow_call_rate {
            breaker = breaker.slow_call_rate(
                required("slow_call_rate.slow", slow, r#""2s""#)?,
                required("slow_call_rate.rate", rate, "0.5")?.0,
                required("slow_call_rate.window", window, r#""30s""#)?,
                required("slow_call_rate.min_calls", min_calls, "20")?,
            );
        }
        if let Some(OpenTimes { first, max }) = self.open_for_growing {
            let usual = CircuitBreakerBuilder::DEFAULT_OPEN_TIMES;
            breaker = breaker.open_for_growing(first.unwrap_or(usual.0), max.unwrap_or(usual.1));
        }

        let not_ready_while_open = self.not_ready_while_open == Some(true);
        let (per_host, per_route) =
            (self.per_host.unwrap_or(!not_ready_while_open), self.per_route);
        let fits = !(not_ready_while_open && (per_host || per_route == Some(true)));
        ConfigError::unless(
            fits,
            "not_ready_while_open",
            true,
            "false with `per_host` or `per_route`",
        )?;
        Ok(Kept {
            per_route,
            not_ready_while_open,
            ..Kept::new(breaker.build()?, self.enabled, per_host, false)
        })
    }
}

impl Budget {
    pub(super) fn ratio_key(&self) -> Option<&'static str> {
        first_set!(self: ratio, window, reserve, min_calls, success_earns_retry)
    }

    pub(super) fn bucket_key(&self) -> Option<&'static str> {
        first_set!(self: capacity, retry_cost, failure_cost, success_refill, threshold)
    }
}

impl Build for Budget {
    type Part = Kept<RetryBudget>;

    fn build(&self, name: &str) -> Result<Self::Part> {
        let aws = (self.preset == Some(BudgetPreset::AwsQuota)).then_some("preset");
        let bucket_key = self.bucket_key().or(aws);
        not_both(self.ratio_key(), bucket_key)?;
        not_both(first_set!(self: capacity), aws)?;
        let budget = if bucket_key.is_some() {
            ConfigError::unless(
                self.shared != Some(true),
                "shared",
                true,
                "false for a token bucket",
            )?;
            let mut bucket = match aws {
                Some(_) => RetryBudget::aws_quota(),
                None => RetryBudget::token_bucket(required("capacity", self.capacity, "100")?),
            };
            set!(bucket, self: retry_cost, failure_cost, success_refill, threshold, max_keys, label_keys);
            bucket.name(name).build()?
        } else {
            let mut ratio =
                RetryBudget::ratio(self.ratio.map_or(RetryBudget::DEFAULT_RATIO, |it| it.0));
            set!(ratio, self: window, reserve, min_calls, max_keys, label_keys);
            if self.success_earns_retry == Some(true) {
                ratio = ratio.success_earns_retry();
            }
            ratio.name(name).build()?
        };
        Ok(Kept::new(
            budget,
            self.enabled,
            self.per_host != Some(false),
            self.shared != Some(false),
        ))
    }
}

impl Build for Cooldown {
    type Part = Kept<CooldownLayer<()>>;

    fn build(&self, name: &str) -> Result<Self::Part> {
        let mut layer = CooldownLayer::new(()).name(name).per_host();
        set!(layer, self: max_wait, label_keys, max_queue, rate, token_rate);
        if let Some(burst) = self.burst {
            layer = layer.rate(required("rate", self.rate, r#""500/m""#)?.burst(burst)?);
        }
        if let Some(burst) = self.token_burst {
            let rate = required("token_rate", self.token_rate, r#""30000/m""#)?;
            ConfigError::if_none("token_burst", burst)?;
            layer = layer.token_rate(rate.burst(burst)?);
        }
        if self.learn_rate == Some(true) {
            layer = layer.learn_rate();
        }
        if let Some(keys) = self.max_keys {
            layer = layer.max_keys(keys)?;
        }
        let per_host = self.per_host != Some(false);
        if self.per_model == Some(true) {
            ConfigError::unless(per_host, "per_model", true, "false if `per_host` is")?;
            layer = layer.per_model();
        }
        let layer = layer.with_protocol((), Default::default());
        Ok(Kept::new(layer, self.enabled, per_host, self.shared != Some(false)))
    }

    fn implied(name: &str) -> Result<Self::Part> {
        Ok(Kept { is_implied: true, ..Self::default().build(name)? })
    }
}

impl Build for Concurrency {
    type Part = Kept<ConcurrencyLayer<()>>;

    fn build(&self, name: &str) -> Result<Self::Part> {
        let mut layer = ConcurrencyLayer::new(()).name(name).exempt(GRPC_HEALTH);
        set!(layer, self: max_wait, max_queue);
        layer = self.exempt.iter().flat_map(|it| &it.0).fold(layer, |it, path| it.exempt(path));
        #[cfg(feature = "http")]
        if let Some(header) = &self.priority_header {
            layer = layer.priority_header(header.as_str());
        }
        let layer = self.max.into_iter().try_fold(layer, ConcurrencyLayer::max)?;
        Ok(Kept::new(layer, self.enabled, false, false))
    }

    fn implied(name: &str) -> Result<Self::Part> {
        Self { enabled: Some(false), ..Self::default() }.build(name)
    }
}

impl Build for Hedge {
    type Part = Option<HedgeLayer<()>>;

    fn build(&self, name: &str) -> Result<Self::Part> {
        let is_on = self.enabled != Some(false);
        let delay =
            if is_on { required("delay", self.delay, r#""50ms""#)? } else { Duration::ZERO };
        let layer =
            HedgeLayer::new((), delay).name(name).max_attempts(self.max_attempts.unwrap_or(2))?;
        Ok(is_on.then_some(layer))
    }

    fn implied(_: &str) -> Result<Self::Part> {
        Ok(None)
    }
}

impl Build for Deadline {
    type Part = Self;

    fn build(&self, _: &str) -> Result<Self> {
        Ok(self.clone())
    }
}

#[cfg(feature = "http")]
impl Build for Buffer {
    type Part = Option<BufferResponseLayer>;

    fn build(&self, _: &str) -> Result<Self::Part> {
        not_both(first_set!(self: event_streams), first_set!(self: first_output_within))?;
        let mut layer = BufferResponseLayer::new(required("limit", self.limit, r#""1 MiB""#)?.0);
        if let Some(only) = self.only.clone() {
            layer = layer.only(move |status| only.contains(&status));
        }
        set!(layer, self: error_wait, event_streams, first_output_within.0, max_silence.0);
        Ok((self.enabled != Some(false)).then_some(layer))
    }

    fn implied(_: &str) -> Result<Self::Part> {
        Ok(None)
    }
}
