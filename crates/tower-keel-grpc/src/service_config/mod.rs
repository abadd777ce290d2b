//! gRPC's standard service config.

mod field;

use std::{error::Error, fmt, num::NonZeroU32, str::FromStr, sync::Arc, time::Duration};

use field::Field;
use tower_keel_budget::RetryBudget;
use tower_keel_core::internal::{
    backoff::{Backoff, Curve},
    time::scale,
};
use tower_keel_retry::RetryLayer;

use crate::{Grpc, code, methods::MethodRules, replay::JITTER};

/// Proposal A6 reads anything above this as this.
const MAX_ATTEMPTS: f64 = 5.0;
const MAX_TOKENS: f64 = 1000.0;
/// Throttling counts to three decimals.
const LEAST_TOKENS: f64 = 0.001;

/// The retries, timeouts and throttling of a standard service config, parsed from its JSON.
///
/// ```
/// use tower_keel_grpc::ServiceConfig;
///
/// let config: ServiceConfig = r#"{
///     "methodConfig": [{
///         "name": [{ "service": "shop.Orders" }],
///         "timeout": "5s",
///         "retryPolicy": {
///             "maxAttempts": 4,
///             "initialBackoff": "0.1s",
///             "maxBackoff": "1s",
///             "backoffMultiplier": 2,
///             "retryableStatusCodes": ["UNAVAILABLE"]
///         }
///     }],
///     "retryThrottling": { "maxTokens": 10, "tokenRatio": 0.1 }
/// }"#
/// .parse()?;
/// let stack = tower::ServiceBuilder::new().layer(config.to_layer());
/// # Ok::<(), tower_keel_grpc::ServiceConfigError>(())
/// ```
///
/// A method without a `retryPolicy` is not retried. Other fields, such as `hedgingPolicy`
/// and `loadBalancingConfig`, are ignored.
#[derive(Clone, Debug)]
pub struct ServiceConfig {
    protocol: Grpc,
    throttling: Option<RetryBudget>,
}

impl ServiceConfig {
    /// The layer that does what the config says, for one server's channel.
    ///
    /// The layers of one parsed config share their throttling.
    pub fn to_layer(&self) -> RetryLayer<Grpc> {
        let layer = RetryLayer::new(self.protocol.clone());
        match &self.throttling {
            Some(budget) => layer.budget(budget.clone()),
            None => layer,
        }
    }

    /// How much of a request is kept for a retry, as with [`Grpc::replay_limit`].
    #[must_use]
    pub fn replay_limit(mut self, bytes: usize) -> Self {
        self.protocol = self.protocol.replay_limit(bytes);
        self
    }
}

impl FromStr for ServiceConfig {
    type Err = ServiceConfigError;

    fn from_str(json: &str) -> Result<Self, ServiceConfigError> {
        let document =
            serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|error| {
                ServiceConfigError {
                    field: String::new(),
                    message: format!("not valid JSON: {error}"),
                }
            })?;
        let root = Field::root(&document);

        let mut protocol = Grpc::client();
        protocol.settings_mut().other_methods = no_retries();
        for entry in root.get("methodConfig")?.items()? {
            let rules = method_rules(&entry)?;
            for name in entry.get("name")?.items()? {
                if protocol
                    .settings_mut()
                    .methods
                    .insert(&full_name(&name)?, rules.clone())
                    .is_some()
                {
                    return Err(name.invalid("a name that is not listed twice"));
                }
            }
        }
        let throttling = root.get("retryThrottling")?.if_present().map(throttling).transpose()?;
        Ok(Self { protocol, throttling })
    }
}

fn no_retries() -> MethodRules {
    MethodRules { max_attempts: Some(NonZeroU32::MIN), ..MethodRules::default() }
}

fn full_name(name: &Field<'_>) -> Result<String, ServiceConfigError> {
    let (service, method) = (name.get("service")?, name.get("method")?.text()?);
    if service.text()?.is_empty() && !method.is_empty() {
        return Err(service.invalid("given along with a method"));
    }
    Ok(format!("{}/{method}", service.text()?))
}

fn method_rules(entry: &Field<'_>) -> Result<MethodRules, ServiceConfigError> {
    let timeout = entry
        .get("timeout")?
        .if_present()
        .map(|timeout| timeout.duration(Duration::ZERO))
        .transpose()?;
    let Some(policy) = entry.get("retryPolicy")?.if_present() else {
        return Ok(MethodRules { timeout, ..no_retries() });
    };

    let attempts = policy
        .get("maxAttempts")?
        .number("a whole number above 1", |n| n > 1.0 && n.fract() == 0.0)?;
    let first = policy.get("initialBackoff")?.duration(Duration::from_nanos(1))?;
    let longest = policy.get("maxBackoff")?.duration(Duration::from_nanos(1))?;
    let factor =
        policy.get("backoffMultiplier")?.number("a number above 0", |factor| factor > 0.0)?;
    // The jitter comes after the cap, and may exceed it.
    let curve = move |retry: u32| scale(first, factor.powf(f64::from(retry) - 1.0)).min(longest);
    let backoff = Backoff {
        curve: Curve::Custom(Arc::new(curve)),
        floor: Duration::ZERO,
        cap: Duration::MAX,
        jitter: JITTER,
    };

    let list = policy.get("retryableStatusCodes")?;
    if list.items()?.is_empty() {
        return Err(list.invalid("a list of at least one status code"));
    }
    let read_code = |item: Field<'_>| {
        item.read("a status code's name, or its number from 0 to 16", |value| {
            match value.as_str() {
                Some(name) => code::from_name(name),
                None => code::from_number(value.as_u64()?),
            }
        })
    };
    Ok(MethodRules {
        codes: list.items()?.into_iter().map(read_code).collect::<Result<_, _>>()?,
        max_attempts: NonZeroU32::new(attempts.min(MAX_ATTEMPTS) as u32),
        backoff: Some(Arc::new(backoff)),
        timeout,
    })
}

fn throttling(field: Field<'_>) -> Result<RetryBudget, ServiceConfigError> {
    let tokens = field
        .get("maxTokens")?
        .number("from 0.001 to 1000", |n| (LEAST_TOKENS..=MAX_TOKENS).contains(&n))?;
    let ratio = field.get("tokenRatio")?.number("at least 0.001", |ratio| ratio >= LEAST_TOKENS)?;
    RetryBudget::grpc_throttling(tokens, ratio.min(MAX_TOKENS))
        .build()
        .map_err(|error| field.invalid(error))
}

/// A service config that is not valid. The message names the field, its value and what is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceConfigError {
    field: String,
    message: String,
}

impl ServiceConfigError {
    /// Where the fault is, such as `methodConfig[0].retryPolicy.maxAttempts`. Empty if it
    /// is the whole document's.
    pub fn field(&self) -> &str {
        &self.field
    }
}

impl fmt::Display for ServiceConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ServiceConfigError {}
