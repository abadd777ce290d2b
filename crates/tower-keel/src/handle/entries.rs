//! What a handle lists. The figures of an entry are as of its listing.

use std::{sync::Arc, time::Duration};

use crate::{
    Circuit, CircuitBreaker, CircuitState, Priority, RetryBudget,
    concurrency::ConcurrencyHandle,
    cooldown::{CooldownHandle, CooldownKey},
};

/// All that a [`StackHandle`](super::StackHandle) lists.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The circuits.
    pub circuits: Vec<CircuitEntry>,
    /// The budgets.
    pub budgets: Vec<BudgetEntry>,
    /// The cooldowns' keys.
    pub pauses: Vec<PauseEntry>,
    /// The limits on concurrency.
    pub limits: Vec<LimitEntry>,
}

macro_rules! name_and_key {
    () => {
        /// The name of its layer, such as `default` or `billing /v1/reports`.
        pub fn name(&self) -> &str {
            &self.name
        }

        /// Its host, route or member. `None` if it is for all calls.
        pub fn key(&self) -> Option<&str> {
            self.key.as_deref()
        }
    };
}

/// One circuit.
#[derive(Clone, Debug)]
pub struct CircuitEntry {
    name: Arc<str>,
    key: Option<Arc<str>>,
    state: CircuitState,
    circuit: Circuit,
}

impl CircuitEntry {
    name_and_key!();

    /// Its state when it was listed.
    pub fn state(&self) -> CircuitState {
        self.state
    }

    /// The circuit itself, to force or reset.
    pub fn circuit(&self) -> &Circuit {
        &self.circuit
    }

    pub(super) fn all(breaker: &CircuitBreaker) -> impl Iterator<Item = Self> {
        let entry = |(key, circuit): (_, Circuit)| Self {
            name: breaker.name(),
            key,
            state: circuit.state(),
            circuit,
        };
        breaker.in_use().into_iter().map(entry)
    }
}

/// One balance of a budget.
#[derive(Clone, Debug)]
pub struct BudgetEntry {
    name: Arc<str>,
    key: Option<Arc<str>>,
    balance: u64,
    budget: RetryBudget,
}

impl BudgetEntry {
    name_and_key!();

    /// The retries that it allowed when it was listed; `u64::MAX` while it is not enforced.
    pub fn balance(&self) -> u64 {
        self.balance
    }

    /// Forgets the retries that it has paid for.
    pub fn reset(&self) {
        self.budget.reset();
    }

    pub(super) fn all(budget: &RetryBudget) -> impl Iterator<Item = Self> {
        let entry = |(key, budget): (_, RetryBudget)| Self {
            name: budget.name(),
            key,
            balance: budget.balance(),
            budget,
        };
        budget.accounts().into_iter().map(entry)
    }
}

/// One key of a cooldown. Under `per_model` its key has the path, the model and a digest of the credential.
#[derive(Clone, Debug)]
pub struct PauseEntry {
    name: Arc<str>,
    key: Option<Arc<str>>,
    pause: Option<Duration>,
    rate: Option<f64>,
    waiting: usize,
    live: CooldownKey,
}

impl PauseEntry {
    name_and_key!();

    /// The time until the next call could go, when it was listed. `None` if one could at once.
    pub fn pause(&self) -> Option<Duration> {
        self.pause
    }

    /// The calls a second that it let through, if it had a given or learned rate.
    pub fn rate(&self) -> Option<f64> {
        self.rate
    }

    /// How many calls it was holding back.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// Ends the pause, and forgets the learned rate.
    pub fn clear(&self) {
        self.live.clear_pause();
    }

    pub(super) fn all(cooldown: CooldownHandle) -> impl Iterator<Item = Self> {
        cooldown.keys().into_iter().map(move |live| Self {
            name: cooldown.name(),
            key: live.name().map(Into::into),
            pause: live.pause(),
            rate: live.rate(),
            waiting: live.waiting(),
            live,
        })
    }
}

/// One limit on concurrency.
#[derive(Clone, Debug)]
pub struct LimitEntry {
    name: Arc<str>,
    key: Option<Arc<str>>,
    limit: Option<usize>,
    /// The calls in flight, waiting and shed, by priority.
    calls: [(usize, usize, u64); 3],
}

impl LimitEntry {
    name_and_key!();

    /// How many calls it let be in flight. `None` if there was no limit.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// How many calls held a permit.
    pub fn in_flight(&self, priority: Priority) -> usize {
        self.calls[priority as usize].0
    }

    /// How many calls waited for one.
    pub fn waiting(&self, priority: Priority) -> usize {
        self.calls[priority as usize].1
    }

    /// How many calls had been shed so far.
    pub fn shed(&self, priority: Priority) -> u64 {
        self.calls[priority as usize].2
    }

    pub(super) fn all(layer: &ConcurrencyHandle) -> impl Iterator<Item = Self> {
        layer.keys().into_iter().map(|live| Self {
            name: layer.name(),
            key: live.name().map(Into::into),
            limit: live.limit(),
            calls: Priority::ALL.map(|it| (live.in_flight(it), live.waiting(it), live.shed(it))),
        })
    }
}
