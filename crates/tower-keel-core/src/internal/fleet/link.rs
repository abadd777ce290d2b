//! One key's tie to the background task, which exchanges it only while it is in use.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use super::{Fault, Figures, Totals, Update, View, seat::Seat, sharing::Census};
use crate::{
    Fleet,
    internal::{
        sync::{AtomicBool, Mutex, Ordering::Relaxed, lock},
        time::Instant,
    },
};

/// A key with no call for this long is no longer exchanged.
const IDLE: Duration = Duration::from_secs(30);

/// The state of one key of a layer.
pub trait Participant: Send + Sync {
    fn link(&self) -> Option<&Link>;

    /// `None` to sit this round out.
    fn report(&self, now: Instant) -> Option<Report>;

    /// Takes in what an exchange has brought, or that it has failed.
    fn hear(&self, _: View) {}
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    pub figures: Figures,
    pub pause_ends: Option<Instant>,
    /// Whether the key is in use even with no new calls.
    pub is_needed: bool,
}

pub struct Link {
    fleet: Fleet,
    /// `None` for the census's own link.
    census: Option<Arc<Census>>,
    key: Arc<str>,
    /// Whether a call has come since the last exchange. It is set only while the key is listed.
    is_used: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    seat: Seat,
    listing: Option<Listing>,
    has_failed: bool,
    /// Another link has taken its place.
    is_retired: bool,
}

struct Listing {
    participant: Weak<dyn Participant>,
    last_used: Instant,
    /// It has had its one extra exchange since the last round.
    has_hurried: bool,
}

impl Link {
    pub(super) fn new(fleet: Fleet, census: Option<Arc<Census>>, key: String) -> Self {
        let (is_used, state) = (AtomicBool::new(false), Mutex::default());
        Self { fleet, census, key: key.into(), is_used, state }
    }

    /// Tells of a call. That takes a lock only for the first call of a round.
    #[inline]
    pub fn note_use(&self, participant: impl FnOnce() -> Weak<dyn Participant>) {
        if !self.is_used.load(Relaxed) {
            self.list(participant());
        }
    }

    #[cold]
    fn list(&self, participant: Weak<dyn Participant>) {
        self.census.iter().for_each(Census::note_use);
        let Some(runtime) = self.fleet.0.runtime() else { return };
        let mut state = lock(&self.state);
        self.is_used.store(true, Relaxed);
        if state.listing.is_none() && !state.is_retired {
            let (weak, last_used) = (Weak::clone(&participant), Instant::now());
            state.listing = Some(Listing { participant: weak, last_used, has_hurried: false });
            drop(state);
            self.fleet.0.list(participant, &runtime);
        }
    }

    /// Asks for an exchange before the next round. Only one is granted.
    pub fn hurry(&self) {
        let mut state = lock(&self.state);
        if let Some(listing) = state.listing.as_mut().filter(|listing| !listing.has_hurried) {
            listing.has_hurried = true;
            self.fleet.0.hurry(Weak::clone(&listing.participant));
        }
    }

    pub fn view(&self) -> View {
        let name_wide = self.census.as_ref().map(|census| census.link.view());
        let state = lock(&self.state);
        // A key that has yet to be exchanged with a store that answers is taken to be new to it.
        let is_new = !state.has_failed && name_wide.is_some_and(|view| view.others.is_some());
        let is_lost = state.has_failed || !is_new && name_wide.is_some_and(|view| view.is_settled);
        state.seat.view(View {
            processes: name_wide.map_or(self.fleet.0.assumed_processes, |view| view.processes),
            others: is_new.then_some(Figures::default()),
            is_settled: is_lost,
            pause_ends: None,
            rank: None,
        })
    }

    /// Goes on with the entry of `old`, if that is the same key, so that the process is not counted twice.
    /// Tells whether `old` was in use.
    pub fn take_over(&self, old: &Self) -> bool {
        let (seat, has_failed, was_listed) = {
            let mut old = lock(&old.state);
            old.is_retired = true;
            (old.seat.clone(), old.has_failed, old.listing.take().is_some())
        };
        if self.key == old.key && Arc::ptr_eq(&self.fleet.0, &old.fleet.0) {
            let mut state = lock(&self.state);
            (state.seat, state.has_failed) = (seat, has_failed);
        }
        was_listed
    }

    pub(super) fn heard(&self) -> Option<Instant> {
        lock(&self.state).seat.heard()
    }

    /// Begins a round, and tells whether the key is still in use.
    pub(super) fn stays_listed(&self, is_needed: bool, now: Instant) -> bool {
        let state = &mut *lock(&self.state);
        let Some(listing) = &mut state.listing else { return false };
        listing.has_hurried = false;
        if self.is_used.swap(false, Relaxed) || is_needed {
            listing.last_used = now;
        } else if now - listing.last_used >= IDLE {
            state.listing = None;
            state.seat.leave();
        }
        state.listing.is_some()
    }

    pub(super) fn update(&self, report: &Report, now: Instant) -> Update {
        lock(&self.state).seat.update(&self.key, report, now)
    }

    pub(super) fn answered(&self, update: &Update, answer: Result<Totals, Fault>, now: Instant) {
        let mut state = lock(&self.state);
        match answer {
            Ok(totals) => state.seat.answered(update, &totals, now),
            Err(_) => state.seat.failed(),
        }
        state.has_failed = state.seat.heard().is_none();
    }

    /// The task has ended. The next call lists the key again, and starts another.
    pub(super) fn unlist(&self) {
        let mut state = lock(&self.state);
        (state.listing, state.has_failed) = (None, true);
        state.seat.failed();
        self.is_used.store(false, Relaxed);
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}
