//! A layer's table of limiters.

use std::{fmt, sync::Arc};

use tower_keel_core::internal::{
    key::Key,
    keyed::{DEFAULT_MAX_KEYS, Keyed},
    sync::{AtomicBool, Mutex, Ordering::Relaxed, lock},
    telemetry::Naming,
};

use super::limiter::Limiter;

pub(super) struct Limiters {
    pub(super) naming: Naming,
    max: Mutex<Option<usize>>,
    unkeyed: Arc<Limiter>,
    is_unkeyed_used: AtomicBool,
    keyed: Keyed<Limiter>,
}

impl Limiters {
    pub(super) fn new(naming: Naming, max: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            unkeyed: Arc::new(Limiter::new(naming.source(None), max)),
            is_unkeyed_used: AtomicBool::new(false),
            keyed: Keyed::new(DEFAULT_MAX_KEYS),
            max: Mutex::new(max),
            naming,
        })
    }

    pub(super) fn max(&self) -> Option<usize> {
        *lock(&self.max)
    }

    pub(super) fn set_max(&self, max: Option<usize>) {
        // Set first, so that a key made meanwhile either starts with it or is listed below.
        *lock(&self.max) = max;
        for limiter in self.keyed.all().iter().chain([&self.unkeyed]) {
            limiter.step(|state, _| state.queue.gate.max = max);
        }
    }

    pub(super) fn get(&self, key: Option<Key>) -> Arc<Limiter> {
        let Some(key) = key else {
            if !self.is_unkeyed_used.load(Relaxed) {
                self.is_unkeyed_used.store(true, Relaxed);
            }
            return Arc::clone(&self.unkeyed);
        };
        let new = || Limiter::new(self.naming.source(Some(&key)), self.max());
        self.keyed.get_or_create(key.as_str(), new)
    }

    /// Those that have had a call.
    pub(super) fn all(&self) -> impl Iterator<Item = Arc<Limiter>> {
        let unkeyed = self.is_unkeyed_used.load(Relaxed).then(|| Arc::clone(&self.unkeyed));
        self.keyed.all().into_iter().chain(unkeyed)
    }
}

impl fmt::Debug for Limiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiters").field("name", &self.naming).field("max", &self.max()).finish()
    }
}
