//! A bounded table of state by key.

use std::{
    fmt,
    sync::{Arc, PoisonError},
};

use foldhash::HashMap;

use crate::internal::{
    sync::{AtomicBool, Ordering::Relaxed, RwLock, RwLockReadGuard},
    time::Instant,
};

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
    table: RwLock<Table<T>>,
    limit: usize,
}

struct Table<T> {
    /// Seeded at random, and its order is never shown, so colliding keys are hard to pick.
    entries: HashMap<Arc<str>, Entry<T>>,
    newest: Option<Arc<str>>,
    /// After a sweep that freed little, this many new keys each replace the one before them.
    shortcuts: usize,
}

struct Entry<T> {
    state: Arc<T>,
    /// Looked up again since it was made, or since the last sweep.
    recent: AtomicBool,
}

impl<T: Evict> Keyed<T> {
    pub fn new(limit: usize) -> Self {
        Self {
            table: RwLock::new(Table { entries: HashMap::default(), newest: None, shortcuts: 0 }),
            limit,
        }
    }

    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        let table = self.read();
        let entry = table.entries.get(key)?;
        // A hot key is only read, which keeps its cache line shared.
        if !entry.recent.load(Relaxed) {
            entry.recent.store(true, Relaxed);
        }
        Some(Arc::clone(&entry.state))
    }

    /// `create` runs under the table's lock.
    pub fn get_or_create(&self, key: &str, create: impl FnOnce() -> T) -> Arc<T> {
        if let Some(state) = self.get(key) {
            return state;
        }
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = table.entries.get(key) {
            return Arc::clone(&entry.state);
        }
        if table.entries.len() >= self.limit {
            table.make_room(Instant::now());
        }
        let (key, state) = (Arc::<str>::from(key), Arc::new(create()));
        table.newest = Some(Arc::clone(&key));
        table
            .entries
            .insert(key, Entry { state: Arc::clone(&state), recent: AtomicBool::new(false) });
        state
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.read().entries.values().map(|entry| Arc::clone(&entry.state)).collect()
    }

    fn read(&self) -> RwLockReadGuard<'_, Table<T>> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Evict> Table<T> {
    fn make_room(&mut self, now: Instant) {
        if self.shortcuts > 0
            && let Some(newest) = &self.newest
            && self
                .entries
                .get(newest)
                .is_some_and(|entry| entry.state.worth(now) == Worth::Healthy)
        {
            self.entries.remove(newest);
            self.shortcuts -= 1;
            return;
        }
        let batch = self.entries.len().div_ceil(SWEEP_DIVISOR);
        // When nearly every key matters, each new one would pay for a whole scan.
        self.shortcuts = batch - self.sweep(batch, now);
    }

    /// Evicts up to `batch` entries of the lowest class: the least worth first, then the stale.
    fn sweep(&mut self, batch: usize, now: Instant) -> usize {
        let rank = |(key, entry): (&Arc<str>, &Entry<T>)| {
            let worth = entry.state.worth(now);
            let class = match worth {
                // A call in flight holds it, and that call's outcome would be lost.
                Worth::Healthy | Worth::Suspect if Arc::strong_count(&entry.state) > 1 => {
                    Class::InUse
                }
                Worth::Healthy | Worth::Suspect => Class::Idle,
                Worth::Protecting | Worth::Pinned => Class::Needed(worth),
            };
            (class, worth, entry.recent.swap(false, Relaxed), Arc::clone(key))
        };
        let mut ranked: Vec<_> = self.entries.iter().map(rank).collect();
        let lowest = ranked.iter().map(|(class, ..)| *class).min();
        ranked.retain(|(class, ..)| Some(*class) == lowest);
        // The key breaks ties, so that a seeded run does not depend on the hash order.
        ranked.sort_unstable();
        ranked.truncate(batch);
        for (.., key) in &ranked {
            self.entries.remove(key);
        }
        ranked.len()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Idle,
    InUse,
    Needed(Worth),
}

// Keys may be credentials, so they stay out of this.
impl<T> fmt::Debug for Keyed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").field("limit", &self.limit).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    impl Evict for Worth {
        fn worth(&self, _: Instant) -> Worth {
            *self
        }
    }

    fn flood(table: &Keyed<Worth>, worth: Worth, between: impl Fn()) {
        for key in 0..1000_u32 {
            table.get_or_create(&key.to_string(), || worth);
            assert!(table.all().len() <= table.limit);
            between();
        }
    }

    #[test]
    fn a_flood_of_healthy_keys_evicts_nothing_that_matters() {
        let table = Keyed::new(8);
        table.get_or_create("suspect", || Worth::Suspect);
        table.get_or_create("open", || Worth::Protecting);
        let _call = table.get_or_create("in flight", || Worth::Healthy);
        table.get_or_create("!hot", || Worth::Healthy);

        flood(&table, Worth::Healthy, || assert!(table.get("!hot").is_some(), "hot key lost"));

        for key in ["suspect", "open", "in flight"] {
            assert!(table.get(key).is_some(), "{key} lost");
        }
    }

    #[test]
    fn a_table_full_of_open_circuits_is_not_scanned_for_each_new_key() {
        struct Counted<'a>(Worth, &'a Cell<u32>);
        impl Evict for Counted<'_> {
            fn worth(&self, _: Instant) -> Worth {
                self.1.set(self.1.get() + 1);
                self.0
            }
        }
        let (table, looks) = (Keyed::new(1000), Cell::new(0));
        for key in 0..11_000_u32 {
            let worth = if key < 999 { Worth::Protecting } else { Worth::Healthy };
            table.get_or_create(&key.to_string(), || Counted(worth, &looks));
        }
        assert!(looks.get() < 10 * 10_000, "{} looks", looks.get());
        assert_eq!(table.all().iter().filter(|state| state.0 == Worth::Protecting).count(), 999);
    }

    #[test]
    fn a_table_that_was_full_of_open_circuits_finds_them_once_they_are_over() {
        struct Changing<'a>(&'a Cell<Worth>);
        impl Evict for Changing<'_> {
            fn worth(&self, _: Instant) -> Worth {
                self.0.get()
            }
        }
        let (table, old, new) =
            (Keyed::new(80), Cell::new(Worth::Protecting), Cell::new(Worth::Healthy));
        let add = |key: u32, worth| _ = table.get_or_create(&key.to_string(), || Changing(worth));
        (100..178).for_each(|key| add(key, &old));
        // The third of these sweeps, and finds two of its ten. Eight shortcuts follow the next key.
        (200..203).for_each(|key| add(key, &new));
        old.set(Worth::Healthy);
        (203..212).for_each(|key| add(key, &new));
        assert_eq!(table.all().len(), 80);
        add(212, &new);
        assert_eq!(table.all().len(), 71);
    }

    #[test]
    fn the_limit_holds_when_every_key_matters() {
        let table = Keyed::new(8);
        table.get_or_create("", || Worth::Pinned);
        flood(&table, Worth::Protecting, || ());
        assert!(table.get("").is_some());
    }
}
