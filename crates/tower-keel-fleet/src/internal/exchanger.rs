//! Starts the background task when a key is first used, and stops it when the last key is gone.

use std::{
    panic::RefUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{runtime::Handle, task::AbortHandle};
use tower_keel_core::internal::{
    sync::{Mutex, lock},
    time::Instant,
};

use super::{
    store::{Store, Update},
    task::{Agenda, Exchanged, Phase, Task},
};

pub(crate) struct Exchanger {
    pub(crate) assumed_processes: f64,
    store: Arc<dyn Store>,
    agenda: Arc<Agenda>,
    task: Mutex<Option<AbortHandle>>,
    first_wait_ends: Mutex<Option<Instant>>,
}

impl Exchanger {
    pub(crate) fn new(store: Arc<dyn Store>, assumed_processes: f64) -> Self {
        let (agenda, task, first_wait_ends) = Default::default();
        Self { assumed_processes, store, agenda, task, first_wait_ends }
    }

    /// The runtime for the task, unless there is none or the task can't run.
    pub(crate) fn runtime(&self) -> Option<Handle> {
        Handle::try_current().ok().filter(|_| lock(&self.agenda.state).phase != Phase::Broken)
    }

    /// Has `key` exchanged at once, and in each round.
    pub(crate) fn list(&self, key: Weak<dyn Exchanged>, runtime: &Handle) {
        let mut state = lock(&self.agenda.state);
        state.listed.push(key);
        let is_first = state.phase == Phase::Idle;
        state.phase = state.phase.max(Phase::Running);
        // A runtime that is shutting down drops the task right here, which takes the lock.
        drop(state);
        self.agenda.wake.notify_one();
        if is_first {
            let task = Task::new(Arc::clone(&self.store), Arc::clone(&self.agenda));
            *lock(&self.task) = Some(runtime.spawn(task.run()).abort_handle());
        }
    }

    pub(crate) fn hurry(&self, key: Weak<dyn Exchanged>) {
        lock(&self.agenda.state).hurried.push(key);
        self.agenda.wake.notify_one();
    }

    pub(crate) fn send_pause(&self, pause: Update) {
        lock(&self.agenda.state).pauses.push(pause);
        self.agenda.wake.notify_one();
    }

    /// The first to ask sets it to the time that it `wants`.
    pub(crate) fn first_wait_ends(&self, wants: Instant) -> Instant {
        *lock(&self.first_wait_ends).get_or_insert(wants)
    }

    pub(crate) fn end_first_wait(&self, now: Instant) {
        *lock(&self.first_wait_ends) = Some(now);
    }

    pub(crate) fn age_of_views(&self, now: Instant) -> Duration {
        lock(&self.agenda.state).refreshed.map_or(Duration::ZERO, |at| now - at)
    }
}

// Budgets and cooldowns promise this, and hold one. Only the task uses the store, and a panic ends that for good.
impl RefUnwindSafe for Exchanger {}

impl Drop for Exchanger {
    fn drop(&mut self) {
        let mut agenda = lock(&self.agenda.state);
        agenda.is_closed = true;
        let has_pauses_to_send = !agenda.pauses.is_empty();
        drop(agenda);
        lock(&self.task).iter().filter(|_| !has_pauses_to_send).for_each(AbortHandle::abort);
    }
}
