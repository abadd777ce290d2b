//! One key's state, and the lock that only a key with something to wait for takes.

use std::{
    iter::successors,
    mem,
    sync::{Arc, OnceLock},
    task::Waker,
    time::Duration,
};

use tower_keel_core::internal::{
    fleet::Link,
    keyed::{Evict, Worth},
    sync::{AtomicBool, Mutex, Ordering::Relaxed, lock},
    telemetry::{Event, Source},
    time::{Instant, after},
};

use super::{
    answers::Tally,
    fleet::{Member, Shared},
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
    /// Wakes those who sit out a pause that has been cleared, or has become a rest.
    pub(super) cleared: Wakeups,
    given: Option<Given>,
    /// Whether a call needs the lock.
    pub(super) busy: AtomicBool,
    pub(super) tally: Tally,
    pub(super) shared: Option<Box<Shared>>,
    state: Mutex<(Turns, Gauges)>,
    /// The key's state under newer settings, which those who wait here go over to.
    pub(super) successor: OnceLock<Arc<Hold>>,
}

/// What this key has added to the metrics.
#[derive(Clone, Copy, Default)]
struct Gauges {
    waiters: f64,
    rate: f64,
}

impl Hold {
    pub(super) fn new(source: Source, settings: Settings, link: Option<Link>) -> Self {
        let created = Instant::now();
        let turns = Turns::new(link.as_ref().map(|_| Box::new(Member::new(created))));
        Self {
            source,
            settings,
            cleared: Wakeups::default(),
            given: settings.rate.map(|rate| Given::new(rate, created)),
            tally: Tally::new(created),
            // So that the first call puts a given rate in the metrics.
            busy: AtomicBool::new(settings.rate.is_some()),
            shared: link.map(|link| Box::new(Shared::new(link))),
            state: Mutex::new((turns, Gauges::default())),
            successor: OnceLock::new(),
        }
    }

    /// Takes over the pause of `old`, what it has learned, and its waiting calls.
    pub(super) fn take_over(self: &Arc<Self>, old: &Self) {
        let (pause, pace) =
            old.step(|turns, _| (turns.pause.without_waiters(), mem::take(&mut turns.pace)));
        self.tally.take_over(&old.tally);
        if let (Some(given), Some(before)) = (&self.given, &old.given) {
            given.take_over(before);
        }
        self.step(|turns, _| {
            turns.pause = pause;
            if self.settings.learns {
                turns.pace = pace;
            }
        });
        self.take_over_sharing(old);
        old.successor.get_or_init(|| Arc::clone(self));
        old.step(|turns, _| turns.wake_all());
        old.cleared.wake_all();
    }

    /// Itself, or what has taken its place.
    #[inline]
    pub(super) fn latest(self: &Arc<Self>) -> &Arc<Self> {
        successors(Some(self), |hold| hold.successor.get()).last().unwrap_or(self)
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

        // The retries of calls under way still come here, and must find the successor.
        let has_callers = turns.queue.len() > 0 || self.successor.get().is_some();
        self.busy.store(has_callers || turns.pause.lasts(now) || !turns.pace.is_idle(), Relaxed);
        let rate = (self.rate(turns).unwrap_or(0.0) / RATE_STEP).round() * RATE_STEP;
        let gauges = Gauges { waiters: turns.waiters() as f64, rate };
        let (before, woken) = (mem::replace(reported, gauges), mem::take(&mut turns.woken));
        let is_in_a_hurry =
            turns.member.as_ref().is_some_and(|it| it.is_in_a_hurry(turns.queue.len()));
        drop(guard);
        self.shared.iter().filter(|_| is_in_a_hurry).for_each(|shared| shared.hurry());
        self.report(before, gauges);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// The rate in force, for each second.
    pub(super) fn rate(&self, turns: &Turns) -> Option<f64> {
        let given = self.given.as_ref().map(Given::per_second);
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
