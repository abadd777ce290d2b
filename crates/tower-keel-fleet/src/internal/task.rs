//! The background task, which is the only one to wait for the store.

use std::{
    collections::HashSet,
    mem,
    ops::ControlFlow::{self, Break, Continue},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use tokio::{
    runtime::Builder,
    sync::Notify,
    time::{sleep_until, timeout, timeout_at},
};
use tower_keel_core::internal::{
    random::Random,
    sync::{Mutex, lock},
    telemetry::StoreEvent,
    time::Instant,
};

use super::{
    link::FIRST_WAIT,
    store::{Connection, Fault, Store, Totals, Update},
};

pub(crate) const ROUND: Duration = Duration::from_secs(1);
/// Finding a cluster's nodes or a sentinel's primary may first run into one that is frozen.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(2);
/// The most updates in one exchange, so that the timeout holds for any number of keys.
const BATCH: usize = 500;

/// A key, as the task sees it.
pub(crate) trait Exchanged: Send + Sync {
    /// Begins a round. Returns whether the key is still in use, and any update that it has.
    fn begin_round(&self, now: Instant) -> (bool, Option<Update>);

    /// An update between two rounds.
    fn update(&self, now: Instant) -> Option<Update>;

    fn answered(&self, update: &Update, answer: Result<Totals, Fault>, now: Instant);

    /// The task has ended. The key's next call starts another.
    fn unlist(&self);
}

type Keys = Vec<Weak<dyn Exchanged>>;

/// What the task and the keys tell each other. The task holds only this, so it keeps no fleet alive.
#[derive(Default)]
pub(crate) struct Agenda {
    pub(crate) wake: Notify,
    pub(crate) state: Mutex<AgendaState>,
}

#[derive(Default)]
pub(crate) struct AgendaState {
    pub(crate) phase: Phase,
    /// Newly in use.
    pub(crate) listed: Keys,
    pub(crate) hurried: Keys,
    /// New ones. They stay here until they have been sent, even if their keys are gone.
    pub(crate) pauses: Vec<Update>,
    /// The fleet is gone, so the task ends once those are sent.
    pub(crate) is_closed: bool,
    /// When the last round began in which every key was answered, or else when the task did.
    pub(crate) refreshed: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    Idle,
    Running,
    /// The task has panicked, as in a runtime with no timers or no sockets. So would the next.
    Broken,
}

pub(crate) struct Task {
    store: Arc<dyn Store>,
    agenda: Arc<Agenda>,
    connection: Option<Box<dyn Connection>>,
    listed: Keys,
    is_lost: bool,
}

type Updates = Vec<(Weak<dyn Exchanged>, Update)>;

impl Task {
    pub(crate) fn new(store: Arc<dyn Store>, agenda: Arc<Agenda>) -> Self {
        lock(&agenda.state).refreshed.get_or_insert_with(Instant::now);
        Self { store, agenda, connection: None, listed: Vec::new(), is_lost: false }
    }

    pub(crate) async fn run(mut self) {
        // At random, so that processes which start together do not reach the store together.
        let mut next_round = Instant::now() + Random::new(None).between(Duration::ZERO, ROUND);
        loop {
            // A store that is lost is tried only once in each round.
            while !self.is_lost
                && Instant::now() < next_round
                && timeout_at(next_round, self.agenda.wake.notified()).await.is_ok()
            {
                if self.send_pauses().await.is_break() {
                    return;
                }
                let urgent = self.take_urgent();
                self.exchange(updates(urgent)).await;
            }
            if self.is_lost {
                self.fail_new_keys();
            }
            sleep_until(next_round).await;
            next_round = Instant::now() + ROUND;
            if self.send_pauses().await.is_break() {
                return;
            }
            self.round().await;
        }
    }

    /// Breaks if the fleet is gone. A pause that does not get through goes with its key's next update.
    async fn send_pauses(&mut self) -> ControlFlow<()> {
        let mut pauses = lock(&self.agenda.state).pauses.clone();
        for batch in pauses.chunks_mut(BATCH) {
            if self.is_lost || self.send(batch, Instant::now()).await.is_err() {
                break;
            }
        }
        let mut agenda = lock(&self.agenda.state);
        agenda.pauses.drain(..pauses.len());
        if agenda.is_closed && agenda.pauses.is_empty() { Break(()) } else { Continue(()) }
    }

    /// They came while the store was being tried, and their first calls may be waiting.
    fn fail_new_keys(&self) {
        let keys = lock(&self.agenda.state).listed.clone();
        for (key, update) in updates(keys) {
            key.upgrade()
                .inspect(|key| key.answered(&update, Err(Fault::Unreachable), Instant::now()));
        }
    }

    fn take_urgent(&mut self) -> Keys {
        let mut agenda = lock(&self.agenda.state);
        self.listed.extend_from_slice(&agenda.listed);
        let mut urgent = mem::take(&mut agenda.listed);
        // Two updates that replace one entry would count the process twice.
        let mut seen: HashSet<_> = urgent.iter().map(address).collect();
        urgent.extend(agenda.hurried.drain(..).filter(|it| seen.insert(address(it))));
        urgent
    }

    async fn round(&mut self) {
        self.take_urgent();
        let (now, mut updates) = (Instant::now(), Updates::new());
        self.listed.retain(|key| {
            let (stays, update) = key.upgrade().map(|key| key.begin_round(now)).unwrap_or_default();
            updates.extend(update.map(|update| (key.clone(), update)));
            stays
        });
        let is_a_try = !updates.is_empty();
        if self.exchange(updates).await && is_a_try {
            lock(&self.agenda.state).refreshed = Some(now);
            if mem::take(&mut self.is_lost) {
                StoreEvent::Back.emit();
            }
        }
    }

    /// Tells whether every update was answered.
    async fn exchange(&mut self, updates: Updates) -> bool {
        let (keys, mut updates): (Vec<_>, Vec<_>) = updates.into_iter().unzip();
        let (made, mut first_fault, mut outage) = (Instant::now(), None, None);
        for (keys, updates) in keys.chunks(BATCH).zip(updates.chunks_mut(BATCH)) {
            let answers = match outage {
                Some(fault) => Err(fault),
                None => self.send(updates, made).await,
            };
            outage = answers.as_ref().err().copied();
            let answers = answers.unwrap_or_else(|fault| vec![Err(fault); updates.len()]);
            let now = Instant::now();
            for ((weak, update), answer) in keys.iter().zip(&*updates).zip(answers) {
                first_fault = first_fault.or(answer.err());
                weak.upgrade().inspect(|key| key.answered(update, answer, now));
            }
        }
        if let Some(fault) = first_fault {
            let is_first = !mem::replace(&mut self.is_lost, true);
            StoreEvent::Failed { cause: fault.label(), is_first }.emit();
        }
        first_fault.is_none()
    }

    /// An error is a store that answered none of them. The next try then connects anew, which also finds
    /// a new primary.
    async fn send(
        &mut self,
        updates: &mut [Update],
        made: Instant,
    ) -> Result<Vec<Result<Totals, Fault>>, Fault> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => within(CONNECT_TIMEOUT, self.store.connect()).await??,
        };
        for deadline in updates.iter_mut().filter_map(|update| update.deadline.as_mut()) {
            *deadline = deadline.saturating_add(made.elapsed() + EXCHANGE_TIMEOUT);
        }
        let answers = within(EXCHANGE_TIMEOUT, connection.exchange(updates)).await?;
        match answers[..] {
            [Err(fault), ..] if fault != Fault::Full && answers.iter().all(Result::is_err) => {
                Err(fault)
            }
            _ => {
                self.connection = Some(connection);
                Ok(answers)
            }
        }
    }
}

// The runtime has ended, or the fleet has.
impl Drop for Task {
    fn drop(&mut self) {
        let mut agenda = lock(&self.agenda.state);
        agenda.phase = if thread::panicking() { Phase::Broken } else { Phase::Idle };
        self.listed.append(&mut agenda.listed);
        agenda.hurried.clear();
        let pauses = mem::take(&mut agenda.pauses);
        drop(agenda);
        if !pauses.is_empty() && !self.is_lost && !thread::panicking() {
            send_at_exit(&*self.store, &pauses);
        }
        self.listed.iter().filter_map(Weak::upgrade).for_each(|key| key.unlist());
    }
}

/// A short program may end on the very answer that pauses it, before the task has had its turn. The runtime is
/// shutting down, so this takes another, on a thread of its own.
fn send_at_exit(store: &dyn Store, pauses: &[Update]) {
    let send = || {
        let Ok(runtime) = Builder::new_current_thread().enable_all().build() else { return };
        let exchange = async { Some(store.connect().await.ok()?.exchange(pauses).await) };
        _ = runtime.block_on(within(FIRST_WAIT, exchange));
        runtime.shutdown_background();
    };
    thread::scope(|scope| _ = thread::Builder::new().spawn_scoped(scope, send).map(|it| it.join()));
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Fault> {
    timeout(limit, work).await.map_err(|_| Fault::Timeout)
}

fn updates(keys: Keys) -> Updates {
    let now = Instant::now();
    keys.into_iter().filter_map(|key| Some((key.clone(), key.upgrade()?.update(now)?))).collect()
}

fn address(weak: &Weak<dyn Exchanged>) -> usize {
    weak.as_ptr().cast::<()>().addr()
}
