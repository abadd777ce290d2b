//! One call's wait for the end of a pause and for its turn, and when it is rejected instead.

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
        group::{EntryId, Group},
        protocol::Outlook,
        scope::{self, Feedback, Recipient, Turn},
        sync::Ordering::Relaxed,
        telemetry::Event,
        time::{Instant, after},
    },
};

use crate::{
    answers::Sent, cost::Cost, held::poll_sleep, limiter::Limiter, queue::Ticket, state::State,
};

/// A caller who is turned away with no better estimate is told to come back after this.
const SHORTEST_ADVICE: Duration = Duration::from_secs(1);

/// A call that has been refused this often may be losing each free place to a new call, where the server limits
/// concurrency. So it waits for the next answer, for up to this long, and then goes ahead of the others.
const STARVES_AFTER: (u8, Duration) = (3, Duration::from_secs(180));

/// A call that has been refused this often takes its turns under a [paced neighbour](crate::neighbours).
const JOINS_NEIGHBOUR_AFTER: u8 = 2;

pub(crate) struct Wait {
    limiter: Arc<Limiter>,
    group: Group,
    cost: Cost,
    priority: Priority,
    since: Instant,
    /// When the call first had to wait, which may have been for an earlier attempt.
    queued_since: Option<Instant>,
    max_wait: Option<Duration>,
    /// Its turn is not expected before then.
    foreseen: Instant,
    /// Its place among those who wait for a fleet's first view.
    place_before_view: Option<usize>,
    ticket: Option<Ticket>,
    stage: Stage,
    /// It has been let through a pause, to test it.
    is_probe: bool,
    timer: Option<Pin<Box<Sleep>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Paused(EntryId),
    Starving,
    /// For its turn at the rate.
    Queued,
    /// It may go once the service is ready, unless a new pause has begun by then.
    Through,
}

enum Next {
    Go,
    Sleep(Instant),
    ComeBack(Instant, Outlook),
    /// It could wait until then, but the failover above will first try its other members.
    TryElsewhere(Instant),
}

/// What one look at the queues goes by.
struct Look<'a> {
    ticket: Ticket,
    avoids_waiting: bool,
    refusals: u8,
    /// The queues have no room for it, unless a call of a lower priority makes way.
    is_too_many: bool,
    waker: &'a Waker,
    now: Instant,
}

impl Wait {
    pub(crate) fn new(
        limiter: Arc<Limiter>,
        group: Group,
        (cost, priority): (Cost, Priority),
        max_wait: Option<Duration>,
    ) -> Self {
        let (since, ticket, timer) = (Instant::now(), None, None);
        Self {
            limiter,
            group,
            cost,
            priority,
            since,
            queued_since: None,
            max_wait,
            foreseen: since,
            place_before_view: None,
            ticket,
            stage: Stage::New,
            is_probe: false,
            timer,
        }
    }

    pub(crate) fn poll(
        &mut self,
        sender: &mut Recipient,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Rejected>> {
        let attempt @ (_, refusals) = (sender.avoids_waiting(), sender.setbacks().refusals);
        if self.ticket.is_none()
            && refusals >= JOINS_NEIGHBOUR_AFTER
            && let Some(neighbour) = self.limiter.paced_neighbour()
            && self.limiter.step(|state, now| state.knows_no_limit(now))
        {
            self.limiter = neighbour;
        }
        let limiter = Arc::clone(&self.limiter);
        let (come_back, outlook) = loop {
            match limiter.step(|state, now| self.decide(state, attempt, cx.waker(), now)) {
                Next::Go => {
                    if self.timer.take().is_some() && self.queued_since.is_some() {
                        limiter.source().emit(Event::CooldownWaited(self.since.elapsed()));
                    }
                    return Poll::Ready(Ok(()));
                }
                Next::Sleep(until) => ready!(poll_sleep(&mut self.timer, until, cx)),
                Next::ComeBack(at, outlook) => {
                    limiter.source().emit(Event::CooldownRejected);
                    break (at, outlook);
                }
                Next::TryElsewhere(at) => {
                    sender.post(Feedback::CouldWaitUntil(at));
                    if limiter.is_pacing.load(Relaxed) {
                        sender.post(Feedback::ComeBackInTurn(Turn::at_a_learned_rate()));
                    }
                    break (at, Outlook::Lasting);
                }
            }
        };
        let wait = come_back.saturating_duration_since(Instant::now());
        Poll::Ready(Err(Rejected::new(RejectReason::Cooldown, wait).with_outlook(outlook)))
    }

    /// The call has got through, and is being sent.
    pub(crate) fn send(self) -> Sent {
        Sent::new(Arc::clone(&self.limiter), self.group, self.cost, self.max_wait, Instant::now())
            .after_waiting(self.queued_since, self.priority)
    }

    fn decide(
        &mut self,
        state: &mut State,
        (avoids_waiting, refusals): (bool, u8),
        waker: &Waker,
        now: Instant,
    ) -> Next {
        let limit = after(self.since, self.max_wait.unwrap_or(Duration::MAX));
        let latest = scope::deadline().map_or(limit, |deadline| deadline.min(limit));
        if let Some(shared) = &mut state.shared
            && let Some(due) = shared.first_view.due(&shared.link, now)
            && let until = due.min(self.since + (latest - self.since) / 2)
            && now < until
        {
            shared.first_view.wait(&mut self.place_before_view, waker);
            return Next::Sleep(until);
        }
        self.queued_since = self.queued_since.or_else(scope::queued_since);
        let since = self.queued_since.unwrap_or(self.since);
        let ticket = *self
            .ticket
            .get_or_insert_with(|| state.queue.issue(self.priority, since, self.cost, latest));
        let is_too_many = self.queued_since.is_none() && state.is_full();
        let look = Look { ticket, avoids_waiting, refusals, is_too_many, waker, now };

        let next = self
            .wait_for_answer(state, &look)
            .or_else(|| self.wait_for_pause(state, &look))
            .unwrap_or_else(|| self.wait_for_turn(state, &look));
        match next {
            Next::Sleep(until) => {
                self.queued_since = Some(since);
                return Next::Sleep(until.min(latest));
            }
            Next::Go => self.stage = Stage::Through,
            _ => self.give_up(state, now),
        }
        next
    }

    /// Whether a turn `at` that time comes within `max_wait`, and before the deadline.
    fn is_in_time(&self, at: Instant, Look { ticket, now, .. }: &Look<'_>) -> bool {
        *now < ticket.latest
            && at <= ticket.latest
            && scope::deadline().is_none_or(|deadline| at < deadline)
    }

    /// `None` unless it starves.
    fn wait_for_answer(
        &mut self,
        state: &mut State,
        look @ Look { ticket, now, .. }: &Look<'_>,
    ) -> Option<Next> {
        let until =
            after(self.since, STARVES_AFTER.1).min(self.since + (ticket.latest - self.since) / 2);
        let starves = match self.stage {
            Stage::New => {
                look.refusals >= STARVES_AFTER.0
                    && state.settings.learns
                    && !look.avoids_waiting
                    && !state.queue.gate.learner.has_stalled
            }
            Stage::Starving => state.starving.has(ticket),
            _ => return None,
        };
        if starves && *now < until && self.limiter.attempts_out() > 0 {
            self.stage = Stage::Starving;
            state.starving.wait(ticket, look.waker, (*now, *now), *now);
            // The attempts that are out may end with no answer that frees a place.
            return Some(Next::Sleep(
                until.min(after(*now, SHORTEST_ADVICE.max(*now - self.since))),
            ));
        }
        if self.stage == Stage::Starving {
            state.starving.leave(ticket, *now);
            self.stage = Stage::Queued;
        }
        None
    }

    /// `None` if no pause holds it.
    fn wait_for_pause(
        &mut self,
        state: &mut State,
        look @ Look { ticket, now, .. }: &Look<'_>,
    ) -> Option<Next> {
        let (now, standstill_ends) = (*now, state.end_of_standstill(self.since));
        let id = match self.stage {
            Stage::Paused(id) => id,
            _ => state.pauses.find(self.group, self.limiter.sent.load(Relaxed))?,
        };
        let (queue, rates) = (state.pauses.get(id)?, &mut state.queue);
        let (end, is_resting) = (queue.gate.end(now), queue.gate.is_resting(now));
        let is_held = match (self.stage, end) {
            (Stage::Paused(_), _) => true,
            (_, Some(_)) => !self.is_probe,
            (stage, None) => stage == Stage::New && queue.len() > 0,
        };
        if !is_held {
            return None;
        }
        rates.leave(ticket, now);

        if queue.is_displaced(ticket) {
            return Some(Next::ComeBack(advice(end.unwrap_or(now), now), Outlook::Lasting));
        }

        queue.gate.spreads = rates.gate.leave_spacing_to_pauses();
        let courtesy = queue.gate.end_of_courtesy(ticket.latest);
        // A spent quota costs the server nothing to tell again, and the caller gets its own answer.
        if queue.try_pass(ticket, now)
            || courtesy.is_some_and(|end| end <= now)
            || is_resting && !look.avoids_waiting
        {
            queue.leave(ticket, now);
            self.is_probe = end.is_some();
            self.stage = if self.stage == Stage::New { Stage::New } else { Stage::Queued };
            return None;
        }

        let end = end.unwrap_or(now);
        if is_resting {
            return Some(Next::TryElsewhere(after(now, Duration::MAX)));
        }
        if !self.is_in_time(end, look)
            || self.max_wait.is_none() && end > standstill_ends.max(now)
            || look.is_too_many && (look.avoids_waiting || !queue.make_room(ticket))
        {
            let is_in_doubt = queue.gate.is_in_doubt(now) && !look.is_too_many;
            queue.reschedule(now, |pause| pause.note_lost_caller());
            return Some(Next::ComeBack(
                advice(end, now),
                if is_in_doubt { Outlook::Passing } else { Outlook::Lasting },
            ));
        }
        if self.stage == Stage::New && look.avoids_waiting {
            return Some(Next::TryElsewhere(state.likely_turn(ticket, now)));
        }
        self.stage = Stage::Paused(id);
        let again = queue.wait(ticket, look.waker, (self.since, end), now);
        Some(Next::Sleep(again.min(courtesy.unwrap_or(again))))
    }

    fn wait_for_turn(
        &mut self,
        state: &mut State,
        look @ Look { ticket, now, .. }: &Look<'_>,
    ) -> Next {
        let (now, standstill_ends, queue) = (*now, state.end_of_standstill(*now), &mut state.queue);
        if self.stage == Stage::New && look.avoids_waiting && queue.gate.learner.has_stalled {
            return Next::TryElsewhere(after(now, Duration::MAX));
        }
        let is_displaced = queue.is_displaced(ticket);
        if self.stage == Stage::Through || !is_displaced && queue.try_pass(ticket, now) {
            return Next::Go;
        }
        // Only a given rate is known well enough to turn a call away before its time is up.
        let soonest =
            queue.soonest_turn(self.cost, self.stage == Stage::New && queue.is_last(ticket), now);
        let stands_still =
            self.max_wait.is_none() && queue.soonest_turn(self.cost, false, now) > standstill_ends;
        if !self.is_in_time(soonest, look)
            || stands_still
            || is_displaced
            || look.is_too_many && (look.avoids_waiting || !queue.make_room(ticket))
        {
            return Next::ComeBack(advice(state.likely_turn(ticket, now), now), Outlook::Lasting);
        }
        if self.stage == Stage::New && look.avoids_waiting {
            return Next::TryElsewhere(state.likely_turn(ticket, now));
        }
        (self.stage, self.foreseen) = (Stage::Queued, self.foreseen.max(soonest));
        Next::Sleep(queue.wait(ticket, look.waker, (self.since, self.foreseen), now))
    }

    /// Leaves any queue that it is in, without having been sent.
    fn give_up(&mut self, state: &mut State, now: Instant) {
        let Some(ticket) = &self.ticket else { return };
        match std::mem::replace(&mut self.stage, Stage::Through) {
            Stage::Paused(id) => state.pauses.get(id).into_iter().for_each(|queue| {
                queue.leave(ticket, now);
                queue.reschedule(now, |pause| pause.note_lost_caller());
            }),
            Stage::Queued => {
                state.queue.leave(ticket, now);
                if state.queue.gate.learner.rate().is_some() {
                    state.note_crowding();
                }
            }
            Stage::Starving => {
                state.starving.leave(ticket, now);
                state.queue.leave(ticket, now);
            }
            Stage::New | Stage::Through => {}
        }
    }
}

fn advice(turn: Instant, now: Instant) -> Instant {
    if turn > now { turn } else { after(now, SHORTEST_ADVICE) }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if matches!(self.stage, Stage::Paused(_) | Stage::Starving | Stage::Queued) {
            Arc::clone(&self.limiter).step(|state, now| self.give_up(state, now));
        }
    }
}
