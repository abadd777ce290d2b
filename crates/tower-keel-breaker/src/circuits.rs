//! A breaker's table of circuits, and an operator's orders to them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tower_keel_core::internal::{
    key::{Key, KeyKind},
    keyed::Keyed,
    random::Random,
    sync::{ArcSwap, Mutex, lock},
};

use crate::{
    CircuitState,
    circuit::{Common, SharedCircuit},
    host_key::keys_of,
    machine::Order,
    settings::Settings,
    wakeups::Wakeups,
};

// Aligned, so that reading it does not contend with its reference count.
#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct Circuits {
    pub(crate) unkeyed: Arc<SharedCircuit>,
    pub(crate) keyed: Keyed<SharedCircuit>,
    /// The last order to all circuits, which new keys start under.
    standing_order: Mutex<Order>,
    /// A layer keeps a circuit in it for each host.
    has_hosts: AtomicBool,
    /// A layer with no keys has used it. A preset learns that only from its first request.
    has_unkeyed_calls: AtomicBool,
}

impl Circuits {
    pub(crate) fn new(settings: Settings) -> Self {
        let keyed = Keyed::new(settings.max_keys);
        let common = Common {
            random: Random::new(settings.seed),
            settings: ArcSwap::from_pointee(settings),
            listeners: Mutex::default(),
            wakeups: Wakeups::default(),
        };
        let unkeyed = Arc::new(SharedCircuit::new(Arc::new(common), None, Order::Reset));
        Self {
            unkeyed,
            keyed,
            standing_order: Mutex::new(Order::Reset),
            has_hosts: false.into(),
            has_unkeyed_calls: false.into(),
        }
    }

    #[inline]
    pub(crate) fn has_hosts(&self) -> bool {
        self.has_hosts.load(Relaxed)
    }

    pub(crate) fn note_hosts(&self) {
        set(&self.has_hosts);
    }

    #[inline]
    pub(crate) fn note_unkeyed_call(&self) {
        set(&self.has_unkeyed_calls);
    }

    /// Whether the circuit with no key is worth listing, where there is no other.
    pub(crate) fn is_unkeyed(&self) -> bool {
        !self.has_hosts() || self.has_unkeyed_calls.load(Relaxed)
    }

    pub(crate) fn keyed(&self, key: &Key) -> Arc<SharedCircuit> {
        self.keyed.get_or_create(key.as_str(), || {
            let common = Arc::clone(&self.unkeyed.common);
            SharedCircuit::new(common, Some(key), *lock(&self.standing_order))
        })
    }

    /// The circuits that a user means by `key`.
    pub(crate) fn find(&self, key: Option<&str>) -> Vec<Arc<SharedCircuit>> {
        let Some(key) = key else { return vec![Arc::clone(&self.unkeyed)] };
        match self.keyed.get(key) {
            Some(circuit) if circuit.source.load().kind() != Some(&KeyKind::Custom) => {
                vec![circuit]
            }
            exact => {
                let hosts = keys_of(key)
                    .into_iter()
                    .filter(|host| host != key)
                    .filter_map(|host| self.keyed.get(&host));
                let is_host =
                    |it: &Arc<SharedCircuit>| it.source.load().kind() == Some(&KeyKind::Host);
                exact.into_iter().chain(hosts.filter(is_host)).collect()
            }
        }
    }

    /// The state that `key` has, or would start in.
    pub(crate) fn state_of(&self, key: Option<&str>) -> CircuitState {
        let state =
            self.find(key).iter().map(|circuit| circuit.state()).reduce(CircuitState::or_worse);
        state.unwrap_or_else(|| match *lock(&self.standing_order) {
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
            circuits.extend(hosts.iter().map(|host| self.keyed(&Key::of(host, KeyKind::Host))));
            circuits.push(self.keyed(&Key::of(key, KeyKind::Custom)));
        }
        circuits.iter().for_each(|circuit| circuit.obey(Some(order), &self.standing_order));
    }

    pub(crate) fn order_all(&self, order: Order) {
        // Set first, so that a key made meanwhile either starts under it or is listed below.
        *lock(&self.standing_order) = order;
        for circuit in self.keyed.all().iter().chain([&self.unkeyed]) {
            circuit.obey(None, &self.standing_order);
        }
    }
}

/// Only reads a flag that is set, which keeps its cache line shared.
#[inline]
fn set(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}
