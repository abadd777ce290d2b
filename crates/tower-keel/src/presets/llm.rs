use std::time::Duration;

use tower::Layer;
use tower_keel_budget::DEFAULT_RATIO;
use tower_keel_core::{
    key::{PerHost, Unkeyed},
    protocol::RequestHost,
};

use super::parts::{AroundFailover, ClientProtocol, Parts, part_setters};
use crate::{
    BoxClient, CircuitBreaker, CircuitBreakerLayer, ConfigError, CooldownLayer, FailoverClient,
    Member, Rate, RetryBudget, RetryBudgetLayer, RetryLayer, RetryPolicy,
    failover_client::Backend,
    head_limit::HeadLimit,
    http::{BufferResponseLayer, Http, buffer::BufferResponse},
};

/// A stream's first event may repeat the whole prompt.
const READ_AHEAD: usize = 1 << 20;
/// An overload shows well within this, and a caller's timeout for the head is seldom shorter.
const HOLD: Duration = Duration::from_secs(3);
/// As in OpenAI's and Anthropic's SDKs.
const MAX_HINT: Duration = Duration::from_secs(120);
/// As long as those SDKs wait for an answer.
const MAX_WAIT: Duration = Duration::from_secs(600);

type Cooldown = CooldownLayer<Http, PerHost<Http>>;
type Layers = (
    RetryBudgetLayer,
    RetryLayer<Http>,
    Cooldown,
    CircuitBreakerLayer<Http, PerHost<Http>>,
    HeadLimit<Http>,
    BufferResponseLayer,
);

/// For LLM APIs such as OpenAI's and Anthropic's.
///
/// It makes 4 attempts, 1 to 30 s apart, of up to 10 minutes each. It repeats a POST that
/// [generates](Http::llm), but only once after a timeout. It honours hints of up to 120 s. A spent quota is
/// not retried; to tell, the body of a 429 is waited for, up to 1 s. The head of a streamed answer is held
/// back until its first output, for up to 3 s, so that an error before that is retried too.
///
/// It [learns the rate limit](CooldownLayer::learn_rate) of each host, credential, path and model.
/// Calls then wait their turn, for up to 10 minutes, so a batch gets through with no settings.
pub fn llm() -> LlmPreset {
    let budget = RetryBudget::ratio(DEFAULT_RATIO).success_earns_retry().build();
    let policy = RetryPolicy::standard().to_builder().max_hint(MAX_HINT).build();
    let cooldown = CooldownLayer::new(()).per_host().per_model().learn_rate().max_wait(MAX_WAIT);
    LlmPreset(Parts {
        protocol: Http::llm(),
        budget: budget.expect("the default ratio is in range"),
        policy: policy.expect("any hint is in range"),
        cooldown: cooldown.share((), Unkeyed::default()),
        breaker: CircuitBreaker::default(),
        attempt_timeout: None,
        sharing: None,
        bottom: BufferResponseLayer::new(READ_AHEAD)
            .only(|status| status.as_u16() == 429)
            .event_streams(HOLD),
    })
}

/// The layer that [`llm`] returns. Its clones share their state.
#[derive(Clone, Debug)]
#[must_use]
pub struct LlmPreset(Parts<Http, BufferResponseLayer>);

impl LlmPreset {
    part_setters!();

    /// Uses `protocol` in every layer. Start from [`Http::llm`], which knows the vendors' errors.
    pub fn protocol(mut self, protocol: Http) -> Self {
        self.0.protocol = protocol;
        self
    }

    /// Lets `adjust` change the cooldown, or replace it.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let chat = tower_keel::presets::llm().cooldown(|it| it.max_wait(Duration::from_secs(5)));
    /// ```
    pub fn cooldown(mut self, adjust: impl FnOnce(Cooldown) -> Cooldown) -> Self {
        let cooldown = adjust(self.0.cooldown(self.hosts()));
        self.0.set_cooldown(cooldown.share((), Unkeyed::default()));
        self
    }

    /// Lets `adjust` change how responses are read ahead.
    pub fn buffer(self, adjust: impl FnOnce(BufferResponseLayer) -> BufferResponseLayer) -> Self {
        Self(Parts { bottom: adjust(self.0.bottom), ..self.0 })
    }

    /// Keeps each host, credential, path and model to `rate` from the first call on. A lower limit is
    /// still learned.
    pub fn rate(self, rate: Rate) -> Self {
        self.cooldown(|cooldown| cooldown.rate(rate))
    }

    /// The preset over several providers or API keys. Each has its own circuit, and its own pause and
    /// rate for each path and model. [`EndpointLayer`](crate::http::EndpointLayer) gives a member its URL
    /// and its key.
    ///
    /// # Errors
    ///
    /// As for [`Failover::new`](crate::Failover::new).
    pub fn failover<Req: Send + 'static, Res: Send + 'static, Raw: 'static>(
        &self,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Raw>>>,
    ) -> Result<FailoverClient<Req, Res, Raw>, ConfigError>
    where
        Http: ClientProtocol<Req, Res> + RequestHost<Req>,
        BufferResponse<BoxClient<Req, Raw>>: Backend<Req, Res>,
    {
        let layers = AroundFailover { parts: self.0.clone(), key: self.hosts() };
        FailoverClient::new("default", self.0.protocol.clone(), layers, members)
    }

    fn hosts(&self) -> PerHost<Http> {
        PerHost(self.0.protocol.clone())
    }
}

impl<S: Clone> Layer<S> for LlmPreset {
    type Service = <Layers as Layer<S>>::Service;

    fn layer(&self, inner: S) -> Self::Service {
        let Self(parts) = self;
        parts.breaker.note_hosts();
        let (cooldown, breaker) = (parts.cooldown(self.hosts()), parts.breaker(self.hosts()));
        (parts.budget(), parts.retry(), cooldown, breaker, parts.head_limit(), parts.bottom.clone())
            .layer(inner)
    }
}
