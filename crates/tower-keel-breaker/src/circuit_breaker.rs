//! Watching and controlling a breaker.

use std::{fmt::Display, sync::Arc, time::Duration};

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
/// use tower_keel_breaker::{AnyError, CircuitBreakerLayer, CircuitState};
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

    /// The state of the circuit. Under `per_host` or `per_key`, ask
    /// [`circuit`](Self::circuit) or [`states`](Self::states).
    pub fn state(&self) -> CircuitState {
        self.0.unkeyed.state()
    }

    /// The circuit of one key. Under `per_host` a key looks like `https://example.com`
    /// or `http://127.0.0.1:8080`: lower case, without a default port.
    pub fn circuit(&self, key: impl Display) -> Circuit {
        Circuit { breaker: self.clone(), key: Key::of(key).as_str().into() }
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
        Self(Arc::new(Circuits { unkeyed, keyed, standing_order: Mutex::new(Order::Reset) }))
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

    /// The state that `key` has, or would start in.
    pub(crate) fn state_of(&self, key: &str) -> CircuitState {
        match self.0.keyed.get(key) {
            Some(circuit) => circuit.state(),
            None => match *lock(&self.0.standing_order) {
                Order::Reset => CircuitState::Closed,
                Order::ForceOpen => CircuitState::ForcedOpen,
                Order::ForceClosed => CircuitState::ForcedClosed,
            },
        }
    }

    pub(crate) fn order_one(&self, key: &str, order: Order) {
        self.keyed(key, KeyKind::Custom).obey(Some(order), &self.0.standing_order);
    }

    fn order_all(&self, order: Order) {
        // Set first, so that a key made meanwhile either starts under it or is listed below.
        *lock(&self.0.standing_order) = order;
        for circuit in self.0.keyed.all().iter().chain([&self.0.unkeyed]) {
            circuit.obey(None, &self.0.standing_order);
        }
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
