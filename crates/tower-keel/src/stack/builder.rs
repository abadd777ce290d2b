use std::{sync::Arc, time::Duration};

use tower::layer::util::Identity;
use tower_keel_core::{
    internal::{shutdown::Shutdown, telemetry::warn_of_setting},
    key::PerHost,
    protocol::Side,
};
use tower_keel_fleet::internal::Sharing;

use crate::{
    CircuitBreaker, CooldownLayer, Fleet, Rate, RetryBudget, RetryPolicy, StackHandle,
    handle::State,
    settings::{Parts, Sections},
};

/// The layers of a client in the right order, as one layer. A [preset](crate::presets) is one, and a config file
/// makes one. Its clones share their state.
///
/// Each of its errors prints the call's [`Summary`](crate::Summary). To that end one of the service's is wrapped in a
/// [`RetryError`](crate::RetryError), where [`find_error`](crate::find_error) finds it.
///
/// `P` is the protocol. `B` goes right around the service, or around each member of a failover.
#[derive(Clone, Debug)]
#[must_use]
pub struct Stack<P, B = Identity> {
    pub(crate) protocol: P,
    pub(crate) parts: Arc<Parts>,
    /// The route of a config file that its calls are under.
    pub(crate) route: Option<Arc<str>>,
    pub(super) attempt_timeout: Option<Duration>,
    pub(super) bottom: B,
    sharing: Option<Sharing>,
    pub(super) name: Arc<str>,
    /// What a preset's own breaker and budget are made from.
    pub(crate) preset: fn() -> Sections,
    pub(crate) shutdown: Shutdown,
    pub(crate) side: Side,
}

impl<P> Stack<P> {
    pub(crate) fn new(protocol: P, parts: Parts) -> Self {
        let (parts, bottom) = (Arc::new(parts), Identity::new());
        Self {
            protocol,
            parts,
            route: None,
            attempt_timeout: None,
            bottom,
            sharing: None,
            name: "default".into(),
            preset: Sections::default,
            shutdown: Shutdown::default(),
            side: Side::Client,
        }
    }
}

impl<P, B> Stack<P, B> {
    /// Uses `protocol` in every layer: an `Http` with settings of its own, `Grpc`, or any other. There is one
    /// circuit unless it tells hosts. For an LLM API start from `Http::llm()`, which knows the vendors' errors.
    pub fn protocol<Q>(self, protocol: Q) -> Stack<Q, B> {
        self.map(|_, bottom| (protocol, bottom))
    }

    /// Names its layers in logs and metrics, in place of `default`. A policy, a breaker or a budget that it is given
    /// takes the name too, unless it has one.
    pub fn name(mut self, name: &str) -> Self {
        let named = Parts::build(name, &(self.preset)(), |_| None).expect("a preset is valid");
        let Parts { retry, breaker, budget, cooldown, .. } = Arc::make_mut(&mut self.parts);
        retry.policy = retry.policy.renamed(&self.name, name);
        cooldown.state = cooldown.state.clone().name(name);
        // Its own are made anew, so that clones of one preset can be given different names.
        match breaker.is_given {
            true => breaker.state.rename(&self.name, name),
            false => *breaker = named.breaker,
        }
        match budget.is_given {
            true => budget.state.rename(&self.name, name),
            false => *budget = named.budget,
        }
        Self { name: name.into(), ..self }.share_budget()
    }

    /// Retries under `policy` in place of the preset's.
    pub fn policy(mut self, policy: RetryPolicy) -> Self {
        Arc::make_mut(&mut self.parts).retry.policy = policy.renamed("default", &self.name);
        self
    }

    /// Has calls [wait out](crate::RetryPolicyBuilder::wait_out) an outage of up to `limit`, and wait for the budget.
    /// The LLM preset has 2 minutes, and with zero it fails fast. This is a part of the [`policy`](Self::policy), so
    /// set that first.
    pub fn wait_out(self, limit: Duration) -> Self {
        let policy = self.parts.retry.policy.to_builder().wait_out(limit).build();
        self.policy(policy.expect("the policy was valid, and any limit is"))
    }

    /// Pays for retries from `budget` in place of the preset's.
    pub fn budget(mut self, budget: RetryBudget) -> Self {
        budget.rename("default", &self.name);
        let part = &mut Arc::make_mut(&mut self.parts).budget;
        (part.state, part.is_given) = (budget, true);
        self.share_budget()
    }

    /// Keeps its circuits in `breaker` in place of the preset's.
    pub fn breaker(mut self, breaker: CircuitBreaker) -> Self {
        breaker.rename("default", &self.name);
        let part = &mut Arc::make_mut(&mut self.parts).breaker;
        (part.state, part.is_given) = (breaker, true);
        self
    }

    /// Lets `adjust` change the cooldown, or replace it. A preset that had none gets one.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let chat = tower_keel::presets::llm().cooldown(|it| it.max_wait(Duration::from_secs(5)));
    /// ```
    pub fn cooldown(mut self, adjust: impl FnOnce(Cooldown<P>) -> Cooldown<P>) -> Self
    where
        P: Clone,
    {
        let (cooldown, protocol) = (&mut Arc::make_mut(&mut self.parts).cooldown, &self.protocol);
        let adjusted =
            adjust(cooldown.state.with_protocol(protocol.clone(), PerHost(protocol.clone())));
        (cooldown.state, cooldown.is_implied) =
            (adjusted.with_protocol((), Default::default()), false);
        self.share_cooldown()
    }

    /// Keeps each host to `rate` from the first call on, and under the LLM preset each credential, path and
    /// model. There a lower limit is still learned.
    pub fn rate(self, rate: Rate) -> Self
    where
        P: Clone,
    {
        self.cooldown(|cooldown| cooldown.rate(rate))
    }

    /// Keeps to a `rate` of an LLM API's tokens too, for the same keys as [`rate`](Self::rate).
    ///
    /// A request's tokens are [estimated](crate::http::Http::estimate_tokens) from its body.
    ///
    /// ```
    /// let chat = tower_keel::presets::llm().rate("500/m".parse()?).token_rate("30000/m".parse()?);
    /// # Ok::<(), tower_keel::ConfigError>(())
    /// ```
    #[cfg(feature = "http")]
    pub fn token_rate(self, rate: Rate) -> Self
    where
        P: Clone,
    {
        self.cooldown(|cooldown| cooldown.token_rate(rate))
    }

    /// Fails an attempt that has had no response head for `limit`, with a
    /// [`DeadlineExceeded`](crate::DeadlineExceeded).
    ///
    /// The default is 10 minutes, unless the call is under a `DeadlineLayer` or has a gRPC timeout.
    pub fn attempt_timeout(self, limit: Duration) -> Self {
        Self { attempt_timeout: Some(limit), ..self }
    }

    /// Shares its budget, and any cooldown, with all processes of the `fleet` that use this `name`.
    ///
    /// A budget or a cooldown that is already shared stays as it is. Any other is replaced by a new one
    /// with its settings, which [`handle`](Self::handle) shows. Circuits and token buckets stay in the
    /// process.
    pub fn shared(self, fleet: &Fleet, name: &str) -> Self {
        Self { sharing: Some(Sharing::new(fleet, name)), ..self }.share_budget().share_cooldown()
    }

    /// The handle to its circuits, budget and pauses. Take it after the last setting.
    pub fn handle(&self) -> StackHandle {
        let Parts { breaker, budget, cooldown, .. } = &*self.parts;
        StackHandle(Arc::new(State {
            breakers: vec![breaker.state.clone()],
            budgets: vec![budget.state.clone()],
            cooldowns: vec![cooldown.state.clone()],
            limits: Vec::new(),
            shutdown: self.shutdown.clone(),
        }))
    }

    fn share_budget(mut self) -> Self {
        let budget = &mut Arc::make_mut(&mut self.parts).budget.state;
        match self.sharing.as_ref().map(|sharing| budget.with_sharing(sharing)) {
            Some(Some(shared)) => *budget = shared,
            Some(None) => warn_of_setting(
                &"a token bucket stays in its process: only a ratio budget is shared",
            ),
            None => {}
        }
        self
    }

    fn share_cooldown(mut self) -> Self {
        let cooldown = &mut Arc::make_mut(&mut self.parts).cooldown.state;
        *cooldown = self.sharing.iter().fold(cooldown.clone(), CooldownLayer::with_sharing);
        self
    }

    /// Changes its protocol, or what goes right around the service.
    pub(crate) fn map<Q, C>(self, change: impl FnOnce(P, B) -> (Q, C)) -> Stack<Q, C> {
        let Self { parts, route, attempt_timeout, sharing, name, preset, shutdown, side, .. } =
            self;
        let (protocol, bottom) = change(self.protocol, self.bottom);
        Stack {
            protocol,
            parts,
            route,
            attempt_timeout,
            bottom,
            sharing,
            name,
            preset,
            shutdown,
            side,
        }
    }
}

type Cooldown<P> = CooldownLayer<P, PerHost<P>>;

#[cfg(feature = "http")]
impl<P> Stack<P, crate::http::BufferResponseLayer> {
    /// Lets `adjust` change how responses are read ahead.
    pub fn buffer(
        self,
        adjust: impl FnOnce(crate::http::BufferResponseLayer) -> crate::http::BufferResponseLayer,
    ) -> Self {
        Self { bottom: adjust(self.bottom), ..self }
    }
}
