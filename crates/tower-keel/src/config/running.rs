//! The settings that are in force, and how new ones take over their state.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use tower_keel_core::internal::{
    fleet::Sharing,
    sync::{ArcSwap, Mutex, lock},
};

use super::{
    Config,
    fleet::FleetSetting,
    overrides::{Index, Target},
    sections::{Sections, Stateful},
};
use crate::{
    CircuitBreaker, CooldownLayer, RetryBudget,
    handle::{Listener, Order, Stack, State},
};

pub(super) struct Running {
    pub(super) settings: ArcSwap<Settings>,
    /// Also held for the whole of a reload, so that one follows another.
    wishes: Mutex<Wishes>,
}

/// What the program has asked for, which holds for later settings too.
#[derive(Default)]
struct Wishes {
    listeners: Vec<Listener>,
    order: Option<Order>,
    has_failover: bool,
}

/// A config, with the state of one layer. Never changed: a call keeps the one that it began with.
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    /// The top level, and then the overrides.
    pub(super) scopes: Vec<(Target, Sections)>,
    pub(super) index: Arc<Index>,
    pub(super) attempt_deadline: Option<Duration>,
    fleet: Option<FleetSetting>,
    /// Whether a section that can't apply has been warned of.
    pub(super) has_warned: AtomicBool,
}

impl Running {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            settings: ArcSwap::from_pointee(Settings::new(config, None, &Wishes::default())),
            wishes: Mutex::default(),
        }
    }

    pub(super) fn current(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub(super) fn note_failover(&self) {
        lock(&self.wishes).has_failover = true;
    }

    pub(super) fn reload(&self, config: &Config) {
        let wishes = lock(&self.wishes);
        let settings = Settings::new(config, Some(&self.current()), &wishes);
        self.settings.store(Arc::new(settings));
    }
}

impl Stack for Running {
    fn state(&self) -> State {
        self.current().state()
    }

    fn listen(&self, listener: Listener) {
        let mut wishes = lock(&self.wishes);
        self.state().listen(Arc::clone(&listener));
        wishes.listeners.push(listener);
    }

    fn command(&self, order: Order) {
        let mut wishes = lock(&self.wishes);
        wishes.order = Some(order);
        loop {
            let (settings, order) = (self.current(), wishes.order.unwrap_or(order));
            // Outside the lock, since a listener may use the handle.
            drop(wishes);
            settings.state().command(order);
            // A reload may have copied a breaker before that obeyed.
            wishes = lock(&self.wishes);
            if Arc::ptr_eq(&settings, &self.current()) {
                return;
            }
        }
    }
}

impl Settings {
    fn new(config: &Config, old: Option<&Self>, wishes: &Wishes) -> Self {
        let old_scopes: HashMap<_, _> =
            old.iter().flat_map(|old| &old.scopes).map(|(target, it)| (target, it)).collect();
        let fleet =
            FleetSetting::after(old.and_then(|old| old.fleet.as_ref()), config.fleet.as_ref());
        let sharing = fleet.as_ref().map(|fleet| fleet.sharing(&config.name));
        let mut scopes = config.scopes.to_vec();
        // A member's circuit and pause are kept by its name, with or without `per_host`.
        let member_keys = if wishes.has_failover { Keys::ByMember } else { Keys::AsSet };
        for at in 0..scopes.len() {
            let (earlier, [(target, sections), ..]) = scopes.split_at_mut(at) else { break };
            let (top, before) =
                (earlier.first().map(|(_, top)| top), old_scopes.get(target).copied());
            let settled = sections.breaker.settle(
                top.map(|it| &it.breaker),
                before.map(|it| &it.breaker),
                old.is_some(),
                member_keys,
            );
            if let Some(breaker) = sections.breaker.own() {
                wishes.apply(breaker, settled);
            }
            if let Some(sharing) = sharing.as_ref().map(|sharing| target.part_of(sharing)) {
                sections.budget.share(&sharing, |it| it.with_sharing(&sharing));
                sections.cooldown.share(&sharing, |it| Some(it.clone().with_sharing(&sharing)));
            }
            sections.budget.settle(
                top.map(|it| &it.budget),
                before.map(|it| &it.budget),
                old.is_some(),
                Keys::AsSet,
            );
            sections.cooldown.settle(
                top.map(|it| &it.cooldown),
                before.map(|it| &it.cooldown),
                true,
                member_keys,
            );
        }
        Self {
            name: Arc::clone(&config.name),
            scopes,
            index: Arc::clone(&config.index),
            attempt_deadline: config.attempt_deadline.or(old.and_then(|old| old.attempt_deadline)),
            fleet,
            has_warned: false.into(),
        }
    }

    pub(super) fn state(&self) -> State {
        let all = || self.scopes.iter().map(|(_, sections)| sections);
        State {
            breakers: all().filter_map(|it| it.breaker.own().cloned()).collect(),
            budgets: all().filter_map(|it| it.budget.own().cloned()).collect(),
            cooldowns: all().filter_map(|it| Some(it.cooldown.own()?.handle())).collect(),
        }
    }
}

impl Wishes {
    fn apply(&self, breaker: &CircuitBreaker, settled: Settled) {
        if let (Some(order), Settled::Fresh) = (self.order, settled) {
            order(breaker);
        }
        for listener in self.listeners.iter().filter(|_| settled != Settled::Kept).cloned() {
            breaker.on_transition(move |transition| listener(transition));
        }
    }
}

/// Where a section's state comes from.
#[derive(Clone, Copy, PartialEq)]
enum Settled {
    Kept,
    Copied,
    Fresh,
}

/// What divides a section's state.
#[derive(Clone, Copy, PartialEq)]
enum Keys {
    AsSet,
    ByMember,
}

impl<T: Renew + Clone> Stateful<T> {
    /// Gives a section of its own the state that `shared` makes. A change of fleet is then a change of it.
    fn share(&mut self, sharing: &Sharing, shared: impl FnOnce(&T) -> Option<T>) {
        if let (Some(layer), Some(text)) = (&mut self.layer, &mut self.text)
            && layer.is_shared
            && let Some(state) = shared(&layer.state)
        {
            (layer.state, *text) = (state, format!("{text}\n{}", sharing.id()).into());
        }
    }

    /// Gives the section its state: the `top` level's if it has none of its own, or else what it had `before`.
    ///
    /// Unless it `renews`, it keeps the state that the `Config` has for all its layers.
    fn settle(
        &mut self,
        top: Option<&Self>,
        before: Option<&Self>,
        renews: bool,
        keys: Keys,
    ) -> Settled {
        match (top.filter(|_| self.text.is_none()), before.filter(|it| it.text.is_some())) {
            (Some(same), _) => self.layer.clone_from(&same.layer),
            (_, Some(same)) if same.text == self.text => self.layer.clone_from(&same.layer),
            (_, before) => {
                let Some(layer) = self.layer.as_mut().filter(|_| renews) else {
                    return Settled::Fresh;
                };
                // No call would reach the old keys, so an open circuit among them would never close.
                let before = before
                    .and_then(|it| it.layer.as_ref())
                    .filter(|it| it.per_route == layer.per_route)
                    .filter(|it| it.per_host == layer.per_host || keys == Keys::ByMember);
                layer.state = layer.state.renew(before.map(|it| &it.state));
                return before.map_or(Settled::Fresh, |_| Settled::Copied);
            }
        }
        Settled::Kept
    }
}

pub(super) trait Renew {
    /// One with these settings and no tie to any other, which goes on where `old` is.
    fn renew(&self, old: Option<&Self>) -> Self;
}

impl Renew for CircuitBreaker {
    fn renew(&self, old: Option<&Self>) -> Self {
        self.successor(old)
    }
}

impl Renew for RetryBudget {
    fn renew(&self, old: Option<&Self>) -> Self {
        self.successor(old)
    }
}

impl Renew for CooldownLayer<()> {
    fn renew(&self, old: Option<&Self>) -> Self {
        self.clone().successor(old)
    }
}
