//! What a key learns from the answers to its attempts, and what the retry above is told.

use std::{sync::Arc, time::Duration};

use tower_keel_core::{
    Health, Priority, RejectReason, Verdict, VerdictKind,
    internal::{
        group::Group,
        inspect::Allowance,
        scope::{Feedback, Recipient, Role, Setbacks, Turn},
        sync::Ordering::Relaxed,
        time::Instant,
    },
};

use crate::{
    cost::Cost,
    gates::{learner::Throttle, pause::Hint},
    limiter::Limiter,
    refusals::Stamp,
    state::State,
};

/// An attempt that has been let through. It counts as out until it is dropped.
pub(crate) struct Sent {
    limiter: Arc<Limiter>,
    group: Group,
    stamp: Stamp,
    /// Its number in its group, if that has been told to wait.
    number_in_group: Option<u64>,
    /// When the call joined the queue, if it has had to wait.
    queued_since: Option<Instant>,
    cost: Cost,
    /// It is known only of one that went by the queues.
    priority: Option<Priority>,
    max_wait: Option<Duration>,
    is_answered: bool,
}

impl Sent {
    #[inline]
    pub(crate) fn new(
        limiter: Arc<Limiter>,
        group: Group,
        cost: Cost,
        max_wait: Option<Duration>,
        at: Instant,
    ) -> Self {
        let stamp = Stamp { number: limiter.sent.fetch_add(1, Relaxed) + 1, at };
        Self {
            limiter,
            group,
            stamp,
            number_in_group: None,
            queued_since: None,
            cost,
            priority: None,
            max_wait,
            is_answered: false,
        }
    }

    /// The same attempt, as one of `limiter`'s.
    pub(crate) fn moved_to(self, limiter: Arc<Limiter>) -> Self {
        match Arc::ptr_eq(&limiter, &self.limiter) {
            true => self,
            false => Self::new(limiter, self.group, self.cost, self.max_wait, self.stamp.at),
        }
    }

    /// For one that went by the queues.
    pub(crate) fn after_waiting(
        mut self,
        queued_since: Option<Instant>,
        priority: Priority,
    ) -> Self {
        (self.queued_since, self.priority) = (queued_since, Some(priority));
        self.number_in_group = self.limiter.step(|state, now| {
            state.last_sent = now;
            let id = state.pauses.find(self.group, self.stamp.number - 1)?;
            Some(state.pauses.get(id)?.reschedule(now, |pause| pause.stamp(now)))
        });
        self
    }

    /// Takes in the `verdict` on the attempt, and tells its `sender`. `read` gives what its headers say is left.
    #[inline]
    pub(crate) fn answer(
        mut self,
        verdict: &Verdict,
        read: impl FnOnce() -> Option<Allowance>,
        sender: &mut Recipient,
    ) {
        self.is_answered = true;
        let (limiter, is_accepted) = (&self.limiter, verdict.health() == Health::Healthy);
        // No model has worked on a request that is invalid, or that a layer beneath has rejected.
        if self.cost.tokens() > 0
            && matches!(verdict.kind(), VerdictKind::Permanent | VerdictKind::Refused)
        {
            limiter.reschedule(|state, _| state.queue.gate.given.give_back_tokens(self.cost));
        }
        let rest = verdict.rest().filter(|_| sender.is(Role::Failover));
        let is_refused = !is_accepted && verdict.asks_to_wait();
        if is_refused || rest.is_some() {
            return self.hear_refusal(verdict, rest, read(), sender);
        }
        if is_accepted && !limiter.has_accepted.load(Relaxed) {
            limiter.has_accepted.store(true, Relaxed);
        }
        if is_accepted && limiter.is_holding.load(Relaxed) {
            let reading = read();
            let repeats = sender.setbacks().refusals;
            if limiter.is_pacing.load(Relaxed) {
                limiter.note_paced();
            }
            limiter.reschedule(|state, now| {
                state.last_accepted = now;
                state.starving.hand_first_to(&mut state.queue, now);
                state.queue.gate.learner.accepted(repeats);
                state.queue.gate.learner.read(reading, self.stamp, self.sent_since(), false);
            });
        } else if verdict.refusal().is_some() && limiter.is_holding.load(Relaxed) {
            // No server saw it, so it is no sign that one lets calls through.
            limiter.step(|state, _| state.unsent += 1);
        }
    }

    fn sent_since(&self) -> u64 {
        self.limiter.sent.load(Relaxed) - self.stamp.number
    }

    #[cold]
    fn hear_refusal(
        &self,
        verdict: &Verdict,
        rest: Option<Duration>,
        reading: Option<Allowance>,
        sender: &mut Recipient,
    ) {
        let Setbacks { failures, refusals: repeats } = sender.setbacks();
        // A call that comes back after another member's failure would confirm its own word.
        let is_first = repeats == 0 && (rest.is_none() || failures == 0);
        let has_neighbour = self.limiter.paced_neighbour().is_some();
        let (until, turn) = self.limiter.reschedule(|state, now| {
            let hint = rest.or(verdict.hint()).map(|wait| {
                let sent = Stamp {
                    number: self.number_in_group.unwrap_or(self.stamp.number),
                    ..self.stamp
                };
                Hint { sent, wait, is_first, is_rest: rest.is_some() }
            });
            let was_paused = state.pauses.end(now).is_some();
            let pause_ends = hint.and_then(|hint| {
                state.hear_hint(self.group, hint, self.limiter.sent.load(Relaxed), now)
            });
            let is_throttled =
                verdict.kind() == VerdictKind::Throttled && state.settings.has_rate();
            if is_throttled {
                self.learn(state, verdict, repeats, (was_paused, pause_ends.is_some()), now);
                state.queue.gate.learner.read(reading, self.stamp, self.sent_since(), true);
            }

            let learner = &state.queue.gate.learner;
            let is_moving =
                self.limiter.has_accepted.load(Relaxed) || learner.is_pacing() || has_neighbour;
            // One that may be hopeless lets the others be the probes.
            let queued_since = self
                .queued_since
                .filter(|_| is_moving && (repeats == 0 || learner.most_repeats > 0));
            let priority = self.priority.unwrap_or_else(Priority::current);
            let joins_last =
                queued_since.is_none() && !state.queue.has_lower_priority_than(priority);
            let at =
                state.queue.soonest_turn(self.cost, joins_last, now).max(pause_ends.unwrap_or(now));
            let turn = Turn {
                at,
                is_moving,
                is_paced: learner.is_pacing() && (learner.paces_repeats() || repeats == 0),
                most_repeats: learner.most_repeats,
                accepted: self.stamp.number.saturating_sub(state.throttled + state.unsent),
                queued_since,
            };
            // A call that comes back sooner would be rejected.
            let is_full = joins_last && state.is_full();
            let max_wait = if is_full { Some(Duration::ZERO) } else { self.max_wait };
            let until = match max_wait {
                Some(max_wait) => now + (at - now).saturating_sub(max_wait),
                None => {
                    now + pause_ends
                        .map_or(Duration::ZERO, |end| end - state.end_of_standstill(now))
                }
            };
            (until, (is_throttled && (has_neighbour || !learner.has_stalled)).then_some(turn))
        });
        sender.post(Feedback::RejectsUntil(until, RejectReason::Cooldown));
        turn.into_iter().for_each(|turn| sender.post(Feedback::ComeBackInTurn(turn)));
    }

    fn learn(
        &self,
        state: &mut State,
        verdict: &Verdict,
        repeats: u8,
        (was_paused, is_paused): (bool, bool),
        now: Instant,
    ) {
        state.throttled += 1;
        let sent = self.limiter.sent.load(Relaxed);
        let accepted = self.stamp.number.saturating_sub(state.throttled) as f64;
        let throttle = Throttle {
            sent: self.stamp,
            repeats,
            hint: verdict.hint(),
            horizon: verdict.horizon(),
            latest: Stamp { number: sent, at: state.last_sent.max(self.stamp.at) },
            history: state.settings.learns.then(|| (accepted, now - state.created)),
            is_paused,
            begins_pause: is_paused && !was_paused,
            is_busy: self.limiter.attempts_out() > 1,
        };
        state.queue.gate.learner.throttled(&throttle, now);
    }
}

impl Drop for Sent {
    #[inline]
    fn drop(&mut self) {
        self.limiter.ended.fetch_add(1, Relaxed);
        // Its caller spent in the queue the time that the answer would have needed.
        if !self.is_answered
            && self
                .queued_since
                .is_some_and(|since| self.stamp.at - since > self.stamp.at.elapsed())
        {
            self.limiter.step(|state, _| state.note_crowding());
        }
    }
}
