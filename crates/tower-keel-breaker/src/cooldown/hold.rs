//! One key's state, and the lock that only a key with something to wait for takes.

use std::{mem, task::Waker, time::Duration};

use tower_keel_core::internal::{
    keyed::{Evict, Worth},
    sync::{AtomicBool, Mutex, Ordering::Relaxed, lock},
    telemetry::{Event, Source},
    time::{Instant, after},
};

use super::{
    answers::Tally,
    pace::Given,
    turns::{Moment, Turns},
};
use crate::{Rate, wakeups::Wakeups};

const DEFAULT_MAX_QUEUE: usize = 100_000;
/// If the next turn moves further than this at once, all who wait ask whether they still can.
const LONG_DELAY: Duration = Duration::from_secs(10);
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
    /// Whether a call needs the lock.
    pub(super) busy: AtomicBool,
    pub(super) tally: Tally,
    state: Mutex<(Turns, Gauges)>,
}

/// What this key has added to the metrics.
#[derive(Clone, Copy, Default)]
struct Gauges {
    waiters: f64,
    rate: f64,
}

impl Hold {
    pub(super) fn new(source: Source, settings: Settings) -> Self {
        let created = Instant::now();
        Self {
            source,
            settings,
            cleared: Wakeups::default(),
            given: settings.rate.map(|rate| Given::new(rate, created)),
            tally: Tally::new(created),
            // So that the first call puts a given rate in the metrics.
            busy: AtomicBool::new(settings.rate.is_some()),
            state: Mutex::default(),
        }
    }

    /// Lets a call go, if that can be decided without the lock.
    #[inline]
    pub(super) fn try_pass(&self, cost: u64) -> bool {
        !self.busy.load(Relaxed)
            && self.given.as_ref().is_none_or(|given| given.try_take(Instant::now(), cost))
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
