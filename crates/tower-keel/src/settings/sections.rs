//! Every setting, by section. docs/configuration.md says what each means. What is left out is `None`.

use std::time::Duration;

#[cfg(feature = "http")]
use http::{HeaderName, StatusCode};

use super::types::*;
#[cfg(feature = "serde")]
use super::values::{Setting, some};
use crate::{Jitter, LongHint, Rate, Window};

macro_rules! table {
    ($name:ident { $($(#[$cfg:meta])* $key:ident: $kind:ty),* $(,)? }) => {
        #[derive(Clone, Debug, Default)]
        #[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
        pub(crate) struct $name {$(
            $(#[$cfg])*
            #[cfg_attr(feature = "serde", serde(deserialize_with = "some"))]
            pub(crate) $key: Option<$kind>,
        )*}

        #[cfg(feature = "serde")]
        #[allow(dead_code)] // Some tables replace the one that they override.
        impl $name {
            /// With the settings of `base` that it does not have itself.
            pub(super) fn or(self, base: Self) -> Self {
                Self { $($(#[$cfg])* $key: self.$key.or(base.$key)),* }
            }
        }

        #[cfg(feature = "serde")]
        impl Setting for $name {
            fn read<'de, D: serde::Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
                serde::Deserialize::deserialize(table)
            }
        }
    };
}

/// Calls the macro `$then` with the key and the type of each section.
macro_rules! each_section {
    ($then:ident) => {
        $then! {
            retry: Retry, breaker: Breaker, budget: Budget, cooldown: Cooldown, hedge: Hedge, deadline: Deadline,
            concurrency: Concurrency,
            #[cfg(feature = "http")] http: Http,
            #[cfg(feature = "http")] buffer: Buffer,
            #[cfg(feature = "http")] resume: Resume,
            #[cfg(feature = "grpc")] grpc: Grpc
        }
    };
}
pub(crate) use each_section;

// Boxed, since a file may have thousands of overrides with one section each.
macro_rules! sections {
    ($($(#[$cfg:meta])* $key:ident: $kind:ty),*) => {
        table!(Sections { $($(#[$cfg])* $key: Box<$kind>),* });
    };
}
each_section!(sections);

table!(Retry {
    enabled: bool,
    preset: RetryPreset,
    max_attempts: u32,
    max_elapsed: Duration,
    wait_out: Duration,
    base_delay: Duration,
    factor: f64,
    fixed_delay: Duration,
    min_delay: Duration,
    max_delay: Duration,
    jitter: Jitter,
    max_hint: Duration,
    long_hint: LongHint,
    seed: u64,
});

table!(Breaker {
    enabled: bool,
    preset: BreakerPreset,
    outage: Outage,
    consecutive_failures: u32,
    failure_rate: FailureRate,
    slow_call_rate: SlowCallRate,
    open_for_growing: OpenTimes,
    open_for: Duration,
    probes: u32,
    probe_timeout: Duration,
    abandoned_after: Duration,
    observe_only: bool,
    not_ready_while_open: bool,
    seed: u64,
    per_host: bool,
    per_route: bool,
    max_keys: usize,
    label_keys: usize,
});
table!(Outage { rate: Share, span: Duration, min_calls: u32 });
table!(FailureRate { rate: Share, window: Window, min_calls: u32 });
table!(SlowCallRate { slow: Duration, rate: Share, window: Window, min_calls: u32 });
table!(OpenTimes { first: Duration, max: Duration });

table!(Budget {
    enabled: bool,
    preset: BudgetPreset,
    ratio: Share,
    window: Duration,
    reserve: u32,
    min_calls: u32,
    success_earns_retry: bool,
    capacity: f64,
    retry_cost: f64,
    failure_cost: f64,
    success_refill: f64,
    threshold: f64,
    shared: bool,
    per_host: bool,
    max_keys: usize,
    label_keys: usize,
});

table!(Cooldown {
    enabled: bool,
    max_wait: Duration,
    rate: Rate,
    burst: u64,
    token_rate: Rate,
    token_burst: u64,
    learn_rate: bool,
    max_queue: usize,
    shared: bool,
    per_host: bool,
    per_model: bool,
    max_keys: usize,
    label_keys: usize,
});

table!(Concurrency {
    enabled: bool,
    max: usize,
    max_wait: Duration,
    max_queue: usize,
    exempt: Paths,
    #[cfg(feature = "http")]
    priority_header: HeaderName,
});

table!(Hedge { enabled: bool, delay: Duration, max_attempts: u32 });
table!(Deadline { call: Limit, attempt: Limit });

#[cfg(feature = "http")]
table!(Http {
    enabled: bool,
    llm: bool,
    retry_statuses: Vec<StatusCode>,
    also_retry: Vec<StatusCode>,
    repeat_any_method: bool,
    generate_idempotency_keys: bool,
    attempt_header: HeaderName,
    deadline_header: HeaderName,
    no_retry_signal: bool,
    replay_limit: Size,
});

#[cfg(feature = "http")]
table!(Buffer {
    enabled: bool,
    limit: Size,
    only: Vec<StatusCode>,
    error_wait: Duration,
    event_streams: Duration,
    first_output_within: Limit,
    max_silence: Limit,
});

#[cfg(feature = "http")]
table!(Resume { enabled: bool, max_silence: Limit });

#[cfg(feature = "grpc")]
table!(Grpc {
    enabled: bool,
    retry_codes: Vec<tonic::Code>,
    idempotent: bool,
    await_message: bool,
    replay_limit: Size,
});

// Any value is taken where there may be a secret, since an error would repeat it.
#[cfg(all(feature = "serde", feature = "http"))]
table!(MemberTable {
    enabled: bool,
    url: serde_json::Value,
    priority: u32,
    bearer: serde_json::Value,
    headers: serde_json::Value,
    model: serde_json::Value,
    rate: Rate,
    burst: u64,
    token_rate: Rate,
    token_burst: u64,
    replica_of: String,
    forward_credentials: bool,
    forward_headers: Vec<String>,
    forward_parameters: Vec<String>,
});

// Any value is taken for the URL here, since an error would repeat it, password and all.
#[cfg(all(feature = "serde", feature = "redis"))]
table!(Redis {
    enabled: bool,
    url: serde_json::Value,
    processes: u32,
    prefix: String,
    root_certificates: String,
});

#[cfg(feature = "http")]
impl Sections {
    /// `preset = "server"` in a file.
    pub(crate) fn server() -> Self {
        Self {
            breaker: Some(Breaker { enabled: Some(false), ..Breaker::default() }.into()),
            budget: Some(Budget { enabled: Some(false), ..Budget::default() }.into()),
            concurrency: Some(Box::default()),
            http: Some(Http { no_retry_signal: Some(true), ..Http::default() }.into()),
            ..Self::default()
        }
    }

    /// `presets::llm()`, and `preset = "llm"` in a file.
    pub(crate) fn llm() -> Self {
        let retry = Retry {
            preset: Some(RetryPreset::Standard),
            // As in OpenAI's and Anthropic's SDKs.
            max_hint: Some(Duration::from_secs(120)),
            wait_out: Some(Duration::from_secs(120)),
            ..Retry::default()
        };
        let cooldown =
            Cooldown { per_model: Some(true), learn_rate: Some(true), ..Cooldown::default() };
        // Where 30% of the attempts fail, the retries that fail too come to 12.5% of the calls.
        let budget = Budget {
            ratio: Some(Share(0.15)),
            success_earns_retry: Some(true),
            ..Budget::default()
        };
        let buffer = Buffer {
            // A stream's first event may repeat the whole prompt.
            limit: Some(Size(1 << 20)),
            only: Some(vec![
                StatusCode::BAD_REQUEST,
                StatusCode::NOT_FOUND,
                StatusCode::TOO_MANY_REQUESTS,
            ]),
            // An overload shows well within this, and a caller's timeout for the head is seldom shorter.
            event_streams: Some(Duration::from_secs(3)),
            ..Buffer::default()
        };
        Self {
            retry: Some(retry.into()),
            budget: Some(budget.into()),
            cooldown: Some(cooldown.into()),
            http: Some(Http { llm: Some(true), ..Http::default() }.into()),
            buffer: Some(buffer.into()),
            ..Self::default()
        }
    }
}
