//! Whether callers give up on the queue. Until they do, it keeps its order and sheds nothing.

use std::time::Duration;

use tower_keel_core::{
    Priority,
    internal::time::{Instant, after, scale},
};

/// The share of waiters that must leave, among about the last `MEMORY`.
const TOO_MANY: f64 = 0.05;
const MEMORY: f64 = 128.0;
/// Callers who are shed can't be seen to leave. So the finding lapses after this many times their patience.
const LASTS: f64 = 20.0;

/// By priority.
#[derive(Debug, Default)]
pub(super) struct Impatience {
    leaving: [f64; 3],
    until: [Option<Instant>; 3],
}

impl Impatience {
    pub(super) fn holds_for(&self, priority: Priority, now: Instant) -> bool {
        self.until[priority as usize..].iter().any(|until| Some(now) < *until)
    }

    pub(super) fn note_served(&mut self, priority: Priority) {
        self.leaving[priority as usize] *= 1.0 - 1.0 / MEMORY;
    }

    /// A caller who had been queued has left, after this `patience`. Returns whether that is one too many.
    pub(super) fn note_left(
        &mut self,
        priority: Priority,
        patience: Duration,
        now: Instant,
    ) -> bool {
        let leaving = &mut self.leaving[priority as usize];
        *leaving += (1.0 - *leaving) / MEMORY;
        let is_news = *leaving >= TOO_MANY && !self.holds_for(priority, now);
        if is_news {
            self.leaving[priority as usize] = 0.0;
            self.until[priority as usize] = Some(after(now, scale(patience, LASTS)));
        }
        is_news
    }
}
