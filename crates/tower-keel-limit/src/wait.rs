//! One call's wait for its turn, and when it is rejected instead.

use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::{
    RejectReason, Rejected,
    internal::{
        scope::{self, Feedback, Recipient},
        telemetry::Event,
        time::{Instant, after},
    },
};

use crate::{
    limiter::{Limiter, State},
    queue::{GRACE, Ticket},
};

/// A caller who is turned away with no better estimate is told to come back after this.
const SHORTEST_ADVICE: Duration = Duration::from_secs(1);

pub(crate) struct Wait {
    limiter: Arc<Limiter>,
    cost: u64,
    since: Instant,
    /// When the call first had to wait, which may have been for an earlier attempt.
    pub(crate) queued_since: Option<Instant>,
    /// The end of the layer's `max_wait`.
    limit: Instant,
    /// Its turn is not expected before then.
    foreseen: Instant,
    ticket: Option<Ticket>,
    stage: Stage,
    timer: Option<Pin<Box<Sleep>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Queued,
    /// It may go once the service is ready, unless a new pause has begun by then.
    Through,
}

enum Next {
    Go,
    Sleep(Instant),
    ComeBack(Instant),
    /// It could wait until then, but the failover above will first try its other members.
    TryElsewhere(Instant),
}

impl Wait {
    pub(crate) fn new(limiter: Arc<Limiter>, cost: u64, max_wait: Duration) -> Self {
        let since = Instant::now();
        let limit = after(since, max_wait);
        let (ticket, timer) = (None, None);
        Self {
            limiter,
            cost,
            since,
            queued_since: None,
            limit,
            foreseen: since,
            ticket,
            stage: Stage::New,
            timer,
        }
    }

    pub(crate) fn poll(
        &mut self,
        sender: &mut Recipient,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Rejected>> {
        let (limiter, avoids_waiting) = (Arc::clone(&self.limiter), sender.avoids_waiting());
        let come_back = loop {
            match limiter.step(|state, now| self.decide(state, avoids_waiting, cx.waker(), now)) {
                Next::Go => {
                    if self.timer.take().is_some() {
                        limiter.source().emit(Event::CooldownWaited(self.since.elapsed()));
                    }
                    return Poll::Ready(Ok(()));
                }
                Next::Sleep(until) => {
                    let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(until)));
                    timer.as_mut().reset(until);
                    ready!(timer.as_mut().poll(cx));
                }
                Next::ComeBack(at) => {
                    limiter.source().emit(Event::CooldownRejected);
                    break at;
                }
                Next::TryElsewhere(at) => {
                    sender.post(Feedback::CouldWaitUntil(at));
                    break at;
                }
            }
        };
        let wait = come_back.saturating_duration_since(Instant::now());
        Poll::Ready(Err(Rejected::new(RejectReason::Cooldown, wait)))
    }

    fn decide(
        &mut self,
        state: &mut State,
        avoids_waiting: bool,
        waker: &Waker,
        now: Instant,
    ) -> Next {
        let (is_full, queue) = (state.is_full(), &mut state.queue);
        let deadline = scope::deadline();
        let latest = deadline.map_or(self.limit, |deadline| deadline.min(self.limit));
        self.queued_since = self.queued_since.or_else(scope::queued_since);
        let since = self.queued_since.unwrap_or(self.since);
        let ticket = *self.ticket.get_or_insert_with(|| queue.issue(since, self.cost, latest));
        let stage = mem::replace(&mut self.stage, Stage::Through);
        if let Some(until) = queue.gate.pause.end_of_rest(now) {
            queue.leave(&ticket, now);
            return Next::ComeBack(until);
        }

        let is_paused = queue.gate.pause.end(now).is_some();
        let courtesy = queue.gate.pause.end_of_courtesy(latest);
        let goes = match stage {
            Stage::Through => !is_paused || queue.gate.learner.has_stalled(),
            _ => queue.try_pass(&ticket, now) || courtesy.is_some_and(|end| end <= now),
        };
        if goes {
            queue.leave(&ticket, now);
            if stage == Stage::Queued {
                queue.gate.learner.note_needed(now);
            }
            return Next::Go;
        }

        // The wait of a call that joins at the back can be foreseen. Of any other, only the shortest can.
        let joins_last = stage == Stage::New && queue.is_last(&ticket);
        let expected = queue.expected_turn(self.cost, now);
        let soonest = if joins_last { expected } else { queue.soonest_turn(now) };
        let is_in_time = soonest <= self.limit && deadline.is_none_or(|it| soonest < it);
        if !is_in_time || now >= latest || is_full && self.queued_since.is_none() {
            queue.leave(&ticket, now);
            return Next::ComeBack(if expected > now {
                expected
            } else {
                after(now, SHORTEST_ADVICE)
            });
        }
        if stage != Stage::Queued {
            queue.gate.learner.note_needed(now);
        }
        if stage == Stage::New && avoids_waiting {
            return Next::TryElsewhere(queue.likely_turn(self.cost, now));
        }

        queue.wait(&ticket, waker, now);
        (self.stage, self.queued_since) = (Stage::Queued, Some(since));
        let turn = queue.next_turn(now);
        // In case nobody polls the first, the last looks now and then, and the others once their turn is overdue.
        self.foreseen = self.foreseen.max(soonest);
        let due = if queue.is_last(&ticket) { turn } else { turn.max(self.foreseen) };
        let look = after(due, GRACE.max(now - self.since));
        let wake = if queue.is_first(&ticket) { turn } else { look };
        Next::Sleep(wake.min(courtesy.unwrap_or(latest)).min(latest))
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let (Stage::Queued, Some(ticket)) = (self.stage, &self.ticket) {
            self.limiter.step(|state, now| state.queue.leave(ticket, now));
        }
    }
}
