//! One circuit's machine, behind a lock that healthy traffic does not take.

use std::{
    fmt, mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use tower_keel_core::{
    Rejected,
    internal::{
        group::Group,
        key::Key,
        keyed::{Evict, Worth},
        random::Random,
        scope,
        sync::{
            ArcSwap, AtomicBool, AtomicU64, Mutex,
            Ordering::{Acquire, Relaxed, Release},
            lock,
        },
        telemetry::{Event, Source},
        time::Instant,
    },
};

use crate::{
    CircuitState, Transition,
    latency::SuccessTime,
    machine::{Machine, Moment, Order, Ticket},
    settings::Settings,
    state::Change,
    wakeups::Wakeups,
};

pub(crate) type Listener = Arc<dyn Fn(&Transition) + Send + Sync>;

/// What the circuits of one breaker have in common.
pub(crate) struct Common {
    pub(crate) settings: ArcSwap<Settings>,
    pub(crate) random: Random,
    pub(crate) listeners: Mutex<Vec<Listener>>,
    pub(crate) wakeups: Wakeups,
}

/// The value of `SharedCircuit::quiet` while calls must take the lock.
const NOT_QUIET: u64 = u64::MAX;

// Aligned, so that reading it does not contend with its reference count.
#[repr(align(64))]
pub(crate) struct SharedCircuit {
    pub(crate) common: Arc<Common>,
    pub(crate) key: Option<Arc<str>>,
    pub(crate) source: ArcSwap<Source>,
    /// The machine's `quiet_generation`, written only under its lock.
    quiet: AtomicU64,
    /// It has its own copy of the settings, so that a rejection need not load the common ones.
    observe_only: AtomicBool,
    machine: Mutex<(Machine, Arc<Settings>)>,
    pub(crate) success_time: SuccessTime,
}

impl SharedCircuit {
    pub(crate) fn new(common: Arc<Common>, key: Option<&Key>, order: Order) -> Self {
        let settings = common.settings.load_full();
        let machine = Machine::new(order, &settings);
        let quiet = AtomicU64::new(machine.quiet_generation().map_or(NOT_QUIET, u64::from));
        let source = settings.naming.source(key);
        if order != Order::Reset {
            source.emit(Event::CircuitCounted { state: machine.state().as_str(), exists: true });
        }
        Self {
            common,
            key: source.key().cloned(),
            source: ArcSwap::from_pointee(source),
            quiet,
            observe_only: AtomicBool::new(settings.observe_only),
            machine: Mutex::new((machine, settings)),
            success_time: SuccessTime::new(),
        }
    }

    #[inline]
    pub(crate) fn quiet_generation(&self) -> Option<u32> {
        self.quiet.load(Acquire).try_into().ok()
    }

    pub(crate) fn state(&self) -> CircuitState {
        self.step(|machine, _| machine.state())
    }

    /// Obeys an operator's order to this circuit alone, or else the one to the whole breaker. The
    /// `standing` order is read under the lock, since a later one may just have replaced it.
    pub(crate) fn obey(&self, own: Option<Order>, standing: &Mutex<Order>) {
        self.step(|machine, at| {
            let standing = *lock(standing);
            let order = own.unwrap_or(standing);
            machine.obey(order, at.settings);
            machine.pinned = order != standing;
        });
    }

    /// Goes on under the breaker's new settings. Its state stays, so no listener is called.
    pub(crate) fn reconfigure(&self) {
        let mut guard = lock(&self.machine);
        let (machine, settings) = &mut *guard;
        *settings = self.common.settings.load_full();
        self.observe_only.store(settings.observe_only, Relaxed);
        machine.reconfigure(settings, Instant::now());
        self.quiet.store(machine.quiet_generation().map_or(NOT_QUIET, u64::from), Release);
        let (state, renamed) =
            (machine.state().as_str(), Arc::new(settings.naming.rename(&self.source.load())));
        let old = self.source.swap(Arc::clone(&renamed));
        drop(guard);
        old.emit(Event::CircuitCounted { state, exists: false });
        renamed.emit(Event::CircuitCounted { state, exists: true });
    }

    /// Runs `step` on the machine, then announces what changed.
    pub(crate) fn step<R>(&self, step: impl FnOnce(&mut Machine, Moment<'_>) -> R) -> R {
        let mut guard = lock(&self.machine);
        let (machine, settings) = &mut *guard;
        let at = Moment { settings, random: &self.common.random, now: Instant::now() };
        machine.catch_up(at);
        let result = step(machine, at);
        self.quiet.store(machine.quiet_generation().map_or(NOT_QUIET, u64::from), Release);
        let announces = !machine.changes.is_empty() && !mem::replace(&mut machine.announcing, true);
        drop(guard);
        if announces {
            self.announce_changes();
        }
        result
    }

    /// One thread at a time does this, so listeners hear changes in order, also those
    /// that they cause themselves. They run outside the lock.
    fn announce_changes(&self) {
        let next = || {
            let (machine, _) = &mut *lock(&self.machine);
            let change = machine.changes.pop_front();
            machine.announcing = change.is_some();
            change
        };

        // A listener's panic must not fail the call that happened to cause the change, which may
        // itself be unwinding. The panic hook has already reported it.
        let shielded =
            |tell: &dyn Fn()| _ = catch_unwind(AssertUnwindSafe(|| scope::set_aside(tell)));

        while let Some(change @ Change { from, to, open_for }) = next() {
            if self.key.is_none() {
                self.common.wakeups.wake_all();
            }
            let (from, to) = (from.as_str(), to.as_str());
            shielded(&|| self.source.load().emit(Event::CircuitChanged { from, to, open_for }));
            let transition = Transition {
                name: Arc::clone(self.source.load().name()),
                key: self.key.clone(),
                change,
            };
            let listeners = lock(&self.common.listeners).clone();
            listeners.iter().for_each(|listener| shielded(&|| listener(&transition)));
        }
    }

    /// Lets a call in, or rejects it. One that is let in only because the breaker is
    /// observing gets no ticket, so that the states are those of a real breaker.
    pub(crate) fn admit(&self, group: impl FnOnce() -> Group) -> Result<Option<Ticket>, Rejected> {
        let group = self.common.settings.load().rules.blames_groups().then(group);
        self.step(|machine, at| machine.admit(at, group)).map(Some).or_else(|rejected| {
            self.announce_rejection();
            if self.observe_only.load(Relaxed) { Ok(None) } else { Err(rejected) }
        })
    }

    /// What a call would get now, unless it would be admitted, and whether some groups may be spared that.
    #[inline]
    pub(crate) fn would_reject(&self) -> Option<(Rejected, bool)> {
        if self.quiet_generation().is_some() || self.observe_only.load(Relaxed) {
            return None;
        }
        self.step(|machine, at| Some((machine.rejection(at)?, machine.may_spare())))
    }

    pub(crate) fn announce_rejection(&self) {
        self.source
            .load()
            .emit(Event::CircuitRejected { observe_only: self.observe_only.load(Relaxed) });
    }
}

impl Drop for SharedCircuit {
    fn drop(&mut self) {
        let state = lock(&self.machine).0.state();
        if state != CircuitState::Closed {
            self.source.load().emit(Event::CircuitCounted { state: state.as_str(), exists: false });
        }
    }
}

impl Evict for SharedCircuit {
    fn worth(&self, now: Instant) -> Worth {
        lock(&self.machine).0.worth(now)
    }
}

impl fmt::Debug for SharedCircuit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCircuit")
            .field("settings", &self.common.settings)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::advance;
    use tower_keel_core::{Health, Health::*, internal::key::KeyKind, protocol::Side};

    use super::*;
    use crate::{CircuitBreaker, CircuitBreakerBuilder, Window, permit::Permit};

    const SECOND: Duration = Duration::from_secs(1);

    fn after(builder: CircuitBreakerBuilder, calls: &[Health]) -> Arc<SharedCircuit> {
        let circuit = builder.build().unwrap().circuits().keyed(&Key::of("key", KeyKind::Custom));
        for &health in calls {
            Permit::request(Arc::clone(&circuit), Side::Client, Group::default)
                .unwrap()
                .record(health, false);
        }
        circuit
    }

    #[tokio::test(start_paused = true)]
    async fn a_healthy_circuit_takes_no_lock() {
        let quiet = |circuit: &SharedCircuit| circuit.quiet_generation().is_some();
        assert!(quiet(&after(CircuitBreaker::builder(), &[Healthy])));

        let watched = after(CircuitBreaker::builder(), &[Failure, Healthy, Healthy]);
        assert!(!quiet(&watched));
        advance(11 * SECOND).await;
        assert!(watched.state() == CircuitState::Closed && quiet(&watched));

        watched.obey(Some(Order::ForceClosed), &Mutex::new(Order::Reset));
        assert!(quiet(&watched));
    }

    #[tokio::test(start_paused = true)]
    async fn a_circuit_is_worth_keeping_for_its_failures_until_they_are_old() {
        let (default, worth) =
            (CircuitBreaker::builder, |circuit: &SharedCircuit| circuit.worth(Instant::now()));
        let rate = default().failure_rate(0.5, Window::Calls(9), 9);
        for rule in [default(), default().consecutive_failures(2), rate] {
            assert_eq!(worth(&after(rule.clone(), &[Healthy])), Worth::Healthy);
            assert_eq!(worth(&after(rule, &[Failure])), Worth::Suspect);
        }

        let open_for = |seconds| {
            after(default().consecutive_failures(1).open_for(seconds * SECOND), &[Failure])
        };
        let (brief, long) = (open_for(1), open_for(1000));
        for (wait, expected) in [
            (300, [Worth::Protecting; 2]),
            (1, [Worth::Healthy, Worth::Protecting]),
            (699, [Worth::Healthy; 2]),
        ] {
            advance(wait * SECOND).await;
            assert_eq!([worth(&brief), worth(&long)], expected);
        }
    }
}
