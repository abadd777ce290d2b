//! One key's state, and the lock around it.

use std::{
    mem,
    sync::{Arc, Weak},
    task::Waker,
    time::Duration,
};

use tower_keel_core::internal::{
    key::Key,
    keyed::{Evict, Worth},
    sync::{AtomicBool, AtomicU64, Mutex, Ordering::Relaxed, lock},
    telemetry::{Event, Naming, Source},
    time::{Instant, after},
};
use tower_keel_fleet::internal::{LONGEST_PAUSE, Participant, Report, Sharing, View};

use crate::{
    Rate,
    fleet::Shared,
    gates::{
        Gates,
        given::Given,
        learner::{Learner, Stamp},
    },
    queue::Queue,
    share::Share,
};

const DEFAULT_MAX_QUEUE: usize = 100_000;

/// If the next turn moves further than this at once, all who wait ask whether they still can.
const LONG_DELAY: Duration = Duration::from_secs(10);

/// The gauge of the rate adds up changes. In whole multiples of this, they cancel exactly.
const RATE_STEP: f64 = 1.0 / (1 << 20) as f64;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) rate: Option<Rate>,
    pub(crate) learns: bool,
    pub(crate) max_queue: Option<usize>,
    pub(crate) naming: Naming,
    pub(crate) sharing: Option<Sharing>,
}

impl Settings {
    /// Whether there is a rate to keep to, and not only pauses.
    pub(crate) fn has_rate(&self) -> bool {
        self.learns || self.rate.is_some()
    }
}

pub(crate) struct Limiter {
    state: Mutex<State>,
    /// There is a queue, a pause or a learned rate. This and the next three mirror the state.
    pub(crate) is_holding: AtomicBool,
    /// That, or each call is charged to a given rate or counted for a fleet. It is one flag, since a
    /// call could read two between their stores.
    needs_lock: AtomicBool,
    has_rate: AtomicBool,
    pub(crate) learns: AtomicBool,
    /// The attempts so far, which are counted only with a rate.
    pub(crate) sent: AtomicU64,
    pub(crate) has_accepted: AtomicBool,
}

pub(crate) struct State {
    pub(crate) settings: Arc<Settings>,
    pub(crate) source: Arc<Source>,
    pub(crate) queue: Queue<Gates>,
    pub(crate) shared: Option<Box<Shared>>,
    pub(crate) created: Instant,
    pub(crate) throttled: u64,
    /// What this key has added to the gauges of the queue and of the rate.
    reported: [f64; 2],
}

impl Limiter {
    pub(crate) fn new(key: Option<&Key>, settings: &Arc<Settings>) -> Self {
        let now = Instant::now();
        let mut state = State {
            settings: Arc::default(),
            source: Arc::new(settings.naming.source(key)),
            queue: Queue::new(Gates::default(), now),
            shared: None,
            created: now,
            throttled: 0,
            reported: [0.0; 2],
        };
        state.configure(settings, now);
        let is_charging = settings.rate.is_some() || settings.sharing.is_some();
        Self {
            // So that the first call takes a whole step, which sets the gauges.
            is_holding: AtomicBool::new(is_charging),
            needs_lock: AtomicBool::new(is_charging),
            has_rate: AtomicBool::new(settings.has_rate()),
            learns: AtomicBool::new(settings.learns),
            sent: AtomicU64::new(0),
            has_accepted: AtomicBool::new(false),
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
            self.has_rate.store(settings.has_rate(), Relaxed);
            self.learns.store(settings.learns, Relaxed);
            state.queue.len() > 0
        });
        if has_waiters {
            self.join_round();
        }
    }

    /// Counts a new call, and lets it go if nothing is being held back. Returns when that was, if it has
    /// read the clock.
    #[inline]
    pub(crate) fn admit(self: &Arc<Self>, cost: u64) -> Result<Option<Instant>, MustQueue> {
        if !self.needs_lock.load(Relaxed) {
            return Ok(None);
        }
        let mut state = lock(&self.state);
        if let Some(shared) = &mut state.shared {
            shared.asked = shared.asked.saturating_add(cost);
            if !shared.link.is_used() {
                drop(state);
                self.join_round();
                state = lock(&self.state);
            }
        }
        let (now, given) = (Instant::now(), state.queue.gate.given.as_mut());
        let goes = !self.is_holding.load(Relaxed) && given.is_none_or(|it| it.try_take(now, cost));
        if goes { Ok(Some(now)) } else { Err(MustQueue) }
    }

    /// Counts an attempt that is being sent, if there is a rate.
    #[inline]
    pub(crate) fn stamp(&self, now: Option<Instant>) -> Option<Stamp> {
        self.has_rate.load(Relaxed).then(|| Stamp {
            number: self.sent.fetch_add(1, Relaxed) + 1,
            at: now.unwrap_or_else(Instant::now),
        })
    }

    pub(crate) fn source(&self) -> Arc<Source> {
        Arc::clone(&lock(&self.state).source)
    }

    /// Runs `change` under the lock. Tasks are woken and metrics recorded after it.
    pub(crate) fn step<R>(&self, change: impl FnOnce(&mut State, Instant) -> R) -> R {
        let (mut state, now) = (lock(&self.state), Instant::now());
        if state.queue.len() == 0 {
            state.queue.gate.learner.let_go(now);
            state.queue.gate.pause.note_nobody_waits(now);
        }
        let result = change(&mut state, now);

        let State { settings, queue, shared, .. } = &*state;
        let Gates { pause, given, learner } = &queue.gate;
        let is_holding = queue.len() > 0 || pause.end(now).is_some() || !learner.is_idle();
        self.is_holding.store(is_holding, Relaxed);
        self.needs_lock.store(is_holding || given.is_some() || shared.is_some(), Relaxed);

        let hurried = shared.as_ref().filter(|it| it.exchange.is_in_a_hurry(queue.len()));
        let hurried = hurried.map(|shared| Arc::clone(&shared.link));
        let rate = (queue.gate.rate().unwrap_or(0.0) / RATE_STEP).round() * RATE_STEP;
        let gauges = [if settings.has_rate() { queue.len() as f64 } else { 0.0 }, rate];
        let before = mem::replace(&mut state.reported, gauges);
        let source = (before != gauges).then(|| Arc::clone(&state.source));
        let woken = state.queue.take_woken();
        drop(state);

        hurried.inspect(|link| link.hurry());
        source.inspect(|source| report(source, before, gauges));
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// A step that may move the next turn, which those who wait must then hear of.
    pub(crate) fn reschedule<R>(&self, change: impl FnOnce(&mut State, Instant) -> R) -> R {
        self.step(|state, now| {
            let before = state.queue.next_turn(now);
            let result = change(state, now);
            match state.queue.next_turn(now) {
                next if next > after(before, LONG_DELAY) => state.queue.wake_all(now),
                next if next < before => state.queue.wake_first(now),
                _ => {}
            }
            result
        })
    }

    /// Tells a fleet that the key is in use, and takes the latest view.
    #[cold]
    fn join_round(self: &Arc<Self>) {
        let link = self.reschedule(|State { shared, queue, settings, .. }, now| {
            let shared = shared.as_mut()?;
            shared.follow(queue, settings.learns, &shared.link.view(), now);
            Some(Arc::clone(&shared.link))
        });
        link.inspect(|link| link.note_use(Arc::downgrade(self) as Weak<Self>));
    }
}

pub(crate) struct MustQueue;

impl State {
    fn configure(&mut self, settings: &Arc<Settings>, now: Instant) {
        let (old, gates) =
            (mem::replace(&mut self.settings, Arc::clone(settings)), &mut self.queue.gate);
        gates.pause.spreads = !settings.has_rate();
        match (&mut gates.given, settings.rate) {
            (Some(given), Some(rate)) => given.set_rate(rate, now),
            (given, rate) => *given = rate.map(|rate| Given::new(rate, now)),
        }
        if old.learns && !settings.learns {
            gates.learner = Learner::default();
        }
        if old.sharing != settings.sharing {
            let key = self.source.key().map(|key| &**key);
            let link = settings.sharing.as_ref().map(|sharing| sharing.link("cooldown", key));
            self.shared = link.map(|link| Box::new(Shared::new(link, now)));
            gates.learner.joint = None;
            gates.given.iter_mut().for_each(|given| given.set_share(Share::WHOLE, now));
        }
    }

    /// Pauses as the server has asked. Returns the end of the pause.
    pub(crate) fn pause_for(&mut self, hint: Duration, now: Instant) -> Instant {
        let asked = after(now, hint.min(LONGEST_PAUSE));
        self.shared.iter_mut().for_each(|shared| shared.exchange.paused(asked));
        self.queue.gate.pause.extend(now, hint)
    }

    pub(crate) fn is_full(&self) -> bool {
        let default = self.settings.has_rate().then_some(DEFAULT_MAX_QUEUE);
        self.settings.max_queue.or(default).is_some_and(|limit| self.queue.len() >= limit)
    }
}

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
            let given = state.settings.rate.map(Rate::as_per_second);
            Some(state.shared.as_mut()?.report(&state.queue, given, attempts, now))
        })
    }

    fn hear(&self, view: View) {
        self.reschedule(|State { shared, queue, settings, .. }, now| {
            if let Some(shared) = shared {
                shared.learn(&mut queue.gate, &view, now);
                shared.follow(queue, settings.learns, &view, now);
            }
        });
    }
}

impl Evict for Limiter {
    fn worth(&self, now: Instant) -> Worth {
        let queue = &lock(&self.state).queue;
        let in_debt = queue.gate.given.as_ref().is_some_and(|given| given.debt(now) > 0.0);
        if queue.gate.resumes(now) > now || queue.len() > 0 {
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
        let state = lock(&self.state);
        report(&state.source, state.reported, [0.0; 2]);
    }
}
