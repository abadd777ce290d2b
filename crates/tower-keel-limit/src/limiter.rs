//! One key's state, and the lock around it.

use std::{
    mem,
    sync::{Arc, OnceLock, Weak},
    task::Waker,
    time::Duration,
};

use tower_keel_core::internal::{
    group::Group,
    key::Key,
    keyed::{Evict, Worth},
    sync::{AtomicBool, AtomicU64, Mutex, Ordering::Relaxed, lock},
    telemetry::{Event, Naming, Source},
    time::{Instant, after, scale},
};
use tower_keel_fleet::internal::{Participant, Report, Sharing, View};

use crate::{
    Rate,
    cost::Cost,
    fleet::Shared,
    gates::{
        Rates,
        learner::{Learner, Part},
        pause::Hint,
    },
    neighbours::Paced,
    pauses::Pauses,
    queue::{Gate, Queue, Shut, Ticket},
    share::Share,
};

const DEFAULT_MAX_QUEUE: usize = 100_000;

/// With no `max_wait`, how long a pause may keep the queue standing still.
const STANDSTILL: Duration = Duration::from_secs(60);
/// A learned limit is mostly an LLM API's, whose SDKs wait this long for an answer.
const STANDSTILL_IF_LEARNING: Duration = Duration::from_secs(600);

/// The gauge of the rate adds up changes. In whole multiples of this, they cancel exactly.
const RATE_STEP: f64 = 1.0 / (1 << 20) as f64;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) rate: Option<Rate>,
    pub(crate) token_rate: Option<Rate>,
    pub(crate) learns: bool,
    pub(crate) max_queue: Option<usize>,
    pub(crate) naming: Naming,
    pub(crate) sharing: Option<Sharing>,
}

impl Settings {
    /// Whether there is a rate to keep to, and not only pauses.
    pub(crate) fn has_rate(&self) -> bool {
        self.learns || self.has_given_rate()
    }

    pub(crate) fn has_given_rate(&self) -> bool {
        self.rate.is_some() || self.token_rate.is_some()
    }
}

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
}

pub(crate) struct State {
    pub(crate) settings: Arc<Settings>,
    pub(crate) source: Arc<Source>,
    pub(crate) pauses: Pauses,
    /// The calls that wait for the next answer, and then go first.
    pub(crate) starving: Queue<Shut>,
    pub(crate) queue: Queue<Rates>,
    pub(crate) shared: Option<Box<Shared>>,
    pub(crate) created: Instant,
    pub(crate) last_sent: Instant,
    pub(crate) last_accepted: Instant,
    pub(crate) throttled: u64,
    /// The attempts that a layer beneath has rejected.
    pub(crate) unsent: u64,
    /// What this key has added to the gauges of the queue and of the rate.
    reported: [f64; 2],
}

impl Limiter {
    pub(crate) fn new(key: Option<&Key>, settings: &Arc<Settings>) -> Self {
        let now = Instant::now();
        let mut state = State {
            settings: Arc::default(),
            source: Arc::new(settings.naming.source(key)),
            queue: Queue::new(Rates::default(), now),
            shared: None,
            created: now,
            throttled: 0,
            unsent: 0,
            last_sent: now,
            last_accepted: now,
            pauses: Pauses::default(),
            starving: Queue::new(Shut, now),
            reported: [0.0; 2],
        };
        state.configure(settings, now);
        let is_charging = settings.has_given_rate() || settings.sharing.is_some();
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
        self.is_holding.store(is_holding, Relaxed);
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

impl State {
    fn configure(&mut self, settings: &Arc<Settings>, now: Instant) {
        let (old, gates) =
            (mem::replace(&mut self.settings, Arc::clone(settings)), &mut self.queue.gate);

        gates.given.configure([settings.rate, settings.token_rate], now);
        if old.learns && !settings.learns {
            gates.learner = Learner::default();
        }
        if old.sharing != settings.sharing {
            let key = self.source.key().map(|key| &**key);
            let link = settings.sharing.as_ref().map(|sharing| sharing.link("cooldown", key));
            self.shared = link.map(|link| Box::new(Shared::new(link, now)));
            gates.learner.part = Part::default();
            gates.given.set_share(Share::WHOLE, now);
        }
    }

    /// Takes in a `hint` to `group`, after `sent` attempts. Returns the end of its pause, if there is one.
    pub(crate) fn hear_hint(
        &mut self,
        group: Group,
        hint: Hint,
        sent: u64,
        now: Instant,
    ) -> Option<Instant> {
        let (_, queue) = self.pauses.place(group, sent, now);
        queue.gate.spreads = self.queue.gate.leave_spacing_to_pauses();
        let before = queue.gate.end(now);
        queue.reschedule(now, |pause| pause.hear(hint, now));
        let end = queue.gate.end(now)?;
        // Probes would else renew the others' pause each time that they have refuted it.
        if let Some(shared) = self.shared.as_mut().filter(|_| before.is_none() && !hint.is_rest)
            && shared.exchange.paused(end)
        {
            shared.link.send_pause(end, now);
        }
        Some(end)
    }

    /// With no `max_wait`, the latest end of a pause that a call waits for, if it has waited `since`.
    pub(crate) fn end_of_standstill(&self, since: Instant) -> Instant {
        after(
            since.max(self.last_accepted),
            if self.settings.learns { STANDSTILL_IF_LEARNING } else { STANDSTILL },
        )
    }

    /// When a call with this `ticket` would go, by the learned rate too. That is a guess, so it only serves to
    /// compare two queues, and as advice.
    pub(crate) fn likely_turn(&self, ticket: &Ticket, now: Instant) -> Instant {
        let (learner, cost) = (&self.queue.gate.learner, ticket.cost);
        let joins_last = !self.queue.has_lower_priority_than(ticket.priority());
        let ahead = if joins_last { self.waiters() } else { 0 };
        let seconds = learner.accepted_rate().map_or(0.0, |rate| ahead as f64 / rate);
        let start = learner.opens(self.pauses.end(now).unwrap_or(now), cost);
        after(start, scale(Duration::from_secs(1), seconds))
            .max(self.queue.soonest_turn(cost, joins_last, now))
    }

    /// Whether it has no pause and no rate to keep to.
    pub(crate) fn knows_no_limit(&self, now: Instant) -> bool {
        !self.queue.gate.has_rate() && self.pauses.end(now).is_none()
    }

    /// A caller has given up for the time that the queue took.
    pub(crate) fn note_crowding(&mut self) {
        (self.queue.newest_first, self.queue.gate.learner.is_crowded) = (true, true);
    }

    pub(crate) fn waiters(&self) -> usize {
        self.queue.len() + self.pauses.waiters() + self.starving.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        let default = self.settings.has_rate().then_some(DEFAULT_MAX_QUEUE);
        self.settings.max_queue.or(default).is_some_and(|limit| self.waiters() >= limit)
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
        let state = lock(&self.state);
        report(&state.source, state.reported, [0.0; 2]);
    }
}
