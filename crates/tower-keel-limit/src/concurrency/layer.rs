use std::{fmt::Display, marker::PhantomData, sync::Arc, time::Duration};

use tower_keel_core::{
    ConfigError,
    internal::telemetry::{Naming, warn_of_setting},
    key::{PerKey, Unkeyed},
};
use tower_layer::Layer;

use super::{Concurrency, ConcurrencyHandle, limiters::Limiters, wait::Bounds};

/// Keeps an overloaded service working at its capacity, by letting only so many calls be in flight.
///
/// It limits nothing until calls pile up and slow down. It keeps a limit only while fewer calls are faster, and lifts
/// it once no call waits. The other calls wait by [`Priority`](tower_keel_core::Priority), and then in order. Once callers give
/// up on that, the newest go first, and a call that does not get in soon is *shed*: it gets a
/// [`Rejected`](tower_keel_core::Rejected), or on a server a 503. A permit lasts until the response's body has ended.
///
/// On a client, stack it beneath the retry and the cooldown, and above the breaker and the timeout. Clones of the
/// layer, and all its services, share their state, until one is given another name, labels or `max`.
///
/// ```
/// use std::{convert::Infallible, time::Duration};
/// use tokio::time::{Instant, sleep};
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_keel::{AnyError, ConcurrencyLayer};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let slow = service_fn(async |()| Ok::<_, Infallible>(sleep(Duration::from_secs(1)).await));
/// let service = ConcurrencyLayer::new(AnyError).max(2)?.layer(slow);
///
/// let (start, call) = (Instant::now(), || service.clone().oneshot(()));
/// tokio::try_join!(call(), call(), call())?;
/// assert_eq!(start.elapsed(), Duration::from_secs(2));
/// # Ok(()) }
/// ```
///
#[doc = include_str!("../../reference/concurrency.md")]
#[derive(Clone, Debug)]
#[must_use]
pub struct ConcurrencyLayer<P, K = Unkeyed> {
    pub(super) protocol: P,
    pub(super) key: K,
    pub(super) rules: Arc<Rules>,
    pub(super) limiters: Arc<Limiters>,
}

#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub(super) bounds: Bounds,
    pub(super) priority_header: Option<Box<str>>,
    exempt: Vec<Box<str>>,
}

impl Rules {
    pub(super) fn exempts(&self, path: &str) -> bool {
        self.exempt.iter().any(|route| {
            let mut segments = path.split('/').skip(1);
            let fits = |part: &str, segment| part == segment || part.starts_with(['{', ':', '*']);
            route.split('/').all(|part| segments.next().is_some_and(|segment| fits(part, segment)))
        })
    }
}

impl<P> ConcurrencyLayer<P> {
    /// It keeps a limit for each host, if the `protocol` tells hosts, and otherwise one for all calls.
    pub fn new(protocol: P) -> Self {
        let bounds = Bounds { max_wait: Duration::MAX, max_queue: 10_000 };
        Self {
            protocol,
            key: Unkeyed::default(),
            rules: Arc::new(Rules { bounds, priority_header: None, exempt: Vec::new() }),
            limiters: Limiters::new(Naming::default(), None),
        }
    }

    /// Keeps a limit for each result of `key`, told apart by how they are displayed. The 10,000 keys that are most in
    /// use are kept.
    pub fn per_key<Req, K, F>(self, key: F) -> ConcurrencyLayer<P, PerKey<F>>
    where
        F: Fn(&Req) -> K + Clone,
        K: Display,
    {
        let Self { protocol, rules, limiters, .. } = self;
        ConcurrencyLayer { protocol, key: PerKey(key), rules, limiters }
    }
}

impl<P, K> ConcurrencyLayer<P, K> {
    /// Makes it a bulkhead: each key never has more than this many calls in flight, however long they last. It may
    /// still find a lower limit.
    ///
    /// # Errors
    ///
    /// If `calls` is zero.
    pub fn max(self, calls: usize) -> Result<Self, ConfigError> {
        ConfigError::if_none("max", calls as u64)?;
        Ok(Self { limiters: Limiters::new(self.limiters.naming.clone(), Some(calls)), ..self })
    }

    /// Sheds a call that has waited this long. With zero, no call waits. By default only its deadline ends a wait.
    pub fn max_wait(self, limit: Duration) -> Self {
        self.rule(|it| it.bounds.max_wait = limit)
    }

    /// The most calls that wait for one key. 10,000 by default. One more is shed, unless it can take the place of a call
    /// with a lower priority.
    pub fn max_queue(self, calls: usize) -> Self {
        self.rule(|it| it.bounds.max_queue = calls)
    }

    /// Never counts, holds or sheds requests for this `path`, such as `/health`, or for those beneath it. A part like
    /// `{id}` or `*` stands for any.
    pub fn exempt(self, path: &str) -> Self {
        self.rule(|it| it.exempt.push(path.trim_matches('/').into()))
    }

    /// Trusts the header of this `name`, whose value `high`, `normal` or `low` is then the priority of a request that
    /// has no other. Any caller can set a header, so a proxy must remove it from outside traffic.
    pub fn priority_header(self, name: &str) -> Self {
        if name.is_empty()
            || !name
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&it))
        {
            warn_of_setting(&format_args!(
                "no header can have the `priority_header`'s name, {name:?}"
            ));
        }
        self.rule(|it| it.priority_header = Some(name.into()))
    }

    /// Names the layer in logs and metrics. `default` by default.
    pub fn name(self, name: &str) -> Self {
        self.rename(|it| it.set_name(name))
    }

    /// Shows keys in metrics, as a label with up to `limit` values and `other`, and in the
    /// log. Off by default. Do not use it on keys that hold a credential.
    pub fn label_keys(self, limit: usize) -> Self {
        self.rename(|it| it.set_max_labels(limit))
    }

    /// A handle to the state of this layer's services. Take it after the last setting.
    pub fn handle(&self) -> ConcurrencyHandle {
        ConcurrencyHandle(Arc::clone(&self.limiters))
    }

    fn rule(mut self, change: impl FnOnce(&mut Rules)) -> Self {
        change(Arc::make_mut(&mut self.rules));
        self
    }

    fn rename(self, change: impl FnOnce(&mut Naming)) -> Self {
        let mut naming = self.limiters.naming.clone();
        change(&mut naming);
        Self { limiters: Limiters::new(naming, self.limiters.max()), ..self }
    }
}

/// For tower-keel's stacks.
#[doc(hidden)]
impl<P, K: Clone> ConcurrencyLayer<P, K> {
    /// A layer with these settings and this state.
    pub fn with_protocol<Q>(&self, protocol: Q) -> ConcurrencyLayer<Q, K> {
        let (rules, limiters) = (Arc::clone(&self.rules), Arc::clone(&self.limiters));
        ConcurrencyLayer { protocol, key: self.key.clone(), rules, limiters }
    }

    /// Its service, where `C` hands the permit to the response in place of the protocol.
    pub fn carried_by<C, S>(self, inner: S) -> Concurrency<S, P, K, C> {
        Concurrency { inner, layer: self, carrier: PhantomData }
    }

    /// Takes the settings of `like`, and keeps its own name, limits and calls.
    pub fn reconfigure(&mut self, like: &Self) {
        self.rules = Arc::clone(&like.rules);
        self.limiters.set_max(like.limiters.max());
    }
}

impl<S, P: Clone, K: Clone> Layer<S> for ConcurrencyLayer<P, K> {
    type Service = Concurrency<S, P, K>;

    fn layer(&self, inner: S) -> Self::Service {
        self.clone().carried_by(inner)
    }
}
