//! What a key learns from the answers to its attempts, and what the retry above is told.

use std::time::Duration;

use tower_keel_core::{
    Health, RejectReason, Verdict, VerdictKind,
    internal::{
        inspect::Allowances,
        scope::{Feedback, Recipient, Role, Turn},
        sync::Ordering::Relaxed,
        time::Instant,
    },
};
use tower_keel_fleet::internal::LONGEST_PAUSE;

use crate::{
    gates::learner::{History, Stamp, Throttle, is_running_out},
    limiter::{Limiter, State},
};

/// A first wave of calls is taken to be spread over at least this long.
const SHORTEST_HISTORY: Duration = Duration::from_secs(10);

/// An attempt that has been let through.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    /// There if the key has a rate.
    pub(crate) stamp: Option<Stamp>,
    /// When the call joined the queue, if it has had to wait.
    pub(crate) queued_since: Option<Instant>,
    pub(crate) cost: u64,
    pub(crate) max_wait: Duration,
}

impl Limiter {
    /// Takes in the `verdict` on an attempt and the `readings` of its headers, and tells its `sender`.
    pub(crate) fn hear_answer(
        &self,
        sent: Sent,
        verdict: &Verdict,
        readings: Allowances,
        sender: &mut Recipient,
    ) {
        let is_accepted = verdict.health() == Health::Healthy;
        let hint = verdict.hint().filter(|_| !is_accepted);
        let is_throttled = verdict.kind() == VerdictKind::Throttled && !is_accepted;
        let rest = verdict.rest().filter(|_| sender.is(Role::Failover));
        let (until, turn) = match (rest, sent.stamp, hint) {
            // The quota is spent, and the failover has other members.
            (Some(time), ..) => self.step(|state, now| {
                state.queue.wake_all(now);
                (state.queue.gate.pause.rest(now, time), None)
            }),
            (_, Some(stamp), _) if is_throttled || hint.is_some() => {
                self.reschedule(|state, now| {
                    self.learn_from_refusal(state, stamp, verdict, readings, now);
                    let is_moving = self.has_accepted.load(Relaxed);
                    let offers_turn = is_throttled && !state.queue.gate.learner.has_stalled();
                    let queued_since = sent.queued_since.filter(|_| offers_turn && is_moving);
                    let (at, is_full) = match queued_since {
                        Some(_) => (state.queue.soonest_turn(now), false),
                        None => (state.queue.expected_turn(sent.cost, now), state.is_full()),
                    };
                    let max_wait = if is_full { Duration::ZERO } else { sent.max_wait };
                    let turn = Turn { at, is_moving, queued_since };
                    (within_reach(at, max_wait, now), offers_turn.then_some(turn))
                })
            }
            (_, Some(stamp), _) => return self.read_headers(stamp, is_accepted, readings),
            (_, None, Some(hint)) => self.reschedule(|state, now| {
                (within_reach(state.pause_for(hint, now), sent.max_wait, now), None)
            }),
            (_, None, None) => return,
        };
        sender.post(Feedback::RejectsUntil(until, RejectReason::Cooldown));
        turn.into_iter().for_each(|turn| sender.post(Feedback::ComeBackInTurn(turn)));
    }

    fn read_headers(&self, stamp: Stamp, is_accepted: bool, readings: Allowances) {
        if is_accepted && !self.has_accepted.load(Relaxed) {
            self.has_accepted.store(true, Relaxed);
        }
        let since = self.sent.load(Relaxed).saturating_sub(stamp.number);
        let runs_out = readings.iter().flatten().any(|reading| is_running_out(reading, since));
        // A success without the headers shows that the limit is gone, but a failure does not.
        let has_news = is_accepted || readings.iter().any(Option::is_some);
        if runs_out || has_news && self.is_holding.load(Relaxed) {
            self.reschedule(|State { queue, .. }, now| {
                let (waiters, learner) = (queue.len(), &mut queue.gate.learner);
                if is_accepted {
                    learner.accepted();
                }
                learner.read(readings, stamp, self.sent.load(Relaxed), waiters, now);
            });
        }
    }

    #[cold]
    fn learn_from_refusal(
        &self,
        state: &mut State,
        sent: Stamp,
        verdict: &Verdict,
        readings: Allowances,
        now: Instant,
    ) {
        let (all_sent, hint) =
            (self.sent.load(Relaxed), verdict.hint().map(|it| it.min(LONGEST_PAUSE)));
        state.throttled += 1;
        // A slow success shows first as an attempt that has not come back with the 429s.
        if sent.number > state.throttled && state.queue.gate.learner.is_later_wave(sent) {
            self.has_accepted.store(true, Relaxed);
        }
        hint.inspect(|&hint| _ = state.pause_for(hint, now));

        let calls = sent.number.saturating_sub(state.throttled) as f64;
        let rate = calls / (now - state.created).max(SHORTEST_HISTORY).as_secs_f64();
        let shared = state.shared.as_mut().filter(|_| state.settings.rate.is_some());
        let is_stray = shared.is_some_and(|shared| shared.exchange.is_stray(all_sent));
        let history = (state.settings.learns && !is_stray).then_some(History { calls, rate });
        let (waiters, learner) = (state.queue.len(), &mut state.queue.gate.learner);
        learner.throttled(
            &Throttle { sent, hint, horizon: verdict.horizon() },
            all_sent,
            history,
            now,
        );
        learner.read(readings, sent, all_sent, waiters, now);
    }
}

/// From when a call can wait for a `turn`. One that comes sooner would be rejected.
fn within_reach(turn: Instant, max_wait: Duration, now: Instant) -> Instant {
    now + (turn - now).saturating_sub(max_wait)
}
