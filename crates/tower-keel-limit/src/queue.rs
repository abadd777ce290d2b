//! The calls that wait in front of a gate, in order. No clock is read here.
//!
//! No task hands out turns. The first in the queue keeps a timer, passes the gate when it is polled, and
//! wakes the next. So a call is charged at the moment that it goes, however late it is polled.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
    task::Waker,
    time::Duration,
};

use tower_keel_core::{
    Priority,
    internal::time::{Instant, after},
};

use crate::cost::{Cost, TotalCost};

/// If the first has not come this long after its turn, nobody is polling it, and others may go ahead.
const GRACE: Duration = Duration::from_secs(1);
/// If the next turn moves further than this at once, all who wait ask whether they still can.
const LONG_DELAY: Duration = Duration::from_secs(10);

/// Timers fire up to a few milliseconds late, which would cost a fast rate much of its turns. So a
/// turn that comes within `FAST_GAP` of the last counts from when it was due.
const TIMER_LATENESS: Duration = Duration::from_millis(5);
const FAST_GAP: Duration = Duration::from_millis(50);

/// Decides when the next call may go.
pub(crate) trait Gate {
    /// The earliest time, from `start` on, at which a call of this `cost` may go.
    fn opens(&self, start: Instant, cost: Cost) -> Instant;

    /// Takes note of a call that goes.
    fn pass(&mut self, passage: Passage);
}

/// For a queue that calls leave only by being handed on.
#[derive(Debug)]
pub(crate) struct Shut;

impl Gate for Shut {
    fn opens(&self, start: Instant, _: Cost) -> Instant {
        after(start, Duration::MAX)
    }

    fn pass(&mut self, _: Passage) {}
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Passage {
    pub(crate) at: Instant,
    pub(crate) cost: Cost,
    /// How long the call could have waited.
    pub(crate) latest: Instant,
    /// How many others wait.
    pub(crate) waiters: usize,
}

/// A call as the queue knows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    place: Place,
    pub(crate) cost: Cost,
    /// The end of its wait.
    pub(crate) latest: Instant,
}

impl Ticket {
    pub(crate) fn priority(&self) -> Priority {
        self.place.0.0
    }
}

/// Its priority, its rank among those who have jumped the queue, when the call first joined, so that a throttled one
/// keeps its place, and a serial number.
type Place = (Reverse<Priority>, Reverse<u64>, Instant, u64);

#[derive(Debug)]
pub(crate) struct Queue<G> {
    pub(crate) gate: G,
    /// Callers give up before their answer comes. In order, each would be sent just as its time runs out.
    pub(crate) newest_first: bool,
    /// The waker and the cost of each.
    waiters: BTreeMap<Place, (Waker, Cost)>,
    /// Those who have lost their place in a full queue, and have yet to hear of it.
    displaced: BTreeSet<Place>,
    issued: u64,
    total_cost: TotalCost,
    /// When the first was last told to set its timer.
    first_since: Instant,
    last_turn: Option<Instant>,
    /// To be woken once the lock is released.
    woken: Vec<Waker>,
}

impl<G: Gate> Queue<G> {
    pub(crate) fn new(gate: G, now: Instant) -> Self {
        let (waiters, woken) = (BTreeMap::new(), Vec::new());
        Self {
            gate,
            newest_first: false,
            waiters,
            displaced: BTreeSet::new(),
            issued: 0,
            total_cost: TotalCost::default(),
            first_since: now,
            last_turn: None,
            woken,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(crate) fn total_cost(&self) -> TotalCost {
        self.total_cost
    }

    pub(crate) fn first_cost(&self) -> Option<Cost> {
        self.waiters.first_key_value().map(|(_, &(_, cost))| cost)
    }

    /// When the first is due.
    pub(crate) fn next_turn(&self, now: Instant) -> Instant {
        self.gate.opens(now, self.first_cost().unwrap_or_default())
    }

    pub(crate) fn issue(
        &mut self,
        priority: Priority,
        since: Instant,
        cost: Cost,
        latest: Instant,
    ) -> Ticket {
        self.issued += 1;
        let rank = if self.newest_first { self.issued } else { 0 };
        Ticket { place: (Reverse(priority), Reverse(rank), since, self.issued), cost, latest }
    }

    pub(crate) fn is_first(&self, ticket: &Ticket) -> bool {
        self.waiters.first_key_value().is_none_or(|(first, _)| ticket.place <= *first)
    }

    pub(crate) fn is_last(&self, ticket: &Ticket) -> bool {
        self.waiters.last_key_value().is_none_or(|(last, _)| ticket.place >= *last)
    }

    pub(crate) fn has_lower_priority_than(&self, priority: Priority) -> bool {
        self.waiters.last_key_value().is_some_and(|(last, _)| last.0.0 < priority)
    }

    /// Frees a place in a full queue for `ticket`, if the last in it has a lower priority.
    pub(crate) fn make_room(&mut self, ticket: &Ticket) -> bool {
        let last = self.has_lower_priority_than(ticket.priority()).then(|| self.waiters.pop_last());
        let Some((place, (waker, cost))) = last.flatten() else { return false };
        self.total_cost -= cost;
        self.displaced.insert(place);
        self.woken.push(waker);
        true
    }

    pub(crate) fn is_displaced(&self, ticket: &Ticket) -> bool {
        self.displaced.contains(&ticket.place)
    }

    /// Lets the call through the gate, if that is open and nobody is ahead.
    pub(crate) fn try_pass(&mut self, ticket: &Ticket, now: Instant) -> bool {
        if !self.is_first(ticket) {
            if now < after(self.next_turn(self.first_since), GRACE) {
                return false;
            }
            self.remove_those_ahead(ticket, now);
        }
        let last_turn = self.last_turn.filter(|_| self.waiters.contains_key(&ticket.place));
        let start = now.checked_sub(TIMER_LATENESS).unwrap_or(now);
        let due = self.gate.opens(last_turn.map_or(now, |last| last.max(start)), ticket.cost);
        if due > now {
            return false;
        }
        let at = if last_turn.is_some_and(|last| due < after(last, FAST_GAP)) { due } else { now };
        self.leave(ticket, now);
        let Ticket { cost, latest, .. } = *ticket;
        self.gate.pass(Passage { at, cost, latest, waiters: self.len() });
        self.last_turn = Some(at);
        true
    }

    pub(crate) fn leave(&mut self, ticket: &Ticket, now: Instant) {
        self.displaced.remove(&ticket.place);
        let was_first = self.is_first(ticket);
        if let Some((_, cost)) = self.waiters.remove(&ticket.place) {
            self.total_cost -= cost;
            if was_first {
                self.wake_first(now);
            }
        }
    }

    /// Waits in the queue. Returns when to look again, where its turn is not `foreseen` before then, and it has
    /// been waiting `since`.
    pub(crate) fn wait(
        &mut self,
        ticket: &Ticket,
        waker: &Waker,
        (since, foreseen): (Instant, Instant),
        now: Instant,
    ) -> Instant {
        if self.waiters.insert(ticket.place, (waker.clone(), ticket.cost)).is_none() {
            self.total_cost += ticket.cost;
        }
        let turn = self.next_turn(now);
        if self.is_first(ticket) {
            self.first_since = now;
            return turn;
        }
        // In case nobody polls the first, the last looks now and then, and the others once their turn is overdue.
        let due = if self.is_last(ticket) { turn } else { turn.max(foreseen) };
        after(due, GRACE.max(now - since))
    }

    /// Runs a `change` that may move the next turn, which those who wait must then hear of.
    pub(crate) fn reschedule<R>(&mut self, now: Instant, change: impl FnOnce(&mut G) -> R) -> R {
        let before = self.next_turn(now);
        let result = change(&mut self.gate);
        self.note_change(before, now);
        result
    }

    /// The next turn was due `before`, and may have moved.
    pub(crate) fn note_change(&mut self, before: Instant, now: Instant) {
        match self.next_turn(now) {
            next if next > after(before, LONG_DELAY) => self.wake_all(now),
            next if next < before => self.wake_first(now),
            _ => {}
        }
    }

    pub(crate) fn has(&self, ticket: &Ticket) -> bool {
        self.waiters.contains_key(&ticket.place)
    }

    /// Moves the first to its place in the `other` queue, and wakes it.
    pub(crate) fn hand_first_to(&mut self, other: &mut Queue<impl Gate>, now: Instant) {
        let Some((place, (waker, cost))) = self.waiters.pop_first() else { return };
        self.total_cost -= cost;
        other.wait(&Ticket { place, cost, latest: now }, &waker, (now, now), now);
        other.woken.push(waker);
    }

    /// Has the first set its timer anew.
    pub(crate) fn wake_first(&mut self, now: Instant) {
        self.first_since = now;
        self.woken.extend(self.waiters.values().next().map(|(waker, _)| waker.clone()));
    }

    pub(crate) fn wake_all(&mut self, now: Instant) {
        self.first_since = now;
        self.woken.extend(self.waiters.values().map(|(waker, _)| waker.clone()));
    }

    pub(crate) fn take_woken(&mut self) -> Vec<Waker> {
        mem::take(&mut self.woken)
    }

    /// They keep their tickets, so each is back in its place once it is polled.
    fn remove_those_ahead(&mut self, ticket: &Ticket, now: Instant) {
        let behind = self.waiters.split_off(&ticket.place);
        for (waker, cost) in mem::replace(&mut self.waiters, behind).into_values() {
            self.total_cost -= cost;
            self.woken.push(waker);
        }
        self.wake_first(now);
    }
}
