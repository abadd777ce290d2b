//! Watching and controlling a whole stack.

mod entries;
#[cfg(feature = "serde")]
mod serialize;

use std::{fmt, sync::Arc};

pub use entries::{BudgetEntry, CircuitEntry, LimitEntry, PauseEntry, Snapshot};

use tower_keel_core::internal::shutdown::Shutdown;

use crate::{
    CircuitBreaker, CooldownLayer, RetryBudget, Transition, concurrency::ConcurrencyHandle,
};

pub(crate) type Listener = Arc<dyn Fn(&Transition) + Send + Sync>;

/// Forces or resets a breaker.
pub(crate) type Order = fn(&CircuitBreaker);

/// The shared state of a stack's layers.
#[derive(Clone, Default)]
pub(crate) struct State {
    pub(crate) breakers: Vec<CircuitBreaker>,
    pub(crate) budgets: Vec<RetryBudget>,
    pub(crate) cooldowns: Vec<CooldownLayer<()>>,
    pub(crate) limits: Vec<ConcurrencyHandle>,
    pub(crate) shutdown: Shutdown,
}

/// What a handle needs of a preset, or of a config's layer, to which a reload may add state.
pub(crate) trait Controls: Send + Sync {
    fn state(&self) -> State;

    fn listen(&self, listener: Listener);

    fn command(&self, order: Order);
}

impl Controls for State {
    fn state(&self) -> State {
        self.clone()
    }

    fn listen(&self, listener: Listener) {
        for breaker in &self.breakers {
            let listener = Arc::clone(&listener);
            breaker.on_transition(move |transition| listener(transition));
        }
    }

    fn command(&self, order: Order) {
        self.breakers.iter().for_each(order);
    }
}

/// Shows and controls the circuits, budgets, pauses and limits of a preset or a config's layer, which give it with
/// `handle()`. It stays valid over a reload.
///
/// ```
/// # #[cfg(feature = "http")] {
/// let preset = tower_keel::presets::client();
/// let handle = preset.handle();
/// handle.on_transition(|change| eprintln!("{:?} is {}", change.key(), change.to()));
///
/// for circuit in handle.circuits() {
///     println!("{:?}: {}", circuit.key(), circuit.state());
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct StackHandle(pub(crate) Arc<dyn Controls>);

impl StackHandle {
    /// The circuits. A host has one from its first call on.
    pub fn circuits(&self) -> Vec<CircuitEntry> {
        self.0.state().breakers.iter().flat_map(CircuitEntry::all).collect()
    }

    /// The budgets, with one entry for each key if they have keys.
    pub fn budgets(&self) -> Vec<BudgetEntry> {
        self.0.state().budgets.iter().flat_map(BudgetEntry::all).collect()
    }

    /// The keys of the cooldowns that have had a call.
    pub fn pauses(&self) -> Vec<PauseEntry> {
        self.0.state().cooldowns.iter().flat_map(|it| PauseEntry::all(it.handle())).collect()
    }

    /// A server's limits on concurrency that have had a call.
    pub fn limits(&self) -> Vec<LimitEntry> {
        self.0.state().limits.iter().flat_map(LimitEntry::all).collect()
    }

    /// All four lists. With the feature `serde`, it and each entry serialise.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            circuits: self.circuits(),
            budgets: self.budgets(),
            pauses: self.pauses(),
            limits: self.limits(),
        }
    }

    /// Rejects every call until [`reset`](Self::reset), also at breakers that a reload adds. A breaker that
    /// only observes rejects nothing.
    pub fn force_open(&self) {
        self.0.command(CircuitBreaker::force_open);
    }

    /// Lets every call past the breakers until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.0.command(CircuitBreaker::force_closed);
    }

    /// Closes every circuit, ends any forcing, restores the budgets and ends the pauses.
    pub fn reset(&self) {
        self.0.command(CircuitBreaker::reset);
        self.0.state().budgets.iter().for_each(RetryBudget::reset);
        self.pauses().iter().for_each(PauseEntry::clear);
    }

    /// Has the stack wait for nothing from now on, so that a process can drain. It can't be undone.
    ///
    /// Attempts that are out finish, and a new call gets its first if it need not wait for that. No retry, hedge or move to
    /// another member starts. A call that is waiting ends at once with its last outcome, or else with a
    /// [rejection](crate::RejectReason::ShuttingDown). It is never rejected if it is a write that may have been processed.
    ///
    /// A server's handlers go on, and so do the clients that they call until their own handles say otherwise.
    pub fn shutdown(&self) {
        self.0.state().shutdown.begin();
    }

    /// Calls `listener` at each change of any circuit's state, as
    /// [`CircuitBreaker::on_transition`] does.
    pub fn on_transition(&self, listener: impl Fn(&Transition) + Send + Sync + 'static) {
        self.0.listen(Arc::new(listener));
    }
}

impl fmt::Debug for StackHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackHandle").finish_non_exhaustive()
    }
}
