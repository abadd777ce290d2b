//! One key's state, and the lock around it.

use std::{mem, task::Waker, time::Duration};

use tower_keel_core::{
    Priority,
    internal::{
        group::Kind,
        keyed::{Evict, Worth},
        sync::{Mutex, lock},
        telemetry::{Event, Source},
        time::Instant,
    },
};

use super::impatience::Impatience;
use crate::{
    gates::{
        adaptive::{Adaptive, Started},
        permits::Permits,
    },
    queue::Queue,
};

/// A wait is not held against the queue before this, or before the usual latency.
const SHORT_WAIT: Duration = Duration::from_millis(100);

pub(super) struct Limiter {
    pub(super) source: Source,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) queue: Queue<Permits>,
    pub(super) impatience: Impatience,
    /// These two are by priority.
    pub(super) waiting: [usize; 3],
    pub(super) shed: [u64; 3],
    last_waiter: Instant,
    reported_limit: Option<usize>,
}

impl Limiter {
    pub(super) fn new(source: Source, max: Option<usize>) -> Self {
        let now = Instant::now();
        let permits = Permits { max, in_flight: [0; 3], adaptive: Adaptive::new(now) };
        let state = State {
            queue: Queue::new(permits, now),
            impatience: Impatience::default(),
            waiting: [0; 3],
            shed: [0; 3],
            last_waiter: now,
            reported_limit: None,
        };
        Self { source, state: Mutex::new(state) }
    }

    /// Runs `change` under the lock. Tasks are woken and metrics recorded after it.
    pub(super) fn step<R>(&self, change: impl FnOnce(&mut State, Instant) -> R) -> R {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let (was_open, before) = (state.queue.gate.is_open(), state.calls());
        state.advance(now);
        let result = change(&mut state, now);
        if !was_open && state.queue.gate.is_open() {
            state.queue.wake_first(now);
        }
        let (woken, after, to) =
            (state.queue.take_woken(), state.calls(), state.queue.gate.limit());
        let from = mem::replace(&mut state.reported_limit, to);
        drop(state);

        if from != to {
            self.source.emit(Event::LimitChanged { from, to });
        }
        for priority in Priority::ALL {
            let change = |of: usize| {
                after[of][priority as usize] as f64 - before[of][priority as usize] as f64
            };
            let (in_flight, waiting) = (change(0), change(1));
            if in_flight != 0.0 || waiting != 0.0 {
                self.source.emit(Event::CallsChanged { priority, in_flight, waiting });
            }
        }
        woken.into_iter().for_each(Waker::wake);
        result
    }
}

impl State {
    fn calls(&self) -> [[usize; 3]; 2] {
        [self.queue.gate.in_flight, self.waiting]
    }

    fn advance(&mut self, now: Instant) {
        let has_waiters = self.queue.len() > 0;
        let Permits { adaptive, in_flight, .. } = &mut self.queue.gate;
        adaptive.has_ranks = in_flight.iter().filter(|calls| **calls > 0).count() > 1;
        adaptive.advance(has_waiters, now);
        if has_waiters {
            self.last_waiter = now;
        } else if now - self.last_waiter > adaptive.term() {
            self.impatience = Impatience::default();
        }
    }

    /// Whether a call of this `kind` may go without a look at the queue.
    pub(super) fn has_room_for(&self, kind: Kind) -> bool {
        let permits = &self.queue.gate;
        match self.queue.len() {
            0 if permits.is_open() => true,
            // Those who wait for room below the `max` are not overtaken.
            _ => {
                permits.is_below_max() && !permits.is_open() && permits.adaptive.is_bystander(kind)
            }
        }
    }

    pub(super) fn start(&mut self, kind: Kind, priority: Priority, now: Instant) -> Started {
        self.queue.gate.in_flight[priority as usize] += 1;
        self.queue.gate.adaptive.start(kind, now)
    }

    pub(super) fn short_wait(&self) -> Duration {
        self.queue.gate.adaptive.latency().max(SHORT_WAIT)
    }

    /// A call that was queued at `since` has lost its caller, or has run out of time.
    pub(super) fn note_left(&mut self, priority: Priority, since: Instant, now: Instant) {
        if now - since >= self.short_wait() {
            self.impatience.note_left(priority, now - since, now);
        }
    }
}

impl Evict for Limiter {
    fn worth(&self, _: Instant) -> Worth {
        let state = lock(&self.state);
        let is_busy = state.calls() != [[0; 3]; 2];
        if is_busy && state.queue.gate.limit().is_some() {
            Worth::Protecting
        } else {
            Worth::Healthy
        }
    }
}

impl Drop for Limiter {
    fn drop(&mut self) {
        if let from @ Some(_) = lock(&self.state).reported_limit {
            self.source.emit(Event::LimitChanged { from, to: None });
        }
    }
}
