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
        let scopes =
            Scopes::new(config.plan.clone(), protocol, &shared, &wishes).with_cooldowns(None);

        *shared = scopes.states();
        // Each layer has a cooldown of its own.
        shared.values_mut().for_each(|own| own.cooldown = None);
        Self { scopes: ArcSwap::from_pointee(scopes), wishes: Mutex::new(wishes) }
    }

    pub(super) fn note_failover(&self) {
        lock(&self.wishes).has_failover = true;
    }

    /// Calls `follower` with the present file, and then with each that is reloaded.
    #[cfg(feature = "http")]
    pub(super) fn follow(&self, follower: impl Fn(&Plan) -> bool + Send + 'static) {
        let mut wishes = lock(&self.wishes);
        follower(&self.scopes.load().plan);
        wishes.followers.push(Box::new(follower));
    }

    /// The scope of the overrides with this `key`.
    pub(super) fn scope(&self, scopes: &Scopes<P>, key: &[usize]) -> Arc<Scope<P>> {
        scopes
            .get(key)
            .unwrap_or_else(|| scopes.get_or_build(key, &States::new(), &lock(&self.wishes)))
    }

    pub(super) fn reload(&self, Config { plan: new, .. }: &Config) {
        let (mut wishes, old) = (lock(&self.wishes), self.scopes.load_full());
        let plan = Plan {
            #[cfg(feature = "http")]
            members: match wishes.followers.is_empty() || !new.members.is_empty() {
                true => Arc::clone(&new.members),
                false => {
                    tower_keel_core::internal::telemetry::warn_of_setting(
                        &"the file has no `[members]`, so the last ones stay",
                    );
                    Arc::clone(&old.plan.members)
                }
            },

            attempt_deadline: new.attempt_deadline.or(old.plan.attempt_deadline),
            fleet: FleetSetting::after(old.plan.fleet.as_ref(), new.fleet.as_ref()),
            ..new.clone()
        };
        let scopes = Scopes::new(plan.clone(), old.protocol.clone(), &old.states(), &wishes);
        self.scopes.store(Arc::new(scopes.with_cooldowns(Some(&old))));
        wishes.followers.retain(|follower| follower(&plan));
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
