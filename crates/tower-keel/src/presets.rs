//! Ready-made stacks for HTTP clients. Each is a single layer.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(tower_keel::presets::llm()).timeout(Duration::from_secs(600));
//! ```

use std::time::Duration;

use tower_keel_budget::DEFAULT_RATIO;
use tower_layer::Layer;

use crate::{
    CircuitBreakerLayer, CooldownLayer, Rate, RetryBudget, RetryBudgetLayer, RetryLayer,
    RetryPolicy,
    cooldown::CooldownHandle,
    http::{BufferResponseLayer, Http},
    key::PerHost,
};

/// An error's JSON is a few hundred bytes.
const ERROR_BODY_LIMIT: usize = 16 << 10;
/// As in OpenAI's and Anthropic's SDKs.
const LLM_MAX_HINT: Duration = Duration::from_secs(120);
/// As long as those SDKs wait for an answer.
const LLM_MAX_WAIT: Duration = Duration::from_secs(600);

type Breaker = CircuitBreakerLayer<Http, PerHost<Http>>;
type ClientLayers = (RetryBudgetLayer, RetryLayer<Http>, Breaker);
type LlmLayers = (
    RetryBudgetLayer,
    RetryLayer<Http>,
    CooldownLayer<Http, PerHost<Http>>,
    Breaker,
    BufferResponseLayer,
);

/// The default budget, retry and per-host breaker, over [`Http::client`].
pub fn client() -> ClientPreset {
    ClientPreset((
        RetryBudgetLayer::default(),
        RetryLayer::new(Http::client()),
        CircuitBreakerLayer::new(Http::client()).per_host(),
    ))
}

/// For LLM APIs such as OpenAI's and Anthropic's.
///
/// It makes 4 attempts, 1 to 30 s apart, and repeats POST, so a request that timed out may be billed
/// twice. It honours hints of up to 120 s. A spent quota is not retried; to tell, the body of a 429 is
/// waited for, up to 1 s. Streamed answers pass through as they come.
///
/// It [learns the rate limit](CooldownLayer::learn_rate) of each host, credential, path and model.
/// Calls then wait their turn, for up to 10 minutes, so a batch gets through with no settings.
pub fn llm() -> LlmPreset {
    let budget = RetryBudget::ratio(DEFAULT_RATIO).success_earns_retry().build();
    let policy = RetryPolicy::standard().to_builder().max_hint(LLM_MAX_HINT).build();
    LlmPreset((
        RetryBudgetLayer::new(budget.expect("the default ratio is in range")),
        RetryLayer::new(Http::llm()).policy(policy.expect("any hint is in range")),
        CooldownLayer::new(Http::llm()).per_host().per_model().learn_rate().max_wait(LLM_MAX_WAIT),
        CircuitBreakerLayer::new(Http::llm()).per_host(),
        BufferResponseLayer::new(ERROR_BODY_LIMIT).only(|status| status.as_u16() == 429),
    ))
}

macro_rules! preset {
    ($(#[$doc:meta])* $name:ident($layers:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name($layers);

        impl $name {
            /// Retries under `policy` in place of the preset's.
            pub fn policy(mut self, policy: RetryPolicy) -> Self {
                self.0.1 = self.0.1.policy(policy);
                self
            }
        }

        impl<S: Clone> Layer<S> for $name {
            type Service = <$layers as Layer<S>>::Service;

            fn layer(&self, inner: S) -> Self::Service {
                self.0.layer(inner)
            }
        }
    };
}

preset! {
    /// The layer that [`client`] returns.
    ClientPreset(ClientLayers)
}

preset! {
    /// The layer that [`llm`] returns.
    LlmPreset(LlmLayers)
}

impl LlmPreset {
    /// Keeps each host, credential, path and model to `rate` from the first call on. A lower limit is
    /// still learned.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.0.2 = self.0.2.rate(rate);
        self
    }

    /// Shows each key's pause, rate and queue. Take it after [`rate`](Self::rate).
    pub fn cooldown_handle(&self) -> CooldownHandle {
        self.0.2.handle()
    }
}
