//! A store for a fleet in virtual time.

mod record;

use std::{collections::HashMap, fmt, ops::Range, sync::Arc, time::Duration};

use record::Record;
use tokio::time::{Instant, sleep};
use tower_keel_core::{
    ConfigError,
    internal::sync::{Mutex, lock},
};
use tower_keel_fleet::{
    Fleet,
    internal::{Connection, EPOCH, Fault, Pending, Store, Totals, Update, join},
};

/// Stands in for Redis, so that a fleet can run in one test, on tokio's paused clock.
///
/// ```
/// use std::time::Duration;
/// use tower_keel::presets;
/// use tower_keel_sim::{MemoryStore, Scenario};
///
/// let store = MemoryStore::new().down(Duration::from_secs(40)..Duration::MAX);
/// let process = || presets::client().shared(&store.fleet(1).unwrap(), "billing");
/// let report = Scenario::errors(0.5).rate(100.0).processes(100).run(1, process)?;
/// assert!(report.load() < 1.15);
/// # Ok::<(), tower_keel_sim::ConfigError>(())
/// ```
///
/// Its clones are one store. Times count from its first use, so make a new one for each run.
#[derive(Clone, Default)]
#[must_use]
pub struct MemoryStore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    records: HashMap<Arc<str>, Record>,
    troubles: Vec<(Range<Duration>, Trouble)>,
    round_trip: Option<Duration>,
    origin: Option<Instant>,
    last_sweep: Duration,
    commands: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Down,
    Frozen,
    Full,
}

impl MemoryStore {
    /// An empty store that always answers, in 2 ms.
    pub fn new() -> Self {
        Self::default()
    }

    /// The fleet for one more process. It assumes so many `processes` until it has reached the store.
    ///
    /// # Errors
    ///
    /// If that is zero.
    pub fn fleet(&self, processes: u32) -> Result<Fleet, ConfigError> {
        join(self.clone(), processes)
    }

    /// An answer takes this `time`. 2 ms by default.
    pub fn round_trip(self, time: Duration) -> Self {
        lock(&self.0).round_trip = Some(time);
        self
    }

    /// It refuses connections `during` that time, and then starts empty.
    pub fn down(self, during: Range<Duration>) -> Self {
        self.with(Trouble::Down, during)
    }

    /// It answers nothing `during` that time, and then reads what it had been sent.
    pub fn frozen(self, during: Range<Duration>) -> Self {
        self.with(Trouble::Frozen, during)
    }

    /// It refuses writes `during` that time.
    pub fn full(self, during: Range<Duration>) -> Self {
        self.with(Trouble::Full, during)
    }

    /// How many commands it has been sent.
    #[must_use]
    pub fn commands(&self) -> u64 {
        lock(&self.0).commands
    }

    fn with(self, trouble: Trouble, during: Range<Duration>) -> Self {
        lock(&self.0).troubles.push((during, trouble));
        self
    }

    /// The way there or back.
    async fn travel(&self) {
        let time = lock(&self.0).round_trip.unwrap_or(Duration::from_millis(2));
        sleep(time / 2).await;
    }

    /// Waits until the store has read what was sent.
    async fn reach(&self) -> Result<(), Fault> {
        self.travel().await;
        let (now, trouble) = lock(&self.0).trouble();
        match trouble {
            Some((_, Trouble::Down)) => return Err(Fault::Unreachable),
            Some((during, Trouble::Frozen)) => sleep(during.end - now).await,
            _ => {}
        }
        Ok(())
    }
}

impl State {
    fn trouble(&mut self) -> (Duration, Option<(Range<Duration>, Trouble)>) {
        let now = self.origin.get_or_insert_with(Instant::now).elapsed();
        (now, self.troubles.iter().find(|(during, _)| during.contains(&now)).cloned())
    }

    fn apply(&mut self, update: &Update) -> Result<Totals, Fault> {
        self.commands += 1;
        let (now, trouble) = self.trouble();
        let has_restarted = self.troubles.iter().any(|(during, trouble)| {
            *trouble == Trouble::Down && self.last_sweep < during.end && during.end <= now
        });
        if has_restarted || now >= self.last_sweep + EPOCH {
            self.records.retain(|_, record| !has_restarted && !record.has_expired(now));
            self.last_sweep = now;
        }
        if update.is_late(now) {
            return Ok(Totals { now, ..Totals::default() });
        }
        if let Some((_, Trouble::Full)) = trouble {
            return Err(Fault::Full);
        }
        let record =
            self.records.entry(Arc::clone(&update.key)).or_insert_with(|| Record::new(now));
        Ok(record.apply(update, now))
    }
}

impl Store for MemoryStore {
    fn connect(&self) -> Pending<'_, Result<Box<dyn Connection>, Fault>> {
        Box::pin(async {
            self.reach().await?;
            self.travel().await;
            Ok(Box::new(self.clone()) as _)
        })
    }
}

impl Connection for MemoryStore {
    fn exchange<'a>(
        &'a mut self,
        updates: &'a [Update],
    ) -> Pending<'a, Vec<Result<Totals, Fault>>> {
        let (store, sent) = (self.clone(), updates.to_vec());
        // A task of its own, since what has been sent arrives even if its sender has given up.
        let answers = tokio::spawn(async move {
            let reached = store.reach().await;
            let apply = |update| reached.and_then(|()| lock(&store.0).apply(update));
            let answers = sent.iter().map(apply).collect();
            store.travel().await;
            answers
        });
        Box::pin(async { answers.await.unwrap_or_else(|_| vec![Err(Fault::Other); updates.len()]) })
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("commands", &self.commands()).finish_non_exhaustive()
    }
}
