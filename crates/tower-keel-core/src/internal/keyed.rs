//! A bounded table of state by key.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    ops::DerefMut,
    sync::{Arc, PoisonError},
};

use foldhash::HashMap;

use crate::internal::{
    sync::{AtomicBool, Ordering::Relaxed, RwLock, RwLockReadGuard},
    time::Instant,
};

/// The default limit on the number of keys.
pub const DEFAULT_MAX_KEYS: usize = 10_000;

/// A sweep frees up to this share of the table, and the next waits for as many new keys.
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
}

struct Table<T> {
    limit: usize,
    /// Seeded at random, and its order is never shown, so colliding keys are hard to pick.
    entries: HashMap<Arc<str>, Entry<T>>,
    /// How many more new keys must come before the table may be scanned again.
    until_sweep: usize,
    /// Who makes way until then, by the rank that each was last seen to have. None is empty.
    queues: BTreeMap<Rank, VecDeque<Arc<str>>>,
}

struct Entry<T> {
    state: Arc<T>,
    /// Looked up again since it was made, or since the last sweep.
    recent: AtomicBool,
}

impl<T: Evict> Keyed<T> {
    pub fn new(limit: usize) -> Self {
        let table =
            Table { limit, entries: HashMap::default(), until_sweep: 0, queues: BTreeMap::new() };
        Self { table: RwLock::new(table) }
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
        let mut table = self.write();
        if let Some(entry) = table.entries.get(key) {
            return Arc::clone(&entry.state);
        }
        if table.entries.len() >= table.limit {
            table.make_room(Instant::now());
        }
        let state = Arc::new(create());
        table.insert(key.into(), Arc::clone(&state));
        state
    }

    pub fn count(&self) -> usize {
        self.read().entries.len()
    }

    pub fn limit(&self) -> usize {
        self.read().limit
    }

    pub fn set_limit(&self, limit: usize) {
        let mut table = self.write();
        table.limit = limit;
        while table.entries.len() > limit {
            table.make_room(Instant::now());
        }
    }

    pub fn remove_if(&self, is_removed: impl Fn(&T) -> bool) {
        // Dropped outside the lock, since that may emit an event.
        let _removed: Vec<_> =
            self.write().entries.extract_if(|_, entry| is_removed(&entry.state)).collect();
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.read().entries.values().map(|entry| Arc::clone(&entry.state)).collect()
    }

    pub fn entries(&self) -> Vec<(Arc<str>, Arc<T>)> {
        let table = self.read();
        table
            .entries
            .iter()
            .map(|(key, entry)| (Arc::clone(key), Arc::clone(&entry.state)))
            .collect()
    }

    fn write(&self) -> impl DerefMut<Target = Table<T>> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self) -> RwLockReadGuard<'_, Table<T>> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Evict> Table<T> {
    fn insert(&mut self, key: Arc<str>, state: Arc<T>) {
        if self.until_sweep > 0 {
            self.until_sweep -= 1;
            self.enqueue(Rank::LOWEST, Arc::clone(&key));
        }
        self.entries.insert(key, Entry { state, recent: AtomicBool::new(false) });
    }

    fn make_room(&mut self, now: Instant) {
        let full = self.entries.len();
        if self.until_sweep == 0 || self.queues.is_empty() {
            self.sweep(now);
        }
        if self.entries.len() == full {
            self.evict_one(now);
        }
    }

    /// Evicts a batch of idle entries, the least worth first and then the stale, and queues the rest.
    fn sweep(&mut self, now: Instant) {
        let rank = |(key, entry): (&Arc<str>, &Entry<T>)| {
            (entry.rank(now), entry.recent.swap(false, Relaxed), Arc::clone(key))
        };
        let mut ranked: Vec<_> = self.entries.iter().map(rank).collect();
        // The key breaks ties, so that a seeded run does not depend on the hash order.
        ranked.sort_unstable();
        let batch = ranked.len().div_ceil(SWEEP_DIVISOR);
        self.until_sweep = batch;
        self.queues.clear();
        for (place, (rank, _, key)) in ranked.into_iter().enumerate() {
            if place < batch && rank.class == Class::Idle {
                self.entries.remove(&key);
            } else {
                self.enqueue(rank, key);
            }
        }
    }

    /// Evicts the first of the lowest queue. One whose rank has risen joins a higher queue
    /// instead, which each can do only a few times between two sweeps.
    fn evict_one(&mut self, now: Instant) {
        while let Some((queued_as, key)) = self.dequeue() {
            let Some(rank) = self.entries.get(&key).map(|entry| entry.rank(now)) else { continue };
            if rank <= queued_as || self.queues.keys().all(|&other| rank < other) {
                self.entries.remove(&key);
                return;
            }
            self.enqueue(rank, key);
        }
    }

    fn enqueue(&mut self, rank: Rank, key: Arc<str>) {
        self.queues.entry(rank).or_default().push_back(key);
    }

    fn dequeue(&mut self) -> Option<(Rank, Arc<str>)> {
        let mut lowest = self.queues.first_entry()?;
        let first = (*lowest.key(), lowest.get_mut().pop_front()?);
        if lowest.get().is_empty() {
            lowest.remove();
        }
        Some(first)
    }
}

impl<T: Evict> Entry<T> {
    fn rank(&self, now: Instant) -> Rank {
        let worth = self.state.worth(now);
        let class = match worth {
            Worth::Protecting | Worth::Pinned => Class::Needed,
            _ if Arc::strong_count(&self.state) > 1 => Class::InUse,
            _ => Class::Idle,
        };
        Rank { class, worth }
    }
}

/// The order of eviction, lowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    class: Class,
    worth: Worth,
}

impl Rank {
    const LOWEST: Self = Self { class: Class::Idle, worth: Worth::Healthy };
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Idle,
    /// A call in flight holds it, and that call's outcome would be lost.
    InUse,
    Needed,
}

// Keys may be credentials, so they stay out of this.
impl<T> fmt::Debug for Keyed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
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

    struct Counted<'a>(Worth, &'a Cell<u32>);
    impl Evict for Counted<'_> {
        fn worth(&self, _: Instant) -> Worth {
            self.1.set(self.1.get() + 1);
            self.0
        }
    }

    impl Evict for Cell<Worth> {
        fn worth(&self, _: Instant) -> Worth {
            self.get()
        }
    }

    fn flood(table: &Keyed<Worth>, worth: Worth, between: impl Fn()) {
        for key in 0..1000_u32 {
            table.get_or_create(&key.to_string(), || worth);
            assert!(table.all().len() <= table.limit());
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
        // The third of these sweeps, and finds two of its ten. The next sweep is ten keys later.
        (200..203).for_each(|key| add(key, &new));
        old.set(Worth::Healthy);
        (203..212).for_each(|key| add(key, &new));
        assert_eq!(table.all().len(), 80);
        add(212, &new);
        assert_eq!(table.all().len(), 71);
    }

    /// Adds 2,000 keys to a table of 1,000 with 999 open circuits. Returns how many of those are left.
    fn open_circuits_left_after(worth: Worth, in_flight: usize) -> usize {
        let (table, looks, mut calls) = (Keyed::new(1000), Cell::new(0), VecDeque::new());
        let open = || (0..999).map(|key| format!("open {key}"));
        open().for_each(|key| _ = table.get_or_create(&key, || Counted(Worth::Protecting, &looks)));
        for key in 0..2000 {
            calls.push_front(table.get_or_create(&key.to_string(), || Counted(worth, &looks)));
            calls.truncate(in_flight);
            assert_eq!(table.all().len(), 1000, "more were evicted than had to be");
        }
        assert!(looks.get() < 10 * 2000, "{} looks for 2,000 keys", looks.get());
        open().filter(|key| table.get(key).is_some()).count()
    }

    #[test]
    fn failing_keys_cost_no_scan_each_and_no_open_circuit() {
        assert_eq!(open_circuits_left_after(Worth::Suspect, 0), 999);
    }

    #[test]
    fn keys_with_calls_in_flight_cost_no_scan_each_and_no_open_circuit() {
        assert_eq!(open_circuits_left_after(Worth::Suspect, 10), 999);
    }

    #[test]
    fn open_circuits_make_way_for_each_other_one_at_a_time() {
        assert!(open_circuits_left_after(Worth::Protecting, 0) < 999);
    }

    #[test]
    fn between_sweeps_the_entry_that_is_worth_least_now_goes() {
        let table = Keyed::new(800);
        let add = |key: &str, worth| table.get_or_create(key, || Cell::new(worth));
        (100..890).for_each(|key| _ = add(&key.to_string(), Worth::Protecting));
        (0..10).for_each(|key| _ = add(&format!("idle {key}"), Worth::Healthy));
        // The first of these sweeps the ten out.
        (0..8).for_each(|key| _ = add(&format!("new {key}"), Worth::Protecting));
        let (_call, _) = (add("in flight", Worth::Healthy), add("idle", Worth::Suspect));
        // First in line when the sweep ranked it.
        add("100", Worth::Protecting).set(Worth::Pinned);

        for (step, evicted) in ["idle", "in flight", "101"].into_iter().enumerate() {
            assert!(table.read().entries.contains_key(evicted), "{evicted} went early");
            add(&format!("last {step}"), Worth::Protecting);
            assert!(table.get(evicted).is_none() && table.all().len() == 800, "{evicted} stayed");
        }
    }

    #[test]
    fn the_limit_holds_when_every_key_matters() {
        let table = Keyed::new(8);
        table.get_or_create("", || Worth::Pinned);
        flood(&table, Worth::Protecting, || ());
        assert!(table.get("").is_some());
    }
}
