//! The stacks that a file makes for one layer: one for the top level, and one for each override. A *scope* is
//! the requests that match the same overrides.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use tower_keel_core::{
    internal::{
        shutdown::Shutdown,
        sync::{Mutex, lock},
        telemetry::warn_of_setting,
    },
    protocol::Side,
};
use tower_keel_fleet::internal::Sharing;

use super::{
    fleet::FleetSetting,
    overrides::Overrides,
    protocols::{Configurable, ProtocolSections},
    selector::Selector,
};
use crate::{
    CircuitBreaker, ConcurrencyLayer, CooldownLayer, RetryBudget, Stack,
    handle::{Listener, Order, State},
    settings::{Kept, Limit, Parts},
};

/// What a file says, and what the program adds to that.
#[derive(Clone)]
pub(super) struct Plan {
    pub(super) overrides: Arc<Overrides>,
    #[cfg(feature = "http")]
    pub(super) members: Arc<[super::members::Listed]>,
    /// The top level has a `[retry]` of its own, without which a server does not retry.
    pub(super) lists_retry: bool,
    pub(super) attempt_deadline: Option<Duration>,
    pub(super) fleet: Option<FleetSetting>,
}

pub(super) type Follower = dyn Fn(&Plan) -> bool + Send;

/// What the program has asked of a layer, which holds for later settings too.
#[derive(Default)]
pub(super) struct Wishes {
    pub(super) listeners: Vec<Listener>,
    pub(super) order: Option<Order>,
    pub(super) has_failover: bool,
    pub(super) shutdown: Shutdown,
    /// Each gives a failover the members of a new file, and returns whether that still lives.
    pub(super) followers: Vec<Box<Follower>>,
}

pub(super) struct Scopes<P> {
    pub(super) plan: Plan,
    pub(super) protocol: P,
    /// The top level, and then the overrides.
    pub(super) listed: Vec<Arc<Scope<P>>>,
    /// The mixes of overrides that requests have matched. There could be too many to make them all at once.
    mixed: Mutex<BTreeMap<Vec<usize>, Arc<Scope<P>>>>,
    /// Those of the file's members, by name.
    pub(super) cooldowns: BTreeMap<Arc<str>, Kept<CooldownLayer<()>>>,
    warnings: Mutex<Vec<&'static str>>,
}

pub(super) struct Scope<P> {
    pub(super) stack: Stack<P>,
    selectors: Vec<Selector>,
    own: Own,
}

/// The state that a scope has of its own, and not from a more general one.
#[derive(Clone, Default)]
pub(super) struct Own {
    pub(super) breaker: Option<Kept<CircuitBreaker>>,
    budget: Option<Kept<RetryBudget>>,
    pub(super) cooldown: Option<Kept<CooldownLayer<()>>>,
    concurrency: Option<Kept<ConcurrencyLayer<()>>>,
}

pub(super) type States = HashMap<Vec<Selector>, Own>;

impl<P: Configurable> Scopes<P> {
    /// A scope that is among the `old` ones keeps its state, which is given the new settings.
    pub(super) fn new(plan: Plan, protocol: P, old: &States, wishes: &Wishes) -> Self {
        let (listed, mixed, cooldowns, warnings) = Default::default();
        let mut scopes = Self { plan, protocol, listed, mixed, cooldowns, warnings };
        for at in 0..scopes.plan.overrides.len() {
            scopes.listed.push(scopes.build(&[at], old, wishes));
        }
        for mix in old.keys().filter(|selectors| selectors.len() > 1) {
            scopes.get_or_build(&scopes.plan.overrides.key_of(mix), old, wishes);
        }
        scopes
    }

    /// Gives each of the file's members its cooldown, which goes on from any that it had `before`.
    #[cfg_attr(not(feature = "http"), allow(unused))]
    pub(super) fn with_cooldowns(mut self, before: Option<&Self>) -> Self {
        #[cfg(feature = "http")]
        for super::members::Listed { member, cooldown } in self.plan.members.iter() {
            let (name, member) = (&self.plan.overrides.name, member.id().0);
            let mut cooldown =
                crate::settings::Build::build(cooldown, name).expect("the file was checked");
            if let Some(it) = self.plan.fleet.as_ref().filter(|_| cooldown.is_shared) {
                cooldown.state = cooldown
                    .state
                    .with_sharing(&Sharing::new(&it.fleet, name).part(&format!("member {member}")));
            }
            let old = before.and_then(|it| it.cooldowns.get(&member)).cloned();
            cooldown.continue_from(old, true, CooldownLayer::reconfigure);
            self.cooldowns.insert(member, cooldown);
        }
        self
    }

    pub(super) fn get(&self, key: &[usize]) -> Option<Arc<Scope<P>>> {
        match key {
            &[at] => Some(Arc::clone(&self.listed[at])),
            mix => lock(&self.mixed).get(mix).cloned(),
        }
    }

    pub(super) fn get_or_build(
        &self,
        key: &[usize],
        old: &States,
        wishes: &Wishes,
    ) -> Arc<Scope<P>> {
        self.get(key).unwrap_or_else(|| {
            let scope = self.build(key, old, wishes);
            lock(&self.mixed).insert(key.into(), Arc::clone(&scope));
            scope
        })
    }

    fn build(&self, key: &[usize], old: &States, wishes: &Wishes) -> Arc<Scope<P>> {
        let Plan { overrides, lists_retry, attempt_deadline, fleet, .. } = &self.plan;
        let (sections, selectors, is_top) =
            (overrides.sections(key), overrides.selectors(key), key == [0]);
        let parts = Parts::build(&overrides.name_of(key), &sections, |is_set| {
            let owner = (!is_top).then(|| overrides.owner(key, is_set))?;
            Some(Arc::clone(&self.get_or_build(&owner, old, wishes).stack.parts))
        });
        let mut parts = parts.expect("the file was checked as it was read");
        if is_top && P::SIDE == Side::Server && !lists_retry {
            parts.retry.policy = parts.retry.policy.turned_off();
        }
        parts.breaker.per_route.get_or_insert(P::SIDE == Side::Server);
        parts.deadline.attempt = parts.deadline.attempt.or(attempt_deadline.map(Limit));

        // An override shares its state with the same override of other processes.
        let sharing = fleet.as_ref().map(|it| {
            let part: Vec<_> = selectors.iter().map(Selector::to_string).collect();
            Sharing::new(&it.fleet, &overrides.name).part(&part.join(" "))
        });
        let (before, mut own) = (old.get(&selectors).cloned().unwrap_or_default(), Own::default());
        let Parts { breaker, budget, cooldown, concurrency, .. } = &mut parts;
        if breaker.is_on && (is_top || sections.breaker.is_some()) {
            if !breaker
                .continue_from(before.breaker, wishes.has_failover, |old, new| old.reconfigure(new))
            {
                wishes.apply_to_new(&breaker.state);
            }
            own.breaker = Some(breaker.clone());
        }
        if budget.is_on && (is_top || sections.budget.is_some()) {
            let sharing = sharing.as_ref().filter(|_| budget.is_shared);
            budget.state = sharing
                .and_then(|it| budget.state.with_sharing(it))
                .unwrap_or(budget.state.clone());
            budget.continue_from(before.budget, false, RetryBudget::reconfigure);
            own.budget = Some(budget.clone());
        }
        if cooldown.is_on && (is_top || sections.cooldown.is_some()) {
            let sharing = sharing.iter().filter(|_| cooldown.is_shared);
            cooldown.state = sharing.fold(cooldown.state.clone(), CooldownLayer::with_sharing);
            cooldown.continue_from(
                before.cooldown,
                wishes.has_failover,
                CooldownLayer::reconfigure,
            );
            cooldown.is_override = !is_top;
            own.cooldown = Some(cooldown.clone());
        } else if let Some(mut old) = before.cooldown.filter(|_| !cooldown.is_on) {
            // Turned off, so those who wait for its rate may go.
            old.state.reconfigure(&CooldownLayer::new(()).name(&overrides.name_of(key)));
        }

        if concurrency.is_on && sections.concurrency.is_some() {
            concurrency.continue_from(before.concurrency, false, ConcurrencyLayer::reconfigure);
            own.concurrency = Some(concurrency.clone());
        } else if let Some(mut old) = before.concurrency {
            old.state.reconfigure(&ConcurrencyLayer::new(()));
        }

        let mut stack =
            Stack::new(self.protocol.clone().configure(ProtocolSections(&parts)), parts);
        (stack.shutdown, stack.side) = (wishes.shutdown.clone(), P::SIDE);
        if let Some(Selector::Route(route)) = selectors.last() {
            stack.route = Some(Arc::clone(route));
        }
        Arc::new(Scope { stack, selectors, own })
    }

    fn all(&self) -> Vec<Arc<Scope<P>>> {
        self.listed.iter().chain(lock(&self.mixed).values()).cloned().collect()
    }

    pub(super) fn states(&self) -> States {
        let has_any = |it: &Own| {
            it.breaker.is_some()
                || it.budget.is_some()
                || it.cooldown.is_some()
                || it.concurrency.is_some()
        };
        let all = self.all().into_iter().filter(|scope| has_any(&scope.own));
        all.map(|scope| (scope.selectors.clone(), scope.own.clone())).collect()
    }

    pub(super) fn state(&self) -> State {
        let mut state =
            State { shutdown: self.listed[0].stack.shutdown.clone(), ..State::default() };
        for Own { breaker, budget, cooldown, concurrency } in
            self.all().iter().map(|scope| scope.own.clone())
        {
            state.breakers.extend(breaker.map(|it| it.state));
            state.budgets.extend(budget.map(|it| it.state));
            state.cooldowns.extend(cooldown.map(|it| it.state));
            state.limits.extend(concurrency.map(|it| it.state.handle()));
        }
        state.cooldowns.extend(self.cooldowns.values().map(|it| it.state.clone()));
        state
    }

    /// Tells once of each section that can't apply.
    pub(super) fn warn(&self, fault: &'static str) {
        let mut told = lock(&self.warnings);
        if !told.contains(&fault) {
            told.push(fault);
            drop(told);
            warn_of_setting(&fault);
        }
    }
}

impl<T> Kept<T> {
    /// Gives its settings to the `old` state, and uses that. Not so if the keys have changed: no call would reach
    /// the old ones, and an open circuit among them would never close.
    fn continue_from(
        &mut self,
        old: Option<Self>,
        is_by_member: bool,
        reconfigure: fn(&mut T, &T),
    ) -> bool {
        let has_same_keys = |old: &Self| {
            old.per_route == self.per_route && (old.per_host == self.per_host || is_by_member)
        };
        let Some(mut old) = old.filter(has_same_keys) else { return false };
        reconfigure(&mut old.state, &self.state);
        self.state = old.state;
        true
    }
}

impl Wishes {
    fn apply_to_new(&self, breaker: &CircuitBreaker) {
        self.order.inspect(|order| order(breaker));
        for listener in self.listeners.iter().cloned() {
            breaker.on_transition(move |transition| listener(transition));
        }
    }
}
