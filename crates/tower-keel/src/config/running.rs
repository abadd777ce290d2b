//! The settings that are in force for one layer, and reloading them.

use std::sync::Arc;

use tower_keel_core::internal::sync::{ArcSwap, Mutex, lock};

use super::{
    Config,
    fleet::FleetSetting,
    protocols::Configurable,
    scopes::{Plan, Scope, Scopes, States, Wishes},
};
use crate::handle::{Controls, Listener, Order, State};

pub(super) struct Running<P> {
    pub(super) scopes: ArcSwap<Scopes<P>>,
    /// Also held for the whole of a reload, so that one follows another.
    wishes: Mutex<Wishes>,
}

impl<P: Configurable> Running<P> {
    pub(super) fn new(config: &Config, protocol: P) -> Self {
        let (mut shared, wishes) = (lock(&config.states), Wishes::default());
        let scopes = Scopes::new(config.plan.clone(), protocol, &shared, &wishes);

        *shared = scopes.states();
        // Each layer has a cooldown of its own.
        shared.values_mut().for_each(|own| own.cooldown = None);
        Self { scopes: ArcSwap::from_pointee(scopes), wishes: Mutex::new(wishes) }
    }

    pub(super) fn note_failover(&self) {
        lock(&self.wishes).has_failover = true;
    }

    /// The scope of the overrides with this `key`.
    pub(super) fn scope(&self, scopes: &Scopes<P>, key: &[usize]) -> Arc<Scope<P>> {
        scopes
            .get(key)
            .unwrap_or_else(|| scopes.get_or_build(key, &States::new(), &lock(&self.wishes)))
    }

    pub(super) fn reload(&self, Config { plan: new, .. }: &Config) {
        let (wishes, old) = (lock(&self.wishes), self.scopes.load_full());
        let plan = Plan {
            attempt_deadline: new.attempt_deadline.or(old.plan.attempt_deadline),
            fleet: FleetSetting::after(old.plan.fleet.as_ref(), new.fleet.as_ref()),
            ..new.clone()
        };
        self.scopes.store(Arc::new(Scopes::new(
            plan,
            old.protocol.clone(),
            &old.states(),
            &wishes,
        )));
    }
}

impl<P: Configurable> Controls for Running<P> {
    fn state(&self) -> State {
        self.scopes.load().state()
    }

    fn listen(&self, listener: Listener) {
        let mut wishes = lock(&self.wishes);
        self.state().listen(Arc::clone(&listener));
        wishes.listeners.push(listener);
    }

    fn command(&self, order: Order) {
        lock(&self.wishes).order = Some(order);
        // Outside the lock, since a listener may use the handle. A breaker that a reload adds has the order already.
        self.state().command(order);
    }
}
