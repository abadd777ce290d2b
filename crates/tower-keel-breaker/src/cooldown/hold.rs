//! One key's state, and the lock that only a key with something to wait for takes.

use std::{mem, task::Waker, time::Duration};

use tower_keel_core::{
    Health, RejectReason, Verdict, VerdictKind,
    internal::{
        keyed::{Evict, Worth},
        protocol::Allowances,
        scope::{Notice, Turn},
        sync::{AtomicBool, AtomicU64, Mutex, Ordering::Relaxed, lock},
        telemetry::{Event, Source},
        time::{Instant, after},
    },
};

use super::{
    pace::{Given, History, Stamp, Throttle, is_running_out},
    pause::LONGEST_PAUSE,
    turns::{Moment, Turns},
};
use crate::{Rate, wakeups::Wakeups};

const DEFAULT_MAX_QUEUE: usize = 100_000;
/// If the next turn moves further than this at once, all who wait ask whether they still can.
const LONG_DELAY: Duration = Duration::from_secs(10);
/// A first wave of calls is taken to be spread over at least this long.
const SHORTEST_HISTORY: Duration = Duration::from_secs(10);
/// The gauge of the rate adds up changes. In whole multiples of this, they cancel exactly.
const RATE_STEP: f64 = 1.0 / (1 << 20) as f64;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Settings {
    pub(super) rate: Option<Rate>,
    pub(super) learns: bool,
    pub(super) max_queue: Option<usize>,
}

impl Settings {
    /// Whether callers take turns. If not, they only sit out pauses.
    pub(super) fn paces(&self) -> bool {
        self.learns || self.rate.is_some()
    }

    pub(super) fn is_full(&self, waiters: usize) -> bool {
        let limit = self.max_queue.or(self.paces().then_some(DEFAULT_MAX_QUEUE));
        limit.is_some_and(|limit| waiters >= limit)
    }
}

pub(super) struct Hold {
    pub(super) source: Source,
    pub(super) settings: Settings,
    /// Wakes those who sit out a pause that has been cleared.
    pub(super) cleared: Wakeups,
    given: Option<Given>,
    created: Instant,
    /// Whether a call needs the lock.
    busy: AtomicBool,
    /// The attempts that were sent, and those of them that were throttled.
    sent: AtomicU64,
    throttled: AtomicU64,
    has_accepted: AtomicBool,
    state: Mutex<(Turns, Gauges)>,
}

/// What this key has added to the metrics.
#[derive(Clone, Copy, Default)]
struct Gauges {
    waiters: f64,
    rate: f64,
}

/// What came of an attempt.
pub(super) struct Answer {
    pub(super) sent: Stamp,
    pub(super) verdict: Verdict,
    pub(super) readings: Allowances,
    pub(super) cost: u64,
}

impl Hold {
    pub(super) fn new(source: Source, settings: Settings) -> Self {
        let created = Instant::now();
        Self {
            source,
            settings,
            cleared: Wakeups::default(),
            given: settings.rate.map(|rate| Given::new(rate, created)),
            created,
            // So that the first call puts a given rate in the metrics.
            busy: AtomicBool::new(settings.rate.is_some()),
            sent: AtomicU64::new(0),
            throttled: AtomicU64::new(0),
            has_accepted: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    /// Lets a call go, if that can be decided without the lock.
    #[inline]
    pub(super) fn try_pass(&self, cost: u64) -> bool {
        !self.busy.load(Relaxed)
            && self.given.as_ref().is_none_or(|given| given.try_take(Instant::now(), cost))
    }

    /// Counts an attempt that is being sent, if callers take turns.
    #[inline]
    pub(super) fn stamp(&self) -> Option<Stamp> {
        let count = || Stamp { number: self.sent.fetch_add(1, Relaxed) + 1, at: Instant::now() };
        self.settings.paces().then(count)
    }

    /// Runs `change` under the lock. Tasks are woken and metrics recorded after it.
    pub(super) fn step<R>(&self, change: impl FnOnce(&mut Turns, Moment<'_>) -> R) -> R {
        let mut guard = lock(&self.state);
        let ((turns, reported), now) = (&mut *guard, Instant::now());
        if turns.queue.len() == 0 {
            turns.pace.let_go(now);
        }
        let result = change(turns, Moment { given: self.given.as_ref(), now });

        let has_callers = turns.queue.len() > 0;
        self.busy.store(has_callers || turns.pause.lasts(now) || !turns.pace.is_idle(), Relaxed);
        let rate = (self.rate(turns).unwrap_or(0.0) / RATE_STEP).round() * RATE_STEP;
        let gauges = Gauges { waiters: turns.waiters() as f64, rate };
        let (before, woken) = (mem::replace(reported, gauges), mem::take(&mut turns.woken));
        drop(guard);
        self.report(before, gauges);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// The rate in force, for each second.
    pub(super) fn rate(&self, turns: &Turns) -> Option<f64> {
        let given = self.settings.rate.map(Rate::as_per_second);
        given.into_iter().chain(turns.pace.rate()).reduce(f64::min)
    }

    /// Starts the pause that a failure asks for. Returns what a retry above should know.
    pub(super) fn pause(&self, hint: Duration, max_wait: Duration) -> Notice {
        self.step(|turns, Moment { now, .. }| notice(now, turns.pause.extend(now, hint), max_wait))
    }

    /// Learns from an `answer`, where callers take turns. Returns what a retry above should know.
    pub(super) fn hear(&self, answer: Answer, max_wait: Duration) -> Option<Notice> {
        let Answer { sent, verdict, readings, .. } = answer;
        let is_accepted = verdict.health() == Health::Healthy;
        if is_accepted && !self.has_accepted.load(Relaxed) {
            self.has_accepted.store(true, Relaxed);
        }
        let is_throttled = verdict.kind() == VerdictKind::Throttled && !is_accepted;
        if is_throttled || pause_asked_by(&verdict).is_some() {
            return Some(self.hear_refusal(answer, max_wait));
        }
        let since = self.sent.load(Relaxed).saturating_sub(sent.number);
        let runs_out = readings.iter().flatten().any(|reading| is_running_out(reading, since));
        if runs_out || self.busy.load(Relaxed) {
            self.reschedule(|turns, Moment { now, .. }| {
                if is_accepted {
                    turns.pace.accepted();
                }
                turns.pace.read(readings, sent, self.sent.load(Relaxed), turns.queue.len(), now);
            });
        }
        None
    }

    #[cold]
    fn hear_refusal(&self, answer: Answer, max_wait: Duration) -> Notice {
        let Answer { sent, verdict, readings, cost } = answer;
        let hint = verdict.hint().map(|hint| hint.min(LONGEST_PAUSE));
        let throttle = Throttle { sent, hint, horizon: verdict.horizon() };
        self.reschedule(|turns, moment| {
            let (now, all_sent) = (moment.now, self.sent.load(Relaxed));
            let throttled = self.throttled.fetch_add(1, Relaxed) + 1;
            // A slow success shows first as an attempt that has not come back with the 429s.
            if sent.number > throttled && turns.pace.is_later_wave(sent) {
                self.has_accepted.store(true, Relaxed);
            }
            hint.inspect(|&hint| _ = turns.pause.extend(now, hint));
            let calls = sent.number.saturating_sub(throttled) as f64;
            let rate = calls / (now - self.created).max(SHORTEST_HISTORY).as_secs_f64();
            let history = self.settings.learns.then_some(History { calls, rate });
            turns.pace.throttled(&throttle, all_sent, history, now);
            turns.pace.read(readings, sent, all_sent, turns.queue.len(), now);

            let at = turns.expected_turn(moment, cost);
            let is_full = self.settings.is_full(turns.waiters());
            let mut notice = notice(now, at, if is_full { Duration::ZERO } else { max_wait });
            if verdict.kind() == VerdictKind::Throttled && !turns.pace.has_stalled() {
                notice.turn = Some(Turn { at, is_moving: self.has_accepted.load(Relaxed) });
            }
            notice
        })
    }

    /// A step that may move the next turn, which those who wait must then hear of.
    pub(super) fn reschedule<R>(&self, change: impl FnOnce(&mut Turns, Moment<'_>) -> R) -> R {
        self.step(|turns, moment| {
            let before = turns.next_turn(moment);
            let result = change(turns, moment);
            match turns.next_turn(moment) {
                next if next > after(before, LONG_DELAY) => turns.wake_all(),
                next if next < before => turns.wake_first(),
                _ => {}
            }
            result
        })
    }

    fn report(&self, before: Gauges, now: Gauges) {
        let (waiters, rate) = (now.waiters - before.waiters, now.rate - before.rate);
        if self.settings.paces() && (waiters != 0.0 || rate != 0.0) {
            self.source.emit(Event::CooldownChanged { waiters, rate });
        }
    }
}

pub(super) fn pause_asked_by(verdict: &Verdict) -> Option<Duration> {
    verdict.hint().filter(|_| verdict.health() != Health::Healthy)
}

/// A retry above need not sleep for an attempt that would be rejected.
fn notice(now: Instant, let_through: Instant, max_wait: Duration) -> Notice {
    let until = now + (let_through - now).saturating_sub(max_wait);
    Notice { until, reason: RejectReason::Cooldown, turn: None }
}

impl Evict for Hold {
    fn worth(&self, now: Instant) -> Worth {
        let (turns, _) = &*lock(&self.state);
        let in_debt = self.given.as_ref().is_some_and(|given| !given.is_full(now));
        if turns.due(None, now, 0) > now || turns.queue.len() > 0 {
            Worth::Protecting
        } else if in_debt || !turns.pace.is_idle() {
            Worth::Suspect
        } else {
            Worth::Healthy
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (_, reported) = *lock(&self.state);
        self.report(reported, Gauges::default());
    }
}
