//! A bounded table of state by key.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, PoisonError, RwLock, RwLockReadGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::time::Instant;

/// The default limit on the number of keys.
pub const DEFAULT_MAX_KEYS: usize = 10_000;

/// A full table frees up to this share of itself, so that the scan is paid for rarely.
const SWEEP_DIVISOR: usize = 8;

/// State that can say what forgetting it would cost.
pub trait Evict {
    fn worth(&self, now: Instant) -> Worth;
}

/// What forgetting a state would cost, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// Nothing: a fresh state would act the same.
    Healthy,
    /// Evidence of failures that has not led to anything yet.
    Suspect,
    /// A backend would lose its protection.
    Protecting,
    /// An operator's order would be lost.
    Pinned,
}

/// The table. It never holds more than its limit.
pub struct Keyed<T> {
    entries: RwLock<Entries<T>>,
    limit: usize,
}

type Entries<T> = HashMap<Box<[u8]>, Entry<T>>;

struct Entry<T> {
    state: Arc<T>,
    /// Looked up again since it was made, or since the last sweep.
    recent: AtomicBool,
}

impl<T: Evict> Keyed<T> {
    pub fn new(limit: usize) -> Self {
        Self { entries: RwLock::default(), limit }
    }

    pub fn get(&self, key: &[u8]) -> Option<Arc<T>> {
        let entries = self.read();
        let entry = entries.get(key)?;
        // A hot key is only read, which keeps its cache line shared.
        if !entry.recent.load(Relaxed) {
            entry.recent.store(true, Relaxed);
        }
        Some(Arc::clone(&entry.state))
    }

    /// `create` runs under the table's lock.
    pub fn get_or_create(&self, key: &[u8], create: impl FnOnce() -> T) -> Arc<T> {
        if let Some(state) = self.get(key) {
            return state;
        }
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        if entries.len() >= self.limit && !entries.contains_key(key) {
            sweep(&mut entries, Instant::now());
        }
        let entry = entries
            .entry(key.into())
            .or_insert_with(|| Entry { state: Arc::new(create()), recent: AtomicBool::new(false) });
        Arc::clone(&entry.state)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.read().values().map(|entry| Arc::clone(&entry.state)).collect()
    }

    fn read(&self) -> RwLockReadGuard<'_, Entries<T>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Evicts a batch of the entries that are worth least, idle ones first.
fn sweep<T: Evict>(entries: &mut Entries<T>, now: Instant) {
    let mut ranked: Vec<_> = entries
        .iter()
        .map(|(key, entry)| {
            let in_flight = Arc::strong_count(&entry.state) > 1;
            let rank = (entry.state.worth(now), in_flight);
            (rank, entry.recent.swap(false, Relaxed), key)
        })
        .collect();
    let lowest = ranked.iter().map(|(rank, ..)| *rank).min();
    ranked.retain(|(rank, ..)| Some(*rank) == lowest);
    // The key breaks ties, so that a seeded run does not depend on the hash order.
    ranked.sort_unstable();

    let batch = entries.len().div_ceil(SWEEP_DIVISOR);
    let evicted: Vec<_> = ranked.into_iter().take(batch).map(|(.., key)| key.clone()).collect();
    for key in evicted {
        entries.remove(&key);
    }
}

// Keys may be credentials, so they stay out of this.
impl<T> fmt::Debug for Keyed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").field("limit", &self.limit).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Evict for Worth {
        fn worth(&self, _: Instant) -> Worth {
            *self
        }
    }

    fn flood(table: &Keyed<Worth>, worth: Worth, between: impl Fn()) {
        for key in 0..1000_u32 {
            table.get_or_create(&key.to_be_bytes(), || worth);
            assert!(table.all().len() <= table.limit);
            between();
        }
    }

    #[test]
    fn a_flood_of_healthy_keys_evicts_nothing_that_matters() {
        let table = Keyed::new(8);
        table.get_or_create(b"suspect", || Worth::Suspect);
        table.get_or_create(b"open", || Worth::Protecting);
        let _call = table.get_or_create(b"in flight", || Worth::Healthy);
        table.get_or_create(b"\0\0\0", || Worth::Healthy);

        flood(&table, Worth::Healthy, || assert!(table.get(b"\0\0\0").is_some(), "hot key lost"));

        for key in ["suspect", "open", "in flight"] {
            assert!(table.get(key.as_bytes()).is_some(), "{key} lost");
        }
    }

    #[test]
    fn the_limit_holds_when_every_key_matters() {
        let table = Keyed::new(8);
        table.get_or_create(b"", || Worth::Pinned);
        flood(&table, Worth::Protecting, || ());
        assert!(table.get(b"").is_some());
    }
}
