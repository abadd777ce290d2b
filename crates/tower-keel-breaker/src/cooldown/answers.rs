//! What a key learns from the answers to its attempts, and tells the retry above.

use std::time::Duration;

use tower_keel_core::{
    Health, RejectReason, Verdict, VerdictKind,
    internal::{
        protocol::Allowances,
        scope::{Notice, Turn},
        sync::{AtomicBool, AtomicU64, Ordering::Relaxed},
        time::Instant,
    },
};

use super::{
    hold::Hold,
    pace::{History, Stamp, Throttle, is_running_out},
    pause::LONGEST_PAUSE,
    turns::Moment,
};

/// A first wave of calls is taken to be spread over at least this long.
const SHORTEST_HISTORY: Duration = Duration::from_secs(10);

/// Counts a key's attempts without a lock.
pub(super) struct Tally {
    created: Instant,
    sent: AtomicU64,
    throttled: AtomicU64,
    has_accepted: AtomicBool,
}

/// What came of an attempt.
pub(super) struct Answer {
    pub(super) sent: Stamp,
    pub(super) verdict: Verdict,
    pub(super) readings: Allowances,
    pub(super) cost: u64,
    pub(super) had_waited: bool,
}

impl Tally {
    pub(super) fn new(created: Instant) -> Self {
        let [sent, throttled] = [0; 2].map(AtomicU64::new);
        Self { created, sent, throttled, has_accepted: AtomicBool::new(false) }
    }

    /// The attempts, and those of them that were throttled.
    pub(super) fn counts(&self) -> (u64, u64) {
        (self.sent.load(Relaxed), self.throttled.load(Relaxed))
    }

    pub(super) fn take_over(&self, old: &Self) {
        self.sent.store(old.sent.load(Relaxed), Relaxed);
        self.throttled.store(old.throttled.load(Relaxed), Relaxed);
        self.has_accepted.store(old.has_accepted.load(Relaxed), Relaxed);
    }
}

impl Hold {
    /// Counts an attempt that is being sent, if callers take turns.
    #[inline]
    pub(super) fn stamp(&self) -> Option<Stamp> {
        let count =
            || Stamp { number: self.tally.sent.fetch_add(1, Relaxed) + 1, at: Instant::now() };
        self.settings.paces().then(count)
    }

    /// Starts the pause that a failure asks for. Returns what a retry above should know.
    pub(super) fn pause(&self, hint: Duration, max_wait: Duration) -> Notice {
        self.step(|turns, Moment { now, .. }| notice(now, turns.pause_for(hint, now), max_wait))
    }

    /// Rejects all calls for a `time`, since the quota is spent and a failover has other members.
    pub(super) fn rest(&self, time: Duration) -> Notice {
        let until = self.step(|turns, Moment { now, .. }| {
            turns.wake_all();
            turns.pause.rest(now, time)
        });
        self.cleared.wake_all();
        Notice::new(until, RejectReason::Cooldown)
    }

    /// Learns from an `answer`, where callers take turns. Returns what a retry above should know.
    pub(super) fn hear(&self, answer: Answer, max_wait: Duration) -> Option<Notice> {
        let Answer { sent, verdict, readings, .. } = answer;
        let is_accepted = verdict.health() == Health::Healthy;
        if is_accepted && !self.tally.has_accepted.load(Relaxed) {
            self.tally.has_accepted.store(true, Relaxed);
        }
        let is_throttled = verdict.kind() == VerdictKind::Throttled && !is_accepted;
        if is_throttled || pause_asked_by(&verdict).is_some() {
            return Some(self.hear_refusal(answer, max_wait));
        }
        let since = self.tally.sent.load(Relaxed).saturating_sub(sent.number);
        let runs_out = readings.iter().flatten().any(|reading| is_running_out(reading, since));
        // A success without the headers shows that the limit is gone, but a failure does not.
        let has_news = is_accepted || readings.iter().any(Option::is_some);
        if runs_out || has_news && self.busy.load(Relaxed) {
            self.reschedule(|turns, Moment { now, .. }| {
                if is_accepted {
                    turns.pace.accepted();
                }
                turns.pace.read(
                    readings,
                    sent,
                    self.tally.sent.load(Relaxed),
                    turns.queue.len(),
                    now,
                );
            });
        }
        None
    }

    #[cold]
    fn hear_refusal(&self, answer: Answer, max_wait: Duration) -> Notice {
        let Answer { sent, verdict, readings, cost, had_waited } = answer;
        let hint = verdict.hint().map(|hint| hint.min(LONGEST_PAUSE));
        let throttle = Throttle { sent, hint, horizon: verdict.horizon() };
        self.reschedule(|turns, moment| {
            let (now, all_sent) = (moment.now, self.tally.sent.load(Relaxed));
            let throttled = self.tally.throttled.fetch_add(1, Relaxed) + 1;
            // A slow success shows first as an attempt that has not come back with the 429s.
            if sent.number > throttled && turns.pace.is_later_wave(sent) {
                self.tally.has_accepted.store(true, Relaxed);
            }
            hint.inspect(|&hint| _ = turns.pause_for(hint, now));
            let calls = sent.number.saturating_sub(throttled) as f64;
            let rate = calls / (now - self.tally.created).max(SHORTEST_HISTORY).as_secs_f64();
            let member = turns.member.as_mut().filter(|_| moment.given.is_some());
            let is_stray = member.is_some_and(|member| member.is_stray(all_sent));
            let history = (self.settings.learns && !is_stray).then_some(History { calls, rate });
            turns.pace.throttled(&throttle, all_sent, history, now);
            turns.pace.read(readings, sent, all_sent, turns.queue.len(), now);

            let offers_turn = verdict.kind() == VerdictKind::Throttled && !turns.pace.has_stalled();
            let is_moving = self.tally.has_accepted.load(Relaxed);
            let keeps_place = offers_turn && is_moving && had_waited;
            let (at, is_full) = match keeps_place {
                true => (turns.soonest_turn(moment), false),
                false => {
                    (turns.expected_turn(moment, cost), self.settings.is_full(turns.waiters()))
                }
            };
            let mut notice = notice(now, at, if is_full { Duration::ZERO } else { max_wait });
            notice.turn = offers_turn.then_some(Turn { at, is_moving, keeps_place });
            notice
        })
    }
}

pub(super) fn pause_asked_by(verdict: &Verdict) -> Option<Duration> {
    verdict.hint().filter(|_| verdict.health() != Health::Healthy)
}

/// A retry above need not sleep for an attempt that would be rejected.
fn notice(now: Instant, let_through: Instant, max_wait: Duration) -> Notice {
    let until = now + (let_through - now).saturating_sub(max_wait);
    Notice::new(until, RejectReason::Cooldown)
}
