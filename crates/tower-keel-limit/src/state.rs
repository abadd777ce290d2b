//! One key's pauses, rates and queues. No clock is read here.

use std::{mem, sync::Arc, time::Duration};

use tower_keel_core::internal::{
    group::Group,
    key::Key,
    telemetry::{Naming, Source},
    time::{Instant, after, scale},
};
use tower_keel_fleet::internal::Sharing;

use crate::{
    Rate,
    fleet::Shared,
    gates::{
        Rates,
        learner::{Learner, Part},
        pause::Hint,
    },
    pauses::Pauses,
    queue::{Gate, Queue, Shut, Ticket},
    share::Share,
};

const DEFAULT_MAX_QUEUE: usize = 100_000;

/// With no `max_wait`, how long a pause may keep the queue standing still.
const STANDSTILL: Duration = Duration::from_secs(60);
/// A learned limit is mostly an LLM API's, whose SDKs wait this long for an answer.
const STANDSTILL_IF_LEARNING: Duration = Duration::from_secs(600);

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

    /// Whether each call is charged to a given rate, or counted for a fleet.
    pub(crate) fn is_charging(&self) -> bool {
        self.has_given_rate() || self.sharing.is_some()
    }

    pub(crate) fn has_given_rate(&self) -> bool {
        self.rate.is_some() || self.token_rate.is_some()
    }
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
    pub(crate) reported: [f64; 2],
}

impl State {
    pub(crate) fn new(key: Option<&Key>, settings: &Arc<Settings>, now: Instant) -> Self {
        let mut state = Self {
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
        state
    }

    pub(crate) fn configure(&mut self, settings: &Arc<Settings>, now: Instant) {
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
