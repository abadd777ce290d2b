//! One key's tie to the background task, which exchanges it only while it is in use.

use std::{
    fmt, mem,
    sync::{Arc, Weak},
    time::Duration,
};

use tower_keel_core::internal::{
    sync::{AtomicBool, Mutex, Ordering::Relaxed, lock},
    time::Instant,
};

use super::{
    exchanger::Exchanger,
    seat::{Figures, Report, Seat, View},
    store::{Fault, Gauges, Totals, Update},
    task::{Exchanged, ROUND},
};

/// A key with no call for this long is no longer exchanged.
const IDLE: Duration = Duration::from_secs(30);

/// Time for a store in the same region to be connected to, with TLS, and to answer.
pub(crate) const FIRST_WAIT: Duration = Duration::from_millis(250);

/// The state of one key of a layer.
pub trait Participant: Send + Sync {
    /// `None` to sit this round out.
    fn report(&self, now: Instant) -> Option<Report>;

    /// Takes in what an exchange has brought, or that it has failed.
    fn hear(&self, _: View) {}
}

/// The count of the processes that use a key's name: its link, and what reports through that.
pub(crate) type Count = (Arc<Link>, Arc<dyn Participant>);

pub struct Link {
    pub(crate) exchanger: Arc<Exchanger>,
    /// `None` for the count's own link.
    count: Option<Count>,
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
}

struct Listing {
    participant: Weak<dyn Participant>,
    last_used: Instant,
    /// It has had its one extra exchange since the last round.
    has_hurried: bool,
    has_sent_pause: bool,
}

impl Link {
    pub(crate) fn new(exchanger: Arc<Exchanger>, count: Option<Count>, key: String) -> Arc<Self> {
        let (is_used, state) = (AtomicBool::new(false), Mutex::default());
        Arc::new(Self { exchanger, count, key: key.into(), is_used, state })
    }

    /// Whether it knows of a call in this round, so that it need not be told of another.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// Tells of a call. This may call the `participant`, so hold none of its locks.
    pub fn note_use(self: &Arc<Self>, participant: Weak<dyn Participant>) {
        if self.is_used() {
            return;
        }
        self.count.iter().for_each(|(link, count)| link.note_use(Arc::downgrade(count)));
        let Some(runtime) = self.exchanger.runtime() else { return };
        let mut state = lock(&self.state);
        self.is_used.store(true, Relaxed);
        if state.listing.is_none() {
            state.listing = Some(Listing {
                participant,
                last_used: Instant::now(),
                has_hurried: false,
                has_sent_pause: false,
            });
            drop(state);
            self.exchanger.list(Arc::downgrade(self) as Weak<Self>, &runtime);
        }
    }

    /// Asks for an exchange before the next round. Only one is granted.
    pub fn hurry(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if let Some(listing) = state.listing.as_mut().filter(|listing| !listing.has_hurried) {
            listing.has_hurried = true;
            self.exchanger.hurry(Arc::downgrade(self) as Weak<Self>);
        }
    }

    pub fn view(&self) -> View {
        let name_wide = self.count.as_ref().map(|(link, _)| link.view());
        let state = lock(&self.state);
        // A key that has yet to be exchanged with a store that answers is taken to be new to it.
        let is_new = !state.has_failed && name_wide.is_some_and(|view| view.others.is_some());
        let is_lost = state.has_failed || !is_new && name_wide.is_some_and(|view| view.is_settled);
        let assumed = self.exchanger.assumed_processes;
        let mut view = state.seat.view(View {
            processes: name_wide.map_or(assumed, |view| view.processes),
            others: is_new.then_some(Figures::default()),
            is_settled: is_lost,
            pause_ends: None,
            place: None,
        });
        let counted_on =
            name_wide.filter(|view| view.is_settled).map_or(assumed, |view| view.processes);
        view.place.iter_mut().for_each(|place| place.is_counted_on = place.rank < counted_on);
        view
    }

    /// Until when a call that comes before this key's first view waits for it. The process has one such wait in
    /// all, which begins with the first to ask.
    pub fn begin_first_wait(&self, now: Instant) -> Instant {
        let is_lost = self.view().is_settled || lock(&self.state).listing.is_none();
        let ends = self.exchanger.first_wait_ends(if is_lost { now } else { now + FIRST_WAIT });
        if is_lost { now } else { ends }
    }

    /// A key has had its first view, so no other begins to wait.
    pub fn end_first_wait(&self, now: Instant) {
        self.exchanger.end_first_wait(now);
    }

    /// Tells the store at once of a pause that `ends` then. Of those that are over by the next round, one is told.
    pub fn send_pause(&self, ends: Instant, now: Instant) {
        let state = &mut *lock(&self.state);
        let Some(listing) = &mut state.listing else { return };
        if !mem::replace(&mut listing.has_sent_pause, true) || ends - now >= ROUND {
            let report = Report { pause_ends: Some(ends), ..Report::default() };
            // With no gauges, it can't count the process twice, however late it comes.
            let update = state.seat.update(&self.key, &report, now);
            self.exchanger.send_pause(Update {
                gauges: Gauges::default(),
                replaces: None,
                deadline: None,
                ..update
            });
        }
    }

    pub(crate) fn heard(&self) -> Option<Instant> {
        lock(&self.state).seat.heard()
    }

    fn participant(&self) -> Option<Arc<dyn Participant>> {
        lock(&self.state).listing.as_ref()?.participant.upgrade()
    }

    fn stays_listed(&self, is_needed: bool, now: Instant) -> bool {
        let state = &mut *lock(&self.state);
        let Some(listing) = &mut state.listing else { return false };
        (listing.has_hurried, listing.has_sent_pause) = (false, false);
        if self.is_used.swap(false, Relaxed) || is_needed {
            listing.last_used = now;
        } else if now - listing.last_used >= IDLE {
            state.listing = None;
            state.seat.leave();
        }
        state.listing.is_some()
    }
}

impl Exchanged for Link {
    fn begin_round(&self, now: Instant) -> (bool, Option<Update>) {
        let Some(participant) = self.participant() else { return (false, None) };
        let report = participant.report(now);
        if !self.stays_listed(report.is_none_or(|it| it.is_needed), now) {
            participant.hear(self.view());
            return (false, None);
        }
        (true, report.map(|report| lock(&self.state).seat.update(&self.key, &report, now)))
    }

    fn update(&self, now: Instant) -> Option<Update> {
        let report = self.participant()?.report(now)?;
        Some(lock(&self.state).seat.update(&self.key, &report, now))
    }

    fn answered(&self, update: &Update, answer: Result<Totals, Fault>, now: Instant) {
        let mut state = lock(&self.state);
        match answer {
            Ok(totals) => state.seat.answered(update, &totals, now),
            Err(_) => state.seat.failed(),
        }
        state.has_failed = state.seat.heard().is_none();
        drop(state);
        self.participant().inspect(|participant| participant.hear(self.view()));
    }

    fn unlist(&self) {
        let (participant, mut state) = (self.participant(), lock(&self.state));
        (state.listing, state.has_failed) = (None, true);
        state.seat.failed();
        self.is_used.store(false, Relaxed);
        drop(state);
        participant.inspect(|participant| participant.hear(self.view()));
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}
