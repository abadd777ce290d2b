//! The settings that are in force, and how new ones take over their state.

use std::{
    collections::{BTreeMap, HashMap},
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
    overrides::Overrides,
    sections::{Sections, Stateful},
    target::Target,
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
    is_server: bool,
}

/// A config, with the state of one layer. A call keeps the one that it began with.
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    /// The top level, and then the overrides.
    pub(super) listed: Vec<Arc<Scope>>,
    /// The mixes of overrides that requests have matched. There could be too many to make them all at once.
    mixed: Mutex<BTreeMap<Vec<usize>, Arc<Scope>>>,
    pub(super) overrides: Arc<Overrides>,
    pub(super) attempt_deadline: Option<Duration>,
    fleet: Option<FleetSetting>,
    /// Whether a section that can't apply has been warned of.
    pub(super) has_warned: AtomicBool,
}

/// The settings and the state of the requests that match the same overrides.
pub(super) struct Scope {
    pub(super) targets: Vec<Target>,
    pub(super) sections: Sections,
}

/// The scopes before a reload.
type Old<'a> = Option<&'a HashMap<Vec<Target>, Arc<Scope>>>;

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

    pub(super) fn note_server(&self) {
        lock(&self.wishes).is_server = true;
    }

    /// The scope of the overrides with this `key`.
    pub(super) fn scope(&self, settings: &Settings, key: &[usize]) -> Arc<Scope> {
        settings.known(key).unwrap_or_else(|| settings.scope(key, None, &lock(&self.wishes)))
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
        let mut settings = Self {
            name: Arc::clone(&config.name),
            listed: Vec::new(),
            mixed: Mutex::default(),
            overrides: Arc::clone(&config.overrides),
            attempt_deadline: config.attempt_deadline.or(old.and_then(|old| old.attempt_deadline)),
            fleet: FleetSetting::after(
                old.and_then(|old| old.fleet.as_ref()),
                config.fleet.as_ref(),
            ),
            has_warned: false.into(),
        };
        let old: Option<HashMap<_, _>> = old.map(|old| {
            old.scopes().into_iter().map(|scope| (scope.targets.clone(), scope)).collect()
        });
        for (at, sections) in config.listed.iter().enumerate() {
            let scope = settings.settle(&[at], sections.clone(), old.as_ref(), wishes);
            settings.listed.push(scope);
        }
        for mix in old.iter().flat_map(HashMap::keys).filter(|targets| targets.len() > 1) {
            settings.scope(&config.overrides.key_of(mix), old.as_ref(), wishes);
        }
        settings
    }

    fn known(&self, key: &[usize]) -> Option<Arc<Scope>> {
        match key {
            &[at] => Some(Arc::clone(&self.listed[at])),
            mix => lock(&self.mixed).get(mix).cloned(),
        }
    }

    fn scope(&self, key: &[usize], old: Old<'_>, wishes: &Wishes) -> Arc<Scope> {
        self.known(key).unwrap_or_else(|| {
            let sections = self.overrides.sections(key, &self.listed[0].sections);
            let sections =
                sections.ok().expect("a mix falls back on sections that the file has shown valid");
            let scope = self.settle(key, sections, old, wishes);
            lock(&self.mixed).insert(key.into(), Arc::clone(&scope));
            scope
        })
    }

    /// Gives the `sections` of `key` their state.
    fn settle(
        &self,
        key: &[usize],
        mut sections: Sections,
        old: Old<'_>,
        wishes: &Wishes,
    ) -> Arc<Scope> {
        let targets = self.overrides.targets(key);
        let before = old.and_then(|old| old.get(&targets)).map(|scope| &scope.sections);
        let [breaker, budget, cooldown] = ["breaker", "budget", "cooldown"].map(|section| {
            let owner = self.overrides.owner(key, section);
            (*owner != *key).then(|| self.scope(&owner, old, wishes))
        });
        // A member's circuit and pause are kept by its name, with or without `per_host`.
        let keys = Keys { by_member: wishes.has_failover, by_route: wishes.is_server };
        let settled = sections.breaker.settle(
            breaker.as_ref().map(|it| &it.sections.breaker),
            before.map(|it| &it.breaker),
            old.is_some(),
            keys,
        );
        if let Some(breaker) = sections.breaker.own() {
            wishes.apply(breaker, settled);
        }
        if let Some(fleet) = &self.fleet {
            // An override shares its state with the same override of other processes.
            let sharing = fleet
                .sharing(&self.name)
                .part(&targets.iter().map(Target::to_string).collect::<Vec<_>>().join(" "));
            sections.budget.share(&sharing, |it| it.with_sharing(&sharing));
            sections.cooldown.share(&sharing, |it| Some(it.clone().with_sharing(&sharing)));
        }
        sections.budget.settle(
            budget.as_ref().map(|it| &it.sections.budget),
            before.map(|it| &it.budget),
            old.is_some(),
            Keys { by_member: false, ..keys },
        );
        sections.cooldown.settle(
            cooldown.as_ref().map(|it| &it.sections.cooldown),
            before.map(|it| &it.cooldown),
            true,
            keys,
        );
        Arc::new(Scope { targets, sections })
    }

    fn scopes(&self) -> Vec<Arc<Scope>> {
        self.listed.iter().chain(lock(&self.mixed).values()).cloned().collect()
    }

    pub(super) fn state(&self) -> State {
        let scopes = self.scopes();
        let all = || scopes.iter().map(|scope| &scope.sections);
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

/// What divides a section's state, unless or whatever the file says.
#[derive(Clone, Copy)]
struct Keys {
    by_member: bool,
    by_route: bool,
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

    /// Gives the section its state: its `owner`'s if that is another scope, or else what it had `before`.
    ///
    /// Unless it `renews`, it keeps the state that the `Config` has for all its layers.
    fn settle(
        &mut self,
        owner: Option<&Self>,
        before: Option<&Self>,
        renews: bool,
        keys: Keys,
    ) -> Settled {
        match (owner, before.filter(|it| it.text.is_some())) {
            (Some(same), _) => self.layer.clone_from(&same.layer),
            (_, Some(same)) if same.text == self.text => self.layer.clone_from(&same.layer),
            (_, before) => {
                let Some(layer) = self.layer.as_mut().filter(|_| renews) else {
                    return Settled::Fresh;
                };
                // No call would reach the old keys, so an open circuit among them would never close.
                let before = before
                    .and_then(|it| it.layer.as_ref())
                    .filter(|it| {
                        it.per_route.unwrap_or(keys.by_route)
                            == layer.per_route.unwrap_or(keys.by_route)
                    })
                    .filter(|it| it.per_host == layer.per_host || keys.by_member);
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
