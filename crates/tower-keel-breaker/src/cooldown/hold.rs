//! One key's pause, and the order in which callers leave it.

use std::{sync::Arc, time::Duration};

use tower_keel_core::internal::{
    keyed::{Evict, Worth},
    sync::{AtomicBool, Mutex, Ordering::Relaxed, lock},
    telemetry::Source,
    time::{Instant, after, scale},
};

/// One wild hint must not shut a key off for good. GitHub's limits reset within this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Callers leave over this share of the pause's length.
const RELEASE_SHARE: f64 = 0.2;
/// The multiples of this, less their whole part, fill 0..1 evenly however many are taken.
const GOLDEN: f64 = 0.618_033_988_749_895;

#[derive(Debug)]
pub(super) struct Hold {
    pub(super) source: Source,
    /// Whether there is a pause, for calls to check without the lock.
    paused: AtomicBool,
    queue: Mutex<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    pause: Option<Pause>,
    /// How many `Waiter`s there are.
    waiters: usize,
    /// The turns given out in this pause, since nobody last waited.
    turns: u32,
}

#[derive(Clone, Copy, Debug)]
struct Pause {
    until: Instant,
    release: Duration,
}

/// What a caller is to do.
pub(super) enum Admission {
    Go,
    Wait(Place, Waiter),
    TooLate { until: Instant },
}

/// A caller's place in a pause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) until: Instant,
    /// When the last caller leaves.
    pub(super) released: Instant,
    /// Where between the two it is this caller's turn, from 0 to 1.
    pub(super) share: f64,
}

/// Counts a caller as waiting until it is dropped.
pub(super) struct Waiter(Arc<Hold>);

impl Hold {
    pub(super) fn new(source: Source) -> Self {
        Self { source, paused: AtomicBool::new(false), queue: Mutex::new(Queue::default()) }
    }

    pub(super) fn may_be_paused(&self) -> bool {
        self.paused.load(Relaxed)
    }

    /// Pauses for `hint`, unless a pause that ends later is on. Returns the end.
    pub(super) fn extend(&self, now: Instant, hint: Duration) -> Instant {
        let hint = hint.min(LONGEST_PAUSE);
        let (until, release) = (after(now, hint), scale(hint, RELEASE_SHARE));
        let mut queue = lock(&self.queue);
        if queue.pause.is_none_or(|pause| pause.until <= now) {
            (queue.pause, queue.turns) = (None, 0);
        }
        let pause = queue.pause.get_or_insert(Pause { until, release });
        (pause.until, pause.release) = (pause.until.max(until), pause.release.max(release));
        self.paused.store(true, Relaxed);
        pause.until
    }

    /// Gives a place in the pause, if one is on and the caller `can_wait_until` its end. A
    /// `newcomer` also queues while the others leave, or it could overtake them and use up
    /// what the server has to give.
    pub(super) fn join(
        self: &Arc<Self>,
        now: Instant,
        newcomer: bool,
        can_wait_until: impl FnOnce(Instant) -> bool,
    ) -> Admission {
        let mut queue = lock(&self.queue);
        // The first turn is at the very end of the pause, so only later ones make it last.
        let is_staggered = queue.turns > 1;
        queue.pause.take_if(|pause| {
            now >= pause.until + if is_staggered { pause.release } else { Duration::ZERO }
        });
        self.paused.store(queue.pause.is_some(), Relaxed);
        let Some(pause) = queue.pause.filter(|pause| newcomer || now < pause.until) else {
            return Admission::Go;
        };
        let until = pause.until.max(now);
        if !can_wait_until(until) {
            return Admission::TooLate { until };
        }
        let share = (f64::from(queue.turns) * GOLDEN).fract();
        queue.turns = queue.turns.saturating_add(1);
        queue.waiters += 1;
        let place = Place { until, released: pause.until + pause.release, share };
        Admission::Wait(place, Waiter(Arc::clone(self)))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut queue = lock(&self.0.queue);
        queue.waiters -= 1;
        if queue.waiters == 0 {
            queue.turns = 0;
        }
    }
}

impl Evict for Hold {
    fn worth(&self, now: Instant) -> Worth {
        let paused = lock(&self.queue).pause.is_some_and(|pause| pause.until > now);
        if paused { Worth::Protecting } else { Worth::Healthy }
    }
}
