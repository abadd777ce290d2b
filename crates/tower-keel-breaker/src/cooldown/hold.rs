//! One key's pause, and the order in which callers leave it.

use std::time::Duration;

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
    /// Whether `pause` is set, for calls to check without the lock.
    paused: AtomicBool,
    pause: Mutex<Option<Pause>>,
}

#[derive(Debug)]
struct Pause {
    until: Instant,
    release: Duration,
    waiters: u32,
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

impl Hold {
    pub(super) fn new(source: Source) -> Self {
        Self { source, paused: AtomicBool::new(false), pause: Mutex::new(None) }
    }

    pub(super) fn may_be_paused(&self) -> bool {
        self.paused.load(Relaxed)
    }

    /// Pauses for `hint`, unless a pause that ends later is on. Returns the end.
    pub(super) fn extend(&self, now: Instant, hint: Duration) -> Instant {
        let hint = hint.min(LONGEST_PAUSE);
        let (until, release) = (after(now, hint), scale(hint, RELEASE_SHARE));
        let mut slot = lock(&self.pause);
        slot.take_if(|pause| pause.until <= now);
        let pause = slot.get_or_insert(Pause { until, release, waiters: 0 });
        (pause.until, pause.release) = (pause.until.max(until), pause.release.max(release));
        self.paused.store(true, Relaxed);
        pause.until
    }

    /// A place in the pause, if one is on. A `newcomer` also queues while the others
    /// leave, or it could overtake them and use up what the server has to give.
    pub(super) fn join(&self, now: Instant, newcomer: bool) -> Option<Place> {
        let mut slot = lock(&self.pause);
        slot.take_if(|pause| {
            now >= pause.until + if pause.waiters > 1 { pause.release } else { Duration::ZERO }
        });
        self.paused.store(slot.is_some(), Relaxed);
        let pause = slot.as_mut().filter(|pause| newcomer || now < pause.until)?;
        let share = (f64::from(pause.waiters) * GOLDEN).fract();
        pause.waiters = pause.waiters.saturating_add(1);
        Some(Place { until: pause.until.max(now), released: pause.until + pause.release, share })
    }
}

impl Evict for Hold {
    fn worth(&self, now: Instant) -> Worth {
        let paused = lock(&self.pause).as_ref().is_some_and(|pause| pause.until > now);
        if paused { Worth::Protecting } else { Worth::Healthy }
    }
}
