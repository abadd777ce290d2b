//! Watching and controlling a breaker.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tower_keel_core::{
    ConfigError, Rejected,
    internal::{
        breaker::Breaker,
        key::{Key, KeyKind},
        keyed::Keyed,
        random::Random,
        sync::{Mutex, lock},
    },
};

use crate::{
    Circuit, CircuitBreakerBuilder, CircuitState, Transition,
    builder::Settings,
    circuit::{Common, SharedCircuit},
    host_key::keys_of,
    machine::Order,
    permit::Permit,
    wakeups::Wakeups,
};

/// A breaker's settings and circuits, and the handle to them. Clones share both.
///
/// The default is meant for a backend that is down, and leaves one that is merely
/// unwell to the retry budget. A failure starts a watch on the calls admitted next:
/// 1 s of them, and at least 20. If 95% of those fail, the circuit opens for up to
/// 1 s, doubling to 4 s. Then it lets more calls in for each probe that succeeds or
/// far outlives the failures, and closes once enough have.
///
/// ```
/// use tower_keel::{AnyError, CircuitBreakerLayer, CircuitState};
///
/// let layer = CircuitBreakerLayer::new(AnyError);
/// let breaker = layer.handle();
/// breaker.on_transition(|change| eprintln!("{} -> {}", change.from(), change.to()));
///
/// breaker.force_open();
/// assert_eq!(breaker.state(), CircuitState::ForcedOpen);
/// ```
#[derive(Clone, Debug)]
pub struct CircuitBreaker(Arc<Circuits>);

// Aligned, so that reading it does not contend with its reference count.
#[derive(Debug)]
#[repr(align(64))]
struct Circuits {
    unkeyed: Arc<SharedCircuit>,
    keyed: Keyed<SharedCircuit>,
    /// The last order to all circuits, which new keys start under.
    standing_order: Mutex<Order>,
    /// A layer keeps a circuit in it for each host.
    has_hosts: AtomicBool,
}

impl CircuitBreaker {
    /// A builder that starts from the defaults.
    pub fn builder() -> CircuitBreakerBuilder {
        CircuitBreakerBuilder::default()
    }

    /// Opens after `failures` in a row, stays open for `open_for`, and closes after
    /// `successes` probes.
    ///
    /// # Errors
    ///
    /// If any of them is zero.
    pub fn classic(failures: u32, open_for: Duration, successes: u32) -> Result<Self, ConfigError> {
        Self::builder().consecutive_failures(failures).open_for(open_for).probes(successes).build()
    }

    /// The state of the circuit. Under `per_host` or `per_key` it is that of the one which rejects most,
    /// and [`states`](Self::states) has them all.
    pub fn state(&self) -> CircuitState {
        self.0
            .keyed
            .all()
            .iter()
            .map(|circuit| circuit.state())
            .fold(self.0.unkeyed.state(), CircuitState::or_worse)
    }

    /// The circuit of one key. Under `per_host` a key looks like `https://example.com`
    /// or `http://127.0.0.1:8080`. Any URL of that host will do, and with no scheme it stands for both.
    pub fn circuit(&self, key: impl Display) -> Circuit {
        Circuit { breaker: self.clone(), key: Some(Key::of(key).as_str().into()) }
    }

    /// Every key that has a circuit, with its state, in the order of the keys.
    pub fn states(&self) -> Vec<(String, CircuitState)> {
        let circuits = self.0.keyed.all();
        let mut states: Vec<_> = circuits
            .iter()
            .filter_map(|circuit| Some((circuit.key.as_deref()?.to_owned(), circuit.state())))
            .collect();
        states.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        states
    }

    /// Rejects every call, of every key, until [`reset`](Self::reset).
    pub fn force_open(&self) {
        self.order_all(Order::ForceOpen);
    }

    /// Admits every call, of every key, until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.order_all(Order::ForceClosed);
    }

    /// Closes every circuit, forgets its failures and ends any forcing.
    pub fn reset(&self) {
        self.order_all(Order::Reset);
    }

    /// Calls `listener` at each change of any circuit's state, for as long as the
    /// breaker lives.
    ///
    /// It runs outside any lock, and hears each circuit's changes in order. If it panics,
    /// the calls and the other listeners go on. There is no timer: the end of the open time is
    /// noticed by the next call or look at the state.
    pub fn on_transition(&self, listener: impl Fn(&Transition) + Send + Sync + 'static) {
        lock(&self.0.unkeyed.common.listeners).push(Arc::new(listener));
    }

    pub(crate) fn new(settings: Settings) -> Self {
        let keyed = Keyed::new(settings.max_keys);
        let common = Common {
            random: Random::new(settings.seed),
            settings,
            listeners: Mutex::default(),
            wakeups: Wakeups::default(),
        };
        let unkeyed =
            Arc::new(SharedCircuit::new(Arc::new(common), None, KeyKind::None, Order::Reset));
        Self(Arc::new(Circuits {
            unkeyed,
            keyed,
            standing_order: Mutex::new(Order::Reset),
            has_hosts: false.into(),
        }))
    }

    pub(crate) fn has_hosts(&self) -> bool {
        self.0.has_hosts.load(Relaxed)
    }

    pub(crate) fn unkeyed(&self) -> &Arc<SharedCircuit> {
        &self.0.unkeyed
    }

    pub(crate) fn keyed(&self, key: &str, kind: KeyKind) -> Arc<SharedCircuit> {
        self.0.keyed.get_or_create(key, || {
            let common = Arc::clone(&self.0.unkeyed.common);
            SharedCircuit::new(common, Some(key.into()), kind, *lock(&self.0.standing_order))
        })
    }

    /// The circuits that a user means by `key`.
    pub(crate) fn find(&self, key: Option<&str>) -> Vec<Arc<SharedCircuit>> {
        let Some(key) = key else { return vec![Arc::clone(&self.0.unkeyed)] };
        match self.0.keyed.get(key) {
            Some(circuit) if circuit.source.kind() != KeyKind::Custom => vec![circuit],
            exact => {
                let hosts = keys_of(key)
                    .into_iter()
                    .filter(|host| host != key)
                    .filter_map(|host| self.0.keyed.get(&host));
                let is_host = |it: &Arc<SharedCircuit>| it.source.kind() == KeyKind::Host;
                exact.into_iter().chain(hosts.filter(is_host)).collect()
            }
        }
    }

    /// The state that `key` has, or would start in.
    pub(crate) fn state_of(&self, key: Option<&str>) -> CircuitState {
        let state =
            self.find(key).iter().map(|circuit| circuit.state()).reduce(CircuitState::or_worse);
        state.unwrap_or_else(|| match *lock(&self.0.standing_order) {
            Order::Reset => CircuitState::Closed,
            Order::ForceOpen => CircuitState::ForcedOpen,
            Order::ForceClosed => CircuitState::ForcedClosed,
        })
    }

    pub(crate) fn order_one(&self, key: Option<&str>, order: Order) {
        let mut circuits = self.find(key);
        if let Some(key) = key.filter(|_| circuits.is_empty()) {
            // It may be meant for a host that has had no call yet.
            let hosts = if self.has_hosts() { keys_of(key) } else { Vec::new() };
            circuits.extend(hosts.iter().map(|host| self.keyed(host, KeyKind::Host)));
            circuits.push(self.keyed(key, KeyKind::Custom));
        }
        circuits.iter().for_each(|circuit| circuit.obey(Some(order), &self.0.standing_order));
    }

    fn order_all(&self, order: Order) {
        // Set first, so that a key made meanwhile either starts under it or is listed below.
        *lock(&self.0.standing_order) = order;
        for circuit in self.0.keyed.all().iter().chain([&self.0.unkeyed]) {
            circuit.obey(None, &self.0.standing_order);
        }
    }
}

/// For the presets and the config files.
#[doc(hidden)]
impl CircuitBreaker {
    pub fn name(&self) -> &Arc<str> {
        self.0.unkeyed.source.name()
    }

    pub fn note_hosts(&self) {
        if !self.has_hosts() {
            self.0.has_hosts.store(true, Relaxed);
        }
    }

    /// Makes the circuit of a failover's member, so that it is listed before its first call.
    pub fn enrol(&self, member: &str) {
        self.keyed(member, KeyKind::Member);
    }

    /// Drops the circuits of a member that has left.
    pub fn forget(&self, member: &str) {
        self.0.keyed.remove_member(member);
    }

    /// Those that are in use, with their keys and in the order of those.
    pub fn circuits(&self) -> Vec<(Option<Arc<str>>, Circuit)> {
        let mut keys: Vec<_> =
            self.0.keyed.entries().into_iter().map(|(key, _)| Some(key)).collect();
        let has_tripped =
            matches!(self.0.unkeyed.state(), CircuitState::Open | CircuitState::HalfOpen);
        if has_tripped || keys.is_empty() && !self.has_hosts() {
            keys.push(None);
        }
        keys.sort_unstable();
        keys.into_iter().map(|key| (key.clone(), Circuit { breaker: self.clone(), key })).collect()
    }

    /// A breaker with these settings, and with the circuits of `old` in place of its own.
    pub fn successor(&self, old: Option<&Self>) -> Self {
        let new = Self::new(self.0.unkeyed.common.settings.clone());
        let Some(Self(old)) = old else { return new };
        *lock(&new.0.standing_order) = *lock(&old.standing_order);
        new.0.has_hosts.store(old.has_hosts.load(Relaxed), Relaxed);
        new.0.unkeyed.take_over(&old.unkeyed);
        for (key, circuit) in old.keyed.entries() {
            new.keyed(&key, circuit.source.kind()).take_over(&circuit);
        }
        new
    }
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::builder().assemble()
    }
}

#[doc(hidden)]
impl Breaker for CircuitBreaker {
    type Permit = Permit;

    fn admit(&self) -> Result<Permit, Rejected> {
        Permit::for_closure(Arc::clone(self.unkeyed()))
    }
}
