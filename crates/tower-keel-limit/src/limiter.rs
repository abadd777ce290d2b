//! The lock around one key's state, and the flags that spare most calls that lock.

use std::{
    mem,
    sync::{Arc, OnceLock, Weak},
    task::Waker,
};

use tower_keel_core::internal::{
    key::Key,
    keyed::{Evict, Worth},
    sync::{AtomicBool, AtomicU64, Mutex, Ordering::Relaxed, lock},
    telemetry::{Event, Source},
    time::Instant,
};
use tower_keel_fleet::internal::{Participant, Report, View};

use crate::{
    cost::Cost,
    gates::Rates,
    neighbours::Paced,
    state::{Settings, State},
};

/// The gauge of the rate adds up changes. In whole multiples of this, they cancel exactly.
const RATE_STEP: f64 = 1.0 / (1 << 20) as f64;

pub(crate) struct Limiter {
    state: Mutex<State>,
    /// There is a queue, a pause or a learned rate. This and the next two mirror the state.
    pub(crate) is_holding: AtomicBool,
    /// That, or each call is charged to a given rate or counted for a fleet. It is one flag, since a
    /// call could read two between their stores.
    needs_lock: AtomicBool,
    pub(crate) is_pacing: AtomicBool,
    /// The attempts so far, and those of them that have ended.
    pub(crate) sent: AtomicU64,
    pub(crate) ended: AtomicU64,
    /// How often its key has come up, as far as that matters.
    pub(crate) uses: AtomicU64,
    pub(crate) has_accepted: AtomicBool,
    /// Set once a key of a model has had a queue.
    pub(crate) backend: OnceLock<Paced<Self>>,
    /// Counts the keys of its table that are holding.
    holders: Arc<AtomicU64>,
}

impl Limiter {
    pub(crate) fn new(
        key: Option<&Key>,
        settings: &Arc<Settings>,
        holders: &Arc<AtomicU64>,
    ) -> Self {
        let state = State::new(key, settings, Instant::now());
        let is_charging = settings.is_charging();
        holders.fetch_add(is_charging.into(), Relaxed);
        Self {
            // So that the first call takes a whole step, which sets the gauges.
            is_holding: AtomicBool::new(is_charging),
            needs_lock: AtomicBool::new(is_charging),
            is_pacing: AtomicBool::new(false),
            ended: AtomicU64::new(0),
            uses: AtomicU64::new(0),
            sent: AtomicU64::new(0),
            has_accepted: AtomicBool::new(false),
            backend: OnceLock::new(),
            holders: Arc::clone(holders),
            state: Mutex::new(state),
        }
    }

    /// Keeps the pause, the learned rate, the waiting calls and the share of a fleet that stays.
    pub(crate) fn reconfigure(self: &Arc<Self>, settings: &Arc<Settings>) {
        let (source, reported) = {
            let mut state = lock(&self.state);
            let renamed = Arc::new(settings.naming.rename(&state.source));
            (mem::replace(&mut state.source, renamed), mem::take(&mut state.reported))
        };
        report(&source, reported, [0.0; 2]);
        let has_waiters = self.reschedule(|state, now| {
            state.configure(settings, now);
            state.waiters() > 0
        });
        if has_waiters {
            self.join_round();
        }
    }

    /// Counts a new call, and lets it go if nothing is being held back. Returns when that was.
    #[inline]
    pub(crate) fn admit(self: &Arc<Self>, cost: Cost) -> Result<Instant, MustQueue> {
        if !self.needs_lock.load(Relaxed) {
            return Ok(Instant::now());
        }
        let mut state = lock(&self.state);
        if let Some(shared) = &mut state.shared {
            shared.note_call(cost);
            if !shared.link.is_used() {
                drop(state);
                self.join_round();
                state = lock(&self.state);
            }
        }
        let now = Instant::now();
        let goes =
            state.shared.as_mut().is_none_or(|it| it.first_view.due(&it.link, now).is_none())
                && !self.is_holding.load(Relaxed)
                && state.queue.gate.given.try_take(now, cost);
        if goes { Ok(now) } else { Err(MustQueue) }
    }

    pub(crate) fn attempts_out(&self) -> u64 {
        let ended = self.ended.load(Relaxed);
        self.sent.load(Relaxed).saturating_sub(ended)
    }

    pub(crate) fn note_paced(self: &Arc<Self>) {
        self.backend.get().inspect(|paced| *lock(paced) = Arc::downgrade(self));
    }

    /// Another key of its backend that keeps to a learned rate.
    pub(crate) fn paced_neighbour(self: &Arc<Self>) -> Option<Arc<Self>> {
        let paced = lock(self.backend.get()?).upgrade();
        paced.filter(|it| it.is_pacing.load(Relaxed) && !Arc::ptr_eq(it, self))
    }

    /// Of the attempts that went by the queues.
    pub(crate) fn last_sent(&self) -> Instant {
        lock(&self.state).last_sent
    }

    pub(crate) fn source(&self) -> Arc<Source> {
        Arc::clone(&lock(&self.state).source)
    }

    /// Runs `change` under the lock. Tasks are woken and metrics recorded after it.
    pub(crate) fn step<R>(&self, change: impl FnOnce(&mut State, Instant) -> R) -> R {
        let (mut state, now) = (lock(&self.state), Instant::now());
        if state.queue.len() + state.starving.len() == 0 {
            state.queue.gate.learner.let_go(now);
            state.queue.newest_first = false;
        }
        let result = change(&mut state, now);

        let mut woken = state.queue.take_woken();
        state.pauses.tidy(&mut woken, now);

        state.shared.iter_mut().for_each(|shared| shared.first_view.take_woken(&mut woken));
        let State { settings, pauses, queue, shared, .. } = &*state;
        let Rates { given, learner } = &queue.gate;
        let is_holding =
            queue.len() + state.starving.len() > 0 || !pauses.is_empty() || !learner.is_idle();
        self.is_pacing.store(learner.is_pacing(), Relaxed);
        self.set_holding(is_holding);
        self.needs_lock.store(is_holding || !given.is_empty() || shared.is_some(), Relaxed);

        let hurried = shared.as_ref().filter(|it| it.exchange.is_in_a_hurry(queue.len()));
        let hurried = hurried.map(|shared| Arc::clone(&shared.link));
        let rate = (queue.gate.rate().unwrap_or(0.0) / RATE_STEP).round() * RATE_STEP;
        let gauges = [if settings.has_rate() { state.waiters() as f64 } else { 0.0 }, rate];
        let before = mem::replace(&mut state.reported, gauges);
        let source = (before != gauges).then(|| Arc::clone(&state.source));
        drop(state);

        hurried.inspect(|link| link.hurry());
        source.inspect(|source| report(source, before, gauges));
        woken.into_iter().for_each(Waker::wake);
        result
    }

    fn set_holding(&self, is_holding: bool) {
        match (self.is_holding.swap(is_holding, Relaxed), is_holding) {
            (false, true) => _ = self.holders.fetch_add(1, Relaxed),
            (true, false) => _ = self.holders.fetch_sub(1, Relaxed),
            _ => {}
        }
    }

    /// A step that may move the next turn, which those who wait must then hear of.
    pub(crate) fn reschedule<R>(&self, change: impl FnOnce(&mut State, Instant) -> R) -> R {
        self.step(|state, now| {
            let before = state.queue.next_turn(now);
            let result = change(state, now);
            state.queue.note_change(before, now);
            result
        })
    }

    /// Tells a fleet that the key is in use, and takes the latest view.
    #[cold]
    fn join_round(self: &Arc<Self>) {
        let link = self.reschedule(|State { shared, queue, pauses, .. }, now| {
            let shared = shared.as_mut()?;
            shared.follow(queue, pauses, &shared.link.view(), now);
            Some(Arc::clone(&shared.link))
        });
        link.inspect(|link| link.note_use(Arc::downgrade(self) as Weak<Self>));
    }
}

pub(crate) struct MustQueue;

fn report(source: &Source, before: [f64; 2], now: [f64; 2]) {
    if before != now {
        source
            .emit(Event::CooldownChanged { waiters: now[0] - before[0], rate: now[1] - before[1] });
    }
}

impl Participant for Limiter {
    fn report(&self, _: Instant) -> Option<Report> {
        self.step(|state, now| {
            let attempts = (self.sent.load(Relaxed), state.throttled);
            let has_waiters = state.waiters() > 0;
            let report = state.shared.as_mut()?.report(&state.queue, attempts, now);
            Some(Report { is_needed: report.is_needed || has_waiters, ..report })
        })
    }

    fn hear(&self, view: View) {
        self.reschedule(|State { shared, queue, pauses, settings, .. }, now| {
            if let Some(shared) = shared {
                if settings.learns {
                    shared.learn(&mut queue.gate.learner, &view, self.sent.load(Relaxed), now);
                }
                shared.follow(queue, pauses, &view, now);
                shared.first_view.arrive(&shared.link, now);
            }
        });
    }
}

impl Evict for Limiter {
    fn worth(&self, now: Instant) -> Worth {
        let state = lock(&self.state);
        let queue = &state.queue;
        let in_debt = queue.gate.given.debt(now) > 0.0;
        if state.pauses.end(now).is_some() || state.waiters() > 0 {
            Worth::Protecting
        } else if in_debt || !queue.gate.learner.is_idle() {
            Worth::Suspect
        } else {
            Worth::Healthy
        }
    }
}

impl Drop for Limiter {
    fn drop(&mut self) {
        self.set_holding(false);
        let state = lock(&self.state);
        report(&state.source, state.reported, [0.0; 2]);
    }
}
