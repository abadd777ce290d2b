//! gRPC's standard service config.

mod field;
mod policies;

use std::{error::Error, fmt, str::FromStr, time::Duration};

use field::Field;
use policies::{hedge_rules, no_retries, retry_rules};
use tower_keel_budget::RetryBudget;
use tower_keel_core::internal::telemetry::warn_of_setting;
use tower_keel_retry::{HedgeLayer, RetryLayer};

use crate::{Grpc, methods::MethodRules};

const MAX_TOKENS: f64 = 1000.0;
/// Throttling counts to three decimals.
const LEAST_TOKENS: f64 = 0.001;

/// The retries, hedging, timeouts and throttling of a standard service config, parsed from its JSON.
///
/// ```
/// use tower_keel::grpc::ServiceConfig;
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
/// let stack = tower::ServiceBuilder::new().layer(config.to_layers()?);
/// # Ok::<(), tower_keel::grpc::ServiceConfigError>(())
/// ```
///
/// A method with neither a `retryPolicy` nor a `hedgingPolicy` is sent once. Other fields, such as
/// `loadBalancingConfig`, are ignored.
#[derive(Clone, Debug)]
pub struct ServiceConfig {
    retry: Grpc,
    hedge: Grpc,
    hedges: bool,
    /// In a `hedgingPolicy`. Such a file has always been read, and still is.
    fault: Option<ServiceConfigError>,
    throttling: Option<RetryBudget>,
}

impl ServiceConfig {
    /// The layers that do what the config says, for one server's channel. The pair is itself a layer.
    ///
    /// The layers of one parsed config share their throttling.
    ///
    /// # Errors
    ///
    /// If a `hedgingPolicy` is not valid.
    pub fn to_layers(&self) -> Result<(RetryLayer<Grpc>, HedgeLayer<Grpc>), ServiceConfigError> {
        let layers = (self.retry_layer(), HedgeLayer::new(self.hedge.clone(), Duration::ZERO));
        self.fault.clone().map_or(Ok(layers), Err)
    }

    /// The first of [those layers](Self::to_layers), which does all but hedge. If the config has a
    /// `hedgingPolicy`, this logs a warning.
    pub fn to_layer(&self) -> RetryLayer<Grpc> {
        if self.hedges {
            warn_of_setting(&"`hedgingPolicy` needs `ServiceConfig::to_layers`, not `to_layer`");
        }
        self.retry_layer()
    }

    fn retry_layer(&self) -> RetryLayer<Grpc> {
        let layer = RetryLayer::new(self.retry.clone());
        match &self.throttling {
            Some(budget) => layer.budget(budget.clone()),
            None => layer,
        }
    }

    /// How much of a request is kept for a retry, as with [`Grpc::replay_limit`].
    #[must_use]
    pub fn replay_limit(mut self, bytes: usize) -> Self {
        (self.retry, self.hedge) = (self.retry.replay_limit(bytes), self.hedge.replay_limit(bytes));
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

        let (mut retry, mut hedge) = (Grpc::client(), Grpc::client().idempotent(""));
        retry.settings_mut().other_methods = no_retries();
        hedge.settings_mut().other_methods = no_retries();
        let (mut hedges, mut fault) = (false, None);
        for entry in root.get("methodConfig")?.items()? {
            let (mut retries, copies) = (retry_rules(&entry)?, hedge_rules(&entry));
            hedges |= entry.get("hedgingPolicy")?.if_present().is_some();
            let copies = copies.unwrap_or_else(|error| {
                fault.get_or_insert(error);
                no_retries()
            });
            if copies.hedging_delay.is_some() {
                // The retry has one attempt, but charges the throttling for a failure in the trailers.
                retries = MethodRules { codes: copies.codes, ..retries };
            }
            for field in entry.get("name")?.items()? {
                let name = full_name(&field)?;
                retry.note_name("name", &name);
                hedge.settings_mut().methods.insert(&name, copies.clone());
                if retry.settings_mut().methods.insert(&name, retries.clone()).is_some() {
                    return Err(field.invalid("a name that is not listed twice"));
                }
            }
        }
        let throttling = root.get("retryThrottling")?.if_present().map(throttling).transpose()?;
        Ok(Self { retry, hedge, hedges, fault, throttling })
    }
}

fn full_name(name: &Field<'_>) -> Result<String, ServiceConfigError> {
    let (service, method) = (name.get("service")?, name.get("method")?.text()?);
    if service.text()?.is_empty() && !method.is_empty() {
        return Err(service.invalid("given along with a method"));
    }
    Ok(format!("{}/{method}", service.text()?))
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
