//! What a [`Fleet`] is: a store, the keys in use, and the task that exchanges them.

use std::{
    collections::HashMap,
    panic::RefUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{runtime::Handle, sync::Notify, task::AbortHandle};

use super::{Participant, Store, sharing::Census, task::Task};
use crate::{
    ConfigError, Fleet,
    internal::{
        sync::{Mutex, lock},
        time::Instant,
    },
};

pub(super) type Participants = Vec<Weak<dyn Participant>>;

pub(crate) struct Membership {
    pub(super) assumed_processes: f64,
    store: Arc<dyn Store>,
    censuses: Mutex<HashMap<Box<str>, Weak<Census>>>,
    agenda: Arc<Agenda>,
    task: Mutex<Option<AbortHandle>>,
}

/// What the task and the layers tell each other. The task holds only this, so it keeps no fleet alive.
#[derive(Default)]
pub(super) struct Agenda {
    pub(super) wake: Notify,
    pub(super) state: Mutex<AgendaState>,
}

#[derive(Default)]
pub(super) struct AgendaState {
    pub(super) phase: Phase,
    /// Newly in use.
    pub(super) listed: Participants,
    pub(super) hurried: Participants,
    /// When the last round began in which every key was answered, or else the task.
    pub(super) refreshed: Option<Instant>,
}

/// Of the task.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Idle,
    Running,
    /// It has panicked, as in a runtime with no timers or no sockets. So would the next.
    Broken,
}

#[doc(hidden)]
impl Fleet {
    /// It counts on so many `processes` until the store has told it better.
    pub fn new(store: impl Store, processes: u32) -> Result<Self, ConfigError> {
        ConfigError::if_none("processes", processes.into())?;
        Ok(Self(Arc::new(Membership {
            assumed_processes: processes.into(),
            store: Arc::new(store),
            censuses: Mutex::default(),
            agenda: Arc::default(),
            task: Mutex::default(),
        })))
    }
}

impl Membership {
    pub(super) fn census(&self, name: &str, create: impl FnOnce() -> Census) -> Arc<Census> {
        let mut censuses = lock(&self.censuses);
        if let Some(census) = censuses.get(name).and_then(Weak::upgrade) {
            return census;
        }
        if censuses.len() == censuses.capacity() {
            censuses.retain(|_, census| census.strong_count() > 0);
        }
        let census = Arc::new(create());
        censuses.insert(name.into(), Arc::downgrade(&census));
        census
    }

    /// The runtime for the task, unless there is none or the task can't run.
    pub(super) fn runtime(&self) -> Option<Handle> {
        Handle::try_current().ok().filter(|_| lock(&self.agenda.state).phase != Phase::Broken)
    }

    /// Has `participant` exchanged at once, and in each round.
    pub(super) fn list(&self, participant: Weak<dyn Participant>, runtime: &Handle) {
        let mut state = lock(&self.agenda.state);
        state.listed.push(participant);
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

    pub(super) fn hurry(&self, participant: Weak<dyn Participant>) {
        lock(&self.agenda.state).hurried.push(participant);
        self.agenda.wake.notify_one();
    }

    pub(super) fn age_of_views(&self, now: Instant) -> Duration {
        lock(&self.agenda.state).refreshed.map_or(Duration::ZERO, |at| now - at)
    }
}

// Budgets and cooldowns promise this, and hold one. Only the task uses the store, and a panic ends that for good.
impl RefUnwindSafe for Membership {}

impl Drop for Membership {
    fn drop(&mut self) {
        lock(&self.task).iter().for_each(AbortHandle::abort);
    }
}
