//! A layer's table of limiters.

use std::{fmt, sync::Arc};

use tower_keel_core::internal::{
    key::Key,
    keyed::DEFAULT_MAX_KEYS,
    sync::{Mutex, lock},
    telemetry::Naming,
};

use super::limiter::Limiter;
use crate::table::Table;

pub(super) struct Limiters {
    pub(super) naming: Naming,
    max: Mutex<Option<usize>>,
    pub(super) table: Table<Limiter>,
}

impl Limiters {
    pub(super) fn new(naming: Naming, max: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            table: Table::new(Limiter::new(naming.source(None), max), DEFAULT_MAX_KEYS),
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
        self.table.for_each(|limiter| limiter.step(|state, _| state.queue.gate.max = max));
    }

    pub(super) fn get(&self, key: Option<Key>) -> Arc<Limiter> {
        self.table.get(key, |key| Limiter::new(self.naming.source(Some(key)), self.max()))
    }
}

impl fmt::Debug for Limiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiters").field("name", &self.naming).field("max", &self.max()).finish()
    }
}
