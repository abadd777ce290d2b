//! One circuit's machine, behind a lock that healthy traffic does not take.

use std::{
    fmt, mem,
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Release},
        },
    },
};

use tower_keel_core::{
    RejectReason, Rejected,
    key::KeyKind,
    keyed::{Evict, Worth},
    random::Random,
    sync::lock,
    time::Instant,
};

use crate::{
    Transition,
    builder::Settings,
    machine::{Context, Machine, Order},
};

pub(crate) type Listener = Arc<dyn Fn(&Transition) + Send + Sync>;

/// What the circuits of one breaker have in common.
pub(crate) struct Common {
    pub(crate) settings: Settings,
    pub(crate) random: Random,
    pub(crate) listeners: Mutex<Vec<Listener>>,
}

/// In `Cell::quiet`, the value that is no generation.
const NOT_QUIET: u64 = u64::MAX;

pub(crate) struct Cell {
    pub(crate) common: Arc<Common>,
    pub(crate) key: Option<Arc<str>>,
    key_kind: KeyKind,
    /// The machine's `quiet_generation`, written only under its lock.
    quiet: AtomicU64,
    machine: Mutex<Machine>,
}

impl Cell {
    pub(crate) fn new(
        common: Arc<Common>,
        key: Option<Arc<str>>,
        key_kind: KeyKind,
        order: Order,
    ) -> Self {
        let machine = Machine::new(order, &common.settings);
        let quiet = AtomicU64::new(machine.quiet_generation().unwrap_or(NOT_QUIET));
        Self { common, key, key_kind, quiet, machine: Mutex::new(machine) }
    }

    pub(crate) fn quiet_generation(&self) -> Option<u64> {
        Some(self.quiet.load(Acquire)).filter(|&generation| generation != NOT_QUIET)
    }

    /// Runs `step` on the machine, then announces what changed.
    pub(crate) fn step<R>(&self, step: impl FnOnce(&mut Machine, Context<'_>) -> R) -> R {
        let Common { settings, random, .. } = &*self.common;
        let mut machine = lock(&self.machine);
        let cx = Context { settings, random, now: Instant::now() };
        machine.catch_up(cx);
        let result = step(&mut machine, cx);
        self.quiet.store(machine.quiet_generation().unwrap_or(NOT_QUIET), Release);
        let changes = mem::take(&mut machine.changes);
        // A listener may call back into the breaker.
        drop(machine);

        for change in changes {
            #[cfg(feature = "tracing")]
            crate::trace::changed(self.host(), change);
            let transition = Transition { key: self.key.clone(), change };
            let listeners = lock(&self.common.listeners).clone();
            listeners.iter().for_each(|listener| listener(&transition));
        }
        result
    }

    /// The rejection that a call would get now.
    pub(crate) fn would_reject(&self) -> Option<Rejected> {
        if self.quiet_generation().is_some() || self.common.settings.observe_only {
            return None;
        }
        self.step(Machine::rejects_for).map(|wait| Rejected::new(RejectReason::CircuitOpen, wait))
    }

    pub(crate) fn announce_rejection(&self, rejected: Rejected) -> Rejected {
        #[cfg(feature = "tracing")]
        crate::trace::rejected(self.host(), self.common.settings.observe_only);
        rejected
    }

    /// The key, if it is safe to log.
    fn host(&self) -> Option<&str> {
        self.key.as_deref().filter(|_| self.key_kind == KeyKind::Host)
    }
}

impl Evict for Cell {
    fn worth(&self, now: Instant) -> Worth {
        lock(&self.machine).worth(now)
    }
}

impl fmt::Debug for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cell")
            .field("host", &self.host())
            .field("settings", &self.common.settings)
            .finish_non_exhaustive()
    }
}
