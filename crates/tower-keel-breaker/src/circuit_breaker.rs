//! Watching and controlling a breaker.

use std::{fmt::Display, sync::Arc};

use tower_keel_core::{
    Rejected,
    internal::{
        breaker::Breaker,
        key::{Key, KeyKind},
        sync::lock,
    },
};

use crate::{
    Circuit, CircuitState, Transition, circuits::Circuits, machine::Order, permit::Permit,
    settings::Settings,
};

/// A breaker's settings and circuits, and the handle to them. Clones share both.
///
/// The default is meant for a backend that is down, and leaves one that is merely
/// unwell to the retry budget. A failure starts a watch on the calls admitted next:
/// 500 ms of them, and at least 20. If 95% of those fail, the circuit opens for up to
/// 1 s, doubling to 2 s. Then it lets more calls in for each probe that succeeds or
/// far outlives the failures, and closes once enough have.
///
/// Under that rule an open circuit rejects only the kinds of request, and the credentials, that it has seen fail.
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
///
#[doc = include_str!("../reference/breaker.md")]
#[derive(Clone, Debug)]
pub struct CircuitBreaker(Arc<Circuits>);

impl CircuitBreaker {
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
        let key = Some(Key::of(key, KeyKind::Custom).as_str().into());
        Circuit { circuits: Arc::clone(&self.0), key }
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
        self.0.order_all(Order::ForceOpen);
    }

    /// Admits every call, of every key, until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.0.order_all(Order::ForceClosed);
    }

    /// Closes every circuit, forgets its failures and ends any forcing.
    pub fn reset(&self) {
        self.0.order_all(Order::Reset);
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
        Self(Arc::new(Circuits::new(settings)))
    }

    #[inline]
    pub(crate) fn circuits(&self) -> &Circuits {
        &self.0
    }
}

/// For tower-keel's `Stack`.
#[doc(hidden)]
impl CircuitBreaker {
    pub fn name(&self) -> Arc<str> {
        Arc::clone(self.0.unkeyed.source.load().name())
    }

    /// A layer will keep a circuit in it for each host.
    pub fn note_hosts(&self) {
        self.0.note_hosts();
    }

    /// Makes the circuit of a failover's member, so that it is listed before its first call.
    pub fn enrol(&self, member: &str) {
        self.0.keyed(&Key::of_member(&member.into()));
    }

    /// Drops the circuits of a member that has left.
    pub fn forget(&self, member: &str) {
        self.0.keyed.remove_if(|circuit| circuit.source.load().member() == Some(member));
    }

    /// The circuits that are in use, in the order of their keys.
    pub fn in_use(&self) -> Vec<(Option<Arc<str>>, Circuit)> {
        let mut keys: Vec<_> =
            self.0.keyed.all().iter().map(|circuit| circuit.key.clone()).collect();
        let has_tripped =
            matches!(self.0.unkeyed.state(), CircuitState::Open | CircuitState::HalfOpen);
        if has_tripped || keys.is_empty() && self.0.is_unkeyed() {
            keys.push(None);
        }
        keys.sort_unstable();
        let circuit =
            |key: Option<_>| (key.clone(), Circuit { circuits: Arc::clone(&self.0), key });
        keys.into_iter().map(circuit).collect()
    }

    /// Takes the settings of `like`, and keeps its own circuits and listeners.
    pub fn reconfigure(&self, like: &Self) {
        self.apply(like.0.unkeyed.common.settings.load_full());
    }

    /// Gives it the name `to`, if its name is `from`.
    pub fn rename(&self, from: &str, to: &str) {
        let mut settings = Settings::clone(&self.0.unkeyed.common.settings.load());
        if **settings.naming.name() == *from {
            settings.naming.set_name(to);
            self.apply(Arc::new(settings));
        }
    }

    fn apply(&self, settings: Arc<Settings>) {
        let common = &self.0.unkeyed.common;
        if settings != common.settings.load_full() {
            self.0.keyed.set_limit(settings.max_keys);
            common.random.reseed(settings.seed);
            common.settings.store(settings);
            self.0.keyed.all().iter().chain([&self.0.unkeyed]).for_each(|it| it.reconfigure());
            common.wakeups.wake_all();
        }
    }
}

impl Breaker for CircuitBreaker {
    type Permit = Permit;

    fn admit(&self) -> Result<Permit, Rejected> {
        Permit::for_closure(Arc::clone(&self.0.unkeyed))
    }
}
