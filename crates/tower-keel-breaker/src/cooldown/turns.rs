//! Giving the callers in a key's queue their turns. No clock is read here.
//!
//! There is no task to do that. Whoever is polled gives out the turns that are due, and the first in
//! the queue keeps a timer for the next.

use std::{task::Waker, time::Duration};

use tower_keel_core::internal::time::{Instant, after, scale};

use super::{
    fleet::Member,
    pace::{Given, Pace},
    pause::{LONGEST_PAUSE, Pause},
    queue::{End, Queue, Ticket, Waiter},
};

/// Timers fire up to a few milliseconds late, which would cost a fast rate much of its turns. So a
/// turn that comes within `FAST_GAP` of the last counts from when it was due.
const TIMER_LATENESS: Duration = Duration::from_millis(5);
const FAST_GAP: Duration = Duration::from_millis(50);

/// All of a key's state that is behind its lock.
#[derive(Debug, Default)]
pub(super) struct Turns {
    pub(super) pause: Pause,
    pub(super) pace: Pace,
    pub(super) queue: Queue,
    /// If a fleet shares the key.
    pub(super) member: Option<Box<Member>>,
    /// Turns that were given to requests which their sender is about to make anew.
    reserved: usize,
    last_turn: Option<Instant>,
    /// To be woken once the lock is released.
    pub(super) woken: Vec<Waker>,
}

/// What a step may depend on.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub(super) given: Option<&'a Given>,
    pub(super) now: Instant,
}

impl Turns {
    pub(super) fn new(member: Option<Box<Member>>) -> Self {
        Self { member, ..Self::default() }
    }

    /// Pauses as the server has asked. Returns the end of the pause.
    pub(super) fn pause_for(&mut self, hint: Duration, now: Instant) -> Instant {
        let asked = after(now, hint.min(LONGEST_PAUSE));
        self.member.iter_mut().for_each(|member| member.paused(asked));
        self.pause.extend(now, hint)
    }

    pub(super) fn waiters(&self) -> usize {
        self.queue.len() + self.pause.waiters()
    }

    /// The earliest that a call of this `cost` can have the next turn, if that is after `start`.
    pub(super) fn due(&self, given: Option<&Given>, start: Instant, cost: u64) -> Instant {
        let start = self.pace.due().max(self.pause.end(start)).map_or(start, |due| due.max(start));
        given.map_or(start, |given| given.due(start, cost))
    }

    /// The earliest that a call of this `cost` can expect a turn, if it joins the queue now.
    pub(super) fn expected_turn(&self, moment: Moment<'_>, cost: u64) -> Instant {
        self.turn_at(self.pace.expected_rate(), moment, cost)
    }

    /// The same at the present rate, however unsure that is. It serves to compare two queues.
    pub(super) fn likely_turn(&self, moment: Moment<'_>, cost: u64) -> Instant {
        self.turn_at(self.pace.rate(), moment, cost)
    }

    fn turn_at(&self, rate: Option<f64>, Moment { given, now }: Moment<'_>, cost: u64) -> Instant {
        let start = self.due(None, now, cost);
        let calls = self.queue.len() as f64;
        let seconds = rate.map_or(0.0, |rate| calls / rate);
        let learned = after(start, scale(Duration::from_secs(1), seconds));
        given.map_or(learned, |given| {
            given.soonest(start, now, self.queue.total_cost(), cost).max(learned)
        })
    }

    /// Takes a turn without queueing, if one is due and nobody is ahead.
    pub(super) fn try_take(&mut self, moment: Moment<'_>, cost: u64) -> bool {
        let Moment { given, now } = moment;
        let is_taken = self.queue.len() == 0
            && self.due(None, now, cost) <= now
            && given.is_none_or(|given| given.try_take(now, cost));
        if is_taken {
            self.pace.take(now);
            self.last_turn = Some(now);
        }
        is_taken
    }

    pub(super) fn reserve(&mut self) {
        self.reserved += 1;
    }

    pub(super) fn claim_reserved(&mut self) -> bool {
        self.reserved.checked_sub(1).map(|left| self.reserved = left).is_some()
    }

    pub(super) fn join(&mut self, end: End, waiter: Waiter, now: Instant) -> Ticket {
        self.pace.note_needed(now);
        self.queue.join(end, waiter)
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        let was_first = self.is_first(ticket);
        self.queue.remove(ticket);
        if was_first {
            self.wake_first();
        }
    }

    pub(super) fn is_first(&self, ticket: Ticket) -> bool {
        self.queue.first().is_some_and(|(first, _)| first == ticket)
    }

    /// Gives out the turns that are due, and tells whether there were any.
    pub(super) fn give_out(&mut self, Moment { given, now }: Moment<'_>) -> bool {
        let before = self.queue.len();
        while let Some((ticket, &Waiter { cost, .. })) = self.queue.first() {
            let start = now.checked_sub(TIMER_LATENESS).unwrap_or(now);
            let due = self.due(given, self.last_turn.map_or(now, |last| last.max(start)), cost);
            if due > now {
                break;
            }
            let is_fast = self.last_turn.is_some_and(|last| due < after(last, FAST_GAP));
            let at = if is_fast { due } else { now };
            given.inspect(|given| given.take(at, cost));
            self.pace.take(at);
            self.pace.note_needed(now);
            self.last_turn = Some(at);
            self.woken.extend(self.queue.remove(ticket).map(|waiter| waiter.waker));
        }
        let gave = self.queue.len() < before;
        if gave {
            self.wake_first();
        }
        gave
    }

    /// When the first in the queue is due.
    pub(super) fn next_turn(&self, Moment { given, now }: Moment<'_>) -> Instant {
        self.due(given, now, self.queue.first().map_or(0, |(_, first)| first.cost))
    }

    /// The same, if this process's share of a fleet's rate grows as much as it can.
    pub(super) fn soonest_turn(&self, Moment { given, now }: Moment<'_>) -> Instant {
        let cost = self.queue.first().map_or(0, |(_, first)| first.cost);
        let start = self.due(None, now, cost);
        given.map_or(start, |given| given.soonest(start, now, 0, cost))
    }

    /// Has the first in the queue set its timer anew.
    pub(super) fn wake_first(&mut self) {
        self.woken.extend(self.queue.first().map(|(_, first)| first.waker.clone()));
    }

    pub(super) fn wake_all(&mut self) {
        self.woken.extend(self.queue.wakers());
    }
}
