use std::{fmt::Display, sync::Arc, time::Duration};

use tower_keel_core::{
    ConfigError,
    internal::{
        keyed::{DEFAULT_MAX_KEYS, Keyed},
        telemetry::Naming,
    },
    key::{PerHost, PerKey, Unkeyed},
};
use tower_layer::Layer;

use super::{Cooldown, hold::Hold};

/// Holds back every caller when the server asks one of them to wait.
///
/// An outcome with a wait hint, such as a 429 or 503 with `Retry-After`, starts a pause of
/// that length, up to an hour. Calls wait in it, and then leave one by one over a further
/// 20%. A call that would wait past [`max_wait`](Self::max_wait) or its deadline gets a
/// [`Rejected`](crate::Rejected) at once.
///
/// Stack it beneath the retry, and above the breaker and the timeout, which should not
/// count the wait. Clones of the layer, and all its services, share their pauses, until one
/// is given another name, key limit or labels.
///
/// ```
/// use std::{io, time::Duration};
/// use tokio::time::Instant;
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_keel_breaker::{CooldownLayer, Verdict, on_error};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let protocol = on_error(|_: &io::Error| Verdict::throttled().with_hint(Duration::from_secs(5)));
/// let busy = service_fn(async |()| Err::<(), _>(io::Error::other("slow down")));
/// let service = CooldownLayer::new(protocol).layer(busy);
///
/// let start = Instant::now();
/// let _ = service.clone().oneshot(()).await;
/// let _ = service.oneshot(()).await;
/// assert_eq!(start.elapsed(), Duration::from_secs(5));
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CooldownLayer<P, K = Unkeyed> {
    pub(super) protocol: P,
    pub(super) key: K,
    pub(super) max_wait: Duration,
    pub(super) holds: Arc<Holds>,
}

#[derive(Debug)]
pub(super) struct Holds {
    pub(super) unkeyed: Arc<Hold>,
    pub(super) keyed: Keyed<Hold>,
    pub(super) naming: Naming,
    max_keys: usize,
}

impl Holds {
    fn new(naming: Naming, max_keys: usize) -> Arc<Self> {
        Arc::new(Self {
            unkeyed: Arc::new(Hold::new(naming.source())),
            keyed: Keyed::new(max_keys),
            naming,
            max_keys,
        })
    }
}

impl<P> CooldownLayer<P> {
    /// One pause for all calls.
    pub fn new(protocol: P) -> Self {
        let holds = Holds::new(Naming::default(), DEFAULT_MAX_KEYS);
        Self { protocol, key: Unkeyed::default(), max_wait: Duration::from_secs(60), holds }
    }

    /// Keeps a pause for each scheme, host and port.
    pub fn per_host(self) -> CooldownLayer<P, PerHost<P>>
    where
        P: Clone,
    {
        let key = PerHost(self.protocol.clone());
        self.keyed_by(key)
    }

    /// Keeps a pause for each result of `key`, told apart by how they are displayed.
    pub fn per_key<Req, K, F>(self, key: F) -> CooldownLayer<P, PerKey<F>>
    where
        F: Fn(&Req) -> K + Clone,
        K: Display,
    {
        self.keyed_by(PerKey(key))
    }

    #[doc(hidden)]
    pub fn keyed_by<K>(self, key: K) -> CooldownLayer<P, K> {
        CooldownLayer { protocol: self.protocol, key, max_wait: self.max_wait, holds: self.holds }
    }
}

impl<P, K> CooldownLayer<P, K> {
    /// The longest that one attempt is held back. 60 s by default; zero rejects
    /// every call during a pause.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.max_wait = limit;
        self
    }

    /// The most keys to keep a pause for. 10,000 by default.
    ///
    /// # Errors
    ///
    /// If `keys` is zero.
    pub fn max_keys(mut self, keys: usize) -> Result<Self, ConfigError> {
        ConfigError::if_none("max_keys", keys as u64)?;
        self.holds = Holds::new(self.holds.naming.clone(), keys);
        Ok(self)
    }

    /// Names the layer in logs and metrics. `default` by default.
    pub fn name(self, name: &str) -> Self {
        self.renamed(|naming| naming.set_name(name))
    }

    /// Shows keys in metrics, as a label with up to `limit` values and `other`, and in the
    /// log. Off by default. Do not use it on keys that hold a credential.
    pub fn label_keys(self, limit: usize) -> Self {
        self.renamed(|naming| naming.set_max_labels(limit))
    }

    fn renamed(mut self, change: impl FnOnce(&mut Naming)) -> Self {
        let mut naming = self.holds.naming.clone();
        change(&mut naming);
        self.holds = Holds::new(naming, self.holds.max_keys);
        self
    }
}

impl<S: Clone, P: Clone, K: Clone> Layer<S> for CooldownLayer<P, K> {
    type Service = Cooldown<S, P, K>;

    fn layer(&self, inner: S) -> Self::Service {
        Cooldown { inner, layer: self.clone() }
    }
}
