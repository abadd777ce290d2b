//! gRPC's standard service config.

mod error;
mod field;
mod policies;

use std::{str::FromStr, time::Duration};

pub use error::ServiceConfigError;
use field::Field;
use policies::{hedge_rules, no_retries, retry_rules};
use tower_keel_budget::RetryBudget;

use tower_keel_retry::{HedgeLayer, RetryLayer};

use crate::{
    Grpc,
    methods::{MethodRules, check_name},
};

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
///
#[doc = include_str!("../../reference/service_config.md")]
#[derive(Clone, Debug)]
pub struct ServiceConfig {
    retry: Grpc,
    hedge: Grpc,

    /// In a `hedgingPolicy` or a name. The rest of the document can be read without those.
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
    /// If a `hedgingPolicy` is not valid, or a name can never match.
    pub fn to_layers(&self) -> Result<(RetryLayer<Grpc>, HedgeLayer<Grpc>), ServiceConfigError> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let retry = self
            .throttling
            .iter()
            .cloned()
            .fold(RetryLayer::new(self.retry.clone()), RetryLayer::budget);
        Ok((retry, HedgeLayer::new(self.hedge.clone(), Duration::ZERO)))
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

        let (mut retry, mut hedge) = (Grpc::client(), Grpc::client().all_idempotent());
        retry.settings_mut().other_methods = no_retries();
        hedge.settings_mut().other_methods = no_retries();
        let mut fault = None;
        for entry in root.get("methodConfig")?.items()? {
            let (mut retries, copies) = (retry_rules(&entry)?, hedge_rules(&entry));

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
                if name != "/" && check_name("name", &name).is_err() {
                    fault.get_or_insert(field.invalid(
                        r#"a service such as "shop.Orders", and perhaps a method such as "Get""#,
                    ));
                }
                hedge.settings_mut().methods.insert(&name, copies.clone());
                if retry.settings_mut().methods.insert(&name, retries.clone()).is_some() {
                    return Err(field.invalid("a name that is not listed twice"));
                }
            }
        }
        let throttling = root.get("retryThrottling")?.if_present().map(throttling).transpose()?;
        Ok(Self { retry, hedge, fault, throttling })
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
