use std::{fmt::Display, sync::Arc, time::Duration};

use tower_keel_core::{
    ConfigError,
    internal::keyed::DEFAULT_MAX_KEYS,
    key::{PerHost, PerKey, Unkeyed, WithCost},
};
use tower_keel_fleet::{Fleet, internal::Sharing};
use tower_layer::Layer;

use super::Cooldown;
use crate::{Rate, handle::CooldownHandle, keys::Limiters, state::Settings};

/// Respects a server's limit: holds back the callers that it has asked to wait, and can keep to its
/// [`rate`](Self::rate), or [learn](Self::learn_rate) it.
///
/// Once two calls in a row have got a wait hint, such as a 429 or 503 with `Retry-After`, calls of that kind and
/// with that credential are paused, for up to an hour. They leave one by one over a further 20%, or at the rate.
/// In a long pause a call goes now and then as a probe, and the pause ends if that is not refused. A call that
/// would wait past [`max_wait`](Self::max_wait) or its deadline gets a [`Rejected`](tower_keel_core::Rejected)
/// at once.
///
/// Stack it beneath the retry, and above the breaker and the timeout, which should not
/// count the wait. Clones of the layer, and all its services, share their state, until one
/// is given another name, labels, rate, fleet, or limit on keys or on the queue.
///
/// ```
/// use std::{io, time::Duration};
/// use tokio::time::Instant;
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_keel::{CooldownLayer, Verdict, on_error};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let protocol = on_error(|_: &io::Error| Verdict::throttled().with_hint(Duration::from_secs(5)));
/// let busy = service_fn(async |()| Err::<(), _>(io::Error::other("slow down")));
/// let service = CooldownLayer::new(protocol).layer(busy);
///
/// let start = Instant::now();
/// for _ in 0..3 {
///     let _ = service.clone().oneshot(()).await;
/// }
/// assert_eq!(start.elapsed(), Duration::from_secs(5));
/// # }
/// ```
///
#[doc = include_str!("../../reference/cooldown.md")]
#[derive(Clone, Debug)]
#[must_use]
pub struct CooldownLayer<P, K = Unkeyed> {
    protocol: P,
    key: K,
    max_wait: Option<Duration>,
    per_model: bool,
    limiters: Arc<Limiters>,
}

impl<P> CooldownLayer<P> {
    /// It keeps its state for each host, if the `protocol` tells hosts.
    pub fn new(protocol: P) -> Self {
        Self {
            protocol,
            key: Unkeyed::default(),
            max_wait: None,
            per_model: false,
            limiters: Limiters::new(Settings::default(), DEFAULT_MAX_KEYS),
        }
    }

    /// Keeps its state for each scheme, host and port, and does not compile unless the protocol tells them.
    pub fn per_host(self) -> CooldownLayer<P, PerHost<P>>
    where
        P: Clone,
    {
        let key = PerHost(self.protocol.clone());
        self.map_key(|_| key)
    }

    /// Keeps a pause for each result of `key`, told apart by how they are displayed.
    pub fn per_key<Req, K, F>(self, key: F) -> CooldownLayer<P, PerKey<F>>
    where
        F: Fn(&Req) -> K + Clone,
        K: Display,
    {
        self.map_key(|_| PerKey(key))
    }
}

impl<P, H> CooldownLayer<P, PerHost<H>> {
    /// Divides each host's rate further, as LLM APIs do: by credential, path and model. Ids in the path are left out.
    ///
    /// The credential is that of the request's own headers or its `key` parameter, and only a digest
    /// of it is kept. The model is the `model` of a JSON body that is in memory: reqwest's, or beneath
    /// a retry with `Http::llm()` also a `String`, `Vec<u8>`, `Bytes` or `Full`.
    pub fn per_model(mut self) -> Self {
        self.per_model = true;
        self
    }
}

impl<P, K> CooldownLayer<P, K> {
    /// Lets each key's calls through at `rate` at most. The others wait their turn, in order.
    ///
    /// ```
    /// use tower_keel::{AnyError, CooldownLayer, Rate};
    ///
    /// let layer = CooldownLayer::new(AnyError).rate(Rate::per_minute(500)?.burst(8)?);
    /// # Ok::<(), tower_keel::ConfigError>(())
    /// ```
    pub fn rate(self, rate: Rate) -> Self {
        self.set_up(|it| it.rate = Some(rate))
    }

    /// Lets each key's calls take tokens of an LLM API at `rate` at most, besides any [`rate`](Self::rate) on calls.
    ///
    /// The protocol estimates each request's [tokens](tower_keel_core::protocol::Target::tokens). One that has more than
    /// the burst waits for a full one, and the next waits for the rest.
    pub fn token_rate(self, rate: Rate) -> Self {
        self.set_up(|it| it.token_rate = Some(rate))
    }

    /// Has each request take `cost` of the given [`rate`](Self::rate) rather than 1, for a limit on
    /// points or bytes. Choose the key first.
    ///
    /// A request that costs more than the burst waits for a full one, and the next waits for the rest.
    pub fn cost<Req, F>(self, cost: F) -> CooldownLayer<P, WithCost<K, F>>
    where
        F: Fn(&Req) -> u64 + Clone,
    {
        self.map_key(|key| WithCost(key, cost))
    }

    /// Finds each key's rate from its throttled attempts, and from rate-limit headers that those have borne out.
    /// Calls wait their turn at that rate.
    ///
    /// Nothing is held back until the server throttles several calls. The rate follows a limit that changes, and is
    /// given back if slowing down does not help. A retry above repeats a throttled call without spending budget or
    /// attempts, unless the server lets nothing through, or all but that call.
    pub fn learn_rate(self) -> Self {
        self.set_up(|it| it.learns = true)
    }

    /// Shares each key's pause, and its given or learned rate, with all processes of the `fleet` that use
    /// this `name`. Two limits need two names.
    ///
    /// Each process gets a part of the rate by its demand, and hears of another's pause in about a second.
    /// While the store is lost, each keeps to an even share. A process's first calls wait up to 250 ms for the store.
    pub fn shared(self, fleet: &Fleet, name: &str) -> Self {
        self.set_up(|it| it.sharing = Some(Sharing::new(fleet, name)))
    }

    /// The most calls that wait for one key. Any more are rejected at once. With a given or learned
    /// rate it is 100,000 by default, and otherwise there is no limit.
    pub fn max_queue(self, calls: usize) -> Self {
        self.set_up(|it| it.max_queue = Some(calls))
    }

    /// A handle to the state of this layer's services. Take it after the last setting, since most
    /// settings start a new state.
    pub fn handle(&self) -> CooldownHandle {
        CooldownHandle(Arc::clone(&self.limiters))
    }

    /// The longest that one attempt is held back. Zero rejects every call during a pause.
    ///
    /// By default there is no limit while the queue moves. A call is rejected only if that is to stand still, for a pause
    /// or a given rate, for more than 60 s, or 10 minutes with [`learn_rate`](Self::learn_rate).
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.max_wait = Some(limit);
        self
    }

    /// The most keys to keep a pause for. 10,000 by default.
    ///
    /// # Errors
    ///
    /// If `keys` is zero.
    pub fn max_keys(self, keys: usize) -> Result<Self, ConfigError> {
        ConfigError::if_none("max_keys", keys as u64)?;
        let limiters = Limiters::new(Settings::clone(&self.limiters.settings()), keys);
        Ok(Self { limiters, ..self })
    }

    /// Names the layer in logs and metrics. `default` by default.
    pub fn name(self, name: &str) -> Self {
        self.set_up(|it| it.naming.set_name(name))
    }

    /// Shows keys in metrics, as a label with up to `limit` values and `other`, and in the
    /// log. Off by default. Do not use it on keys that hold a credential.
    pub fn label_keys(self, limit: usize) -> Self {
        self.set_up(|it| it.naming.set_max_labels(limit))
    }

    fn set_up(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::clone(&self.limiters.settings());
        change(&mut settings);
        Self { limiters: Limiters::new(settings, self.limiters.table.keyed.limit()), ..self }
    }

    fn map_key<New>(self, map: impl FnOnce(K) -> New) -> CooldownLayer<P, New> {
        let Self { protocol, key, max_wait, per_model, limiters } = self;
        CooldownLayer { protocol, key: map(key), max_wait, per_model, limiters }
    }
}

/// For tower-keel's `Stack`.
#[doc(hidden)]
impl<P, K> CooldownLayer<P, K> {
    /// A layer with these settings and this state.
    pub fn with_protocol<Q, L>(&self, protocol: Q, key: L) -> CooldownLayer<Q, L> {
        let Self { max_wait, per_model, ref limiters, .. } = *self;
        CooldownLayer { protocol, key, max_wait, per_model, limiters: Arc::clone(limiters) }
    }

    /// Shares it, unless it is shared already.
    pub fn with_sharing(self, sharing: &Sharing) -> Self {
        match self.limiters.settings().sharing {
            Some(_) => self,
            None => self.set_up(|it| it.sharing = Some(sharing.clone())),
        }
    }

    /// Takes the settings of `like`, and keeps its own pauses, learned rates and waiting calls.
    pub fn reconfigure(&mut self, like: &Self) {
        (self.max_wait, self.per_model) = (like.max_wait, like.per_model);
        self.limiters.reconfigure(&like.limiters);
    }

    /// Drops the state of a failover's member that has left.
    pub fn forget(&self, member: &str) {
        self.limiters.table.keyed.remove_if(|it| it.source().member() == Some(member));
    }
}

impl<S: Clone, P: Clone, K: Clone> Layer<S> for CooldownLayer<P, K> {
    type Service = Cooldown<S, P, K>;

    fn layer(&self, inner: S) -> Self::Service {
        let Self { protocol, key, max_wait, per_model, limiters } = self.clone();
        Cooldown { inner, protocol, key, max_wait, per_model, limiters }
    }
}
