//! A call that waits for a permit.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::time::Sleep;
use tower_keel_core::{
    Priority, RejectReason, Rejected,
    internal::{
        group::Kind,
        scope,
        telemetry::Event,
        time::{Instant, after},
    },
};

use super::{
    limiter::{Limiter, State},
    permit::Permit,
};
use crate::{cost::Cost, gates::adaptive::Started, held::poll_sleep, queue::Ticket};

/// The shortest wait that `Retry-After` can ask for. A waiter also looks this often, in case nobody polls the first.
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub(super) max_wait: Duration,
    pub(super) max_queue: usize,
}

pub(super) struct Wait {
    limiter: Arc<Limiter>,
    kind: Kind,
    priority: Priority,
    bounds: Bounds,
    since: Instant,
    /// It has one while it counts as waiting.
    ticket: Option<Ticket>,
    has_stayed: bool,
    timer: Option<Pin<Box<Sleep>>>,
}

enum Next {
    Go(Started),
    Sleep(Instant),
    Shed,
}

impl Wait {
    pub(super) fn new(
        limiter: Arc<Limiter>,
        kind: Kind,
        priority: Priority,
        bounds: Bounds,
    ) -> Self {
        Self {
            limiter,
            kind,
            priority,
            bounds,
            since: Instant::now(),
            ticket: None,
            has_stayed: false,
            timer: None,
        }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Rejected>> {
        let limiter = Arc::clone(&self.limiter);
        loop {
            match limiter.step(|state, now| self.decide(state, cx.waker(), now)) {
                Next::Go(call) => {
                    let queued_since = self.timer.is_some().then_some(self.since);
                    return Poll::Ready(Ok(Permit::new(
                        limiter,
                        call,
                        self.priority,
                        queued_since,
                    )));
                }
                Next::Sleep(until) => ready!(poll_sleep(&mut self.timer, until, cx)),
                Next::Shed => {
                    limiter.source.emit(Event::Shed(self.priority));
                    return Poll::Ready(Err(Rejected::new(RejectReason::Overloaded, SECOND)));
                }
            }
        }
    }

    fn decide(&mut self, state: &mut State, waker: &Waker, now: Instant) -> Next {
        let (is_new, priority) = (self.ticket.is_none(), self.priority);

        let ticket = *self.ticket.get_or_insert_with(|| {
            let latest = after(self.since, self.bounds.max_wait);
            state.waiting[priority as usize] += 1;
            state.queue.newest_first = state.impatience.puts_newest_first(priority, now);
            state.queue.issue(
                priority,
                self.since,
                Cost::ONE_CALL,
                scope::deadline().map_or(latest, |it| it.min(latest)),
            )
        });
        let stays_at = state.impatience.stays_at(priority, self.since).filter(|_| !self.has_stayed);
        if stays_at.is_some_and(|at| at <= now) {
            self.has_stayed = true;
            state.impatience.note_stayed(priority);
        }
        // A bulkhead that is full says nothing of the server.
        let is_shedding = !self.has_stayed
            && state.impatience.sheds(priority, now)
            && state.queue.gate.adaptive.limit().is_some();
        let wait = if is_shedding { state.short_wait() } else { Duration::MAX };
        let latest = ticket.latest.min(after(self.since, wait));

        let is_out = !is_new && now >= ticket.latest || state.queue.is_displaced(&ticket);
        if !is_out && state.queue.try_pass(&ticket, now) {
            self.leave(state, now);
            return Next::Go(state.start(self.kind, priority, now));
        }
        let is_full = is_new && state.queue.len() >= self.bounds.max_queue;
        if is_out || now >= latest || is_full && !state.queue.make_room(&ticket) {
            self.leave(state, now);
            state.shed[priority as usize] += 1;
            if now >= ticket.latest {
                state.note_left(priority, self.since, now);
            }
            return Next::Shed;
        }
        let next_look = after(now, SECOND.max(now - self.since)).min(latest);
        state.queue.wait(&ticket, waker, (self.since, now), now);
        let next_change =
            state.queue.gate.adaptive.next_change().filter(|_| state.queue.is_first(&ticket));
        Next::Sleep(
            [next_change, stays_at]
                .into_iter()
                .flatten()
                .filter(|at| *at > now)
                .fold(next_look, Instant::min),
        )
    }

    fn leave(&mut self, state: &mut State, now: Instant) {
        if let Some(ticket) = self.ticket.take() {
            state.queue.leave(&ticket, now);
            state.waiting[self.priority as usize] -= 1;
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            let is_lost = !scope::is_discarding();
            Arc::clone(&self.limiter).step(|state, now| {
                self.leave(state, now);
                if is_lost {
                    state.note_left(self.priority, self.since, now);
                }
            });
        }
    }
}
