//! Whether callers give up on the queue. Until they do, it keeps its order and sheds nothing.

use std::time::Duration;

use tower_keel_core::{
    Priority,
    internal::time::{Instant, after},
};

/// A share of the waiters that matters, among about the last `MEMORY`.
const MANY: f64 = 0.05;
const MEMORY: f64 = 128.0;
/// These are multiples of the callers' patience. One who waits for `STAYS` is of another sort, and for `OBSERVED` it is
/// seen how many are. A finding lapses after `LASTS`, since callers who are shed can't be seen to leave or to stay.
const STAYS: u32 = 2;
const OBSERVED: u32 = 3;
const LASTS: u32 = 30;

/// Both are by priority.
#[derive(Debug, Default)]
pub(super) struct Impatience {
    leaving: [f64; 3],
    findings: [Option<Finding>; 3],
}

/// That many callers leave.
#[derive(Clone, Copy, Debug)]
struct Finding {
    at: Instant,
    patience: Duration,
    left: f64,
    stayed: f64,
}

impl Finding {
    fn after(&self, patiences: u32) -> Instant {
        after(self.at, self.patience.saturating_mul(patiences))
    }
}

impl Impatience {
    /// What holds for a priority holds for those below it.
    fn findings(&self, priority: Priority, now: Instant) -> impl Iterator<Item = &Finding> {
        self.findings[priority as usize..].iter().flatten().filter(move |it| now < it.after(LASTS))
    }

    /// In order, each call would be started just as its caller leaves.
    pub(super) fn puts_newest_first(&self, priority: Priority, now: Instant) -> bool {
        self.findings(priority, now).next().is_some()
    }

    /// Nearly all who don't get in soon would only leave, so they are better told at once.
    pub(super) fn sheds(&self, priority: Priority, now: Instant) -> bool {
        self.findings(priority, now)
            .any(|it| now >= it.after(OBSERVED) && it.stayed < MANY * it.left)
    }

    /// When a caller who has waited `since` turns out to be one who stays.
    pub(super) fn stays_at(&self, priority: Priority, since: Instant) -> Option<Instant> {
        Some(after(since, self.findings[priority as usize]?.patience.saturating_mul(STAYS)))
    }

    pub(super) fn note_stayed(&mut self, priority: Priority) {
        self.findings[priority as usize].iter_mut().for_each(|it| it.stayed += 1.0);
    }

    pub(super) fn note_served(&mut self, priority: Priority) {
        self.leaving[priority as usize] *= 1.0 - 1.0 / MEMORY;
    }

    /// A caller who had been queued has left, after this `patience`.
    pub(super) fn note_left(&mut self, priority: Priority, patience: Duration, now: Instant) {
        let (leaving, finding) =
            (&mut self.leaving[priority as usize], &mut self.findings[priority as usize]);
        if let Some(finding) = finding.as_mut().filter(|it| now < it.after(LASTS)) {
            finding.left += 1.0;
            return;
        }
        *leaving += (1.0 - *leaving) / MEMORY;
        if *leaving >= MANY {
            (*leaving, *finding) =
                (0.0, Some(Finding { at: now, patience, left: 0.0, stayed: 0.0 }));
        }
    }
}
