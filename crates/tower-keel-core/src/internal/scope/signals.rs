//! The notices that layers leave for one another.

use std::cell::Cell;

use crate::{RejectReason, internal::time::Instant};

thread_local! {
    static REJECTION: Cell<Option<Rejection>> = const { Cell::new(None) };
    static DISCARDING: Cell<bool> = const { Cell::new(false) };
    static GAVE_UP: Cell<bool> = const { Cell::new(false) };
}

/// A layer's notice that it rejects everything for a while.
#[derive(Clone, Copy, Debug)]
pub struct Rejection {
    pub until: Instant,
    pub reason: RejectReason,
}

/// Tells the retry above that every attempt before `until` would be rejected.
pub fn post_rejection(until: Instant, reason: RejectReason) {
    if rejection().is_none_or(|known| known.until < until) {
        REJECTION.set(Some(Rejection { until, reason }));
    }
}

/// What was posted during the attempt that was polled last. It stays in place, since an
/// outer retry that sees the same failure faces the same circuit.
pub fn rejection() -> Option<Rejection> {
    REJECTION.get()
}

#[inline]
pub(super) fn clear_rejection() {
    REJECTION.with(|rejection| rejection.set(None));
}

/// What has been posted for the layers above.
pub(super) struct Posted(Option<Rejection>, bool);

impl Posted {
    pub(super) fn now() -> Self {
        Self(REJECTION.get(), GAVE_UP.get())
    }

    pub(super) fn restore(&self) {
        REJECTION.set(self.0);
        GAVE_UP.set(self.1);
    }
}

/// Runs `drop_loser`, which no breaker is to hold against the backend.
pub fn discarding(drop_loser: impl FnOnce()) {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            DISCARDING.set(self.0);
        }
    }
    let _restore = Restore(DISCARDING.replace(true));
    drop_loser();
}

pub fn is_discarding() -> bool {
    DISCARDING.get()
}

/// Tells a server above that retrying its request would only repeat this call's retries.
pub fn post_give_up() {
    GAVE_UP.set(true);
}

/// Runs `beneath`, and tells whether a retry gave up in it.
pub fn watch_give_up<R>(beneath: impl FnOnce() -> R) -> (R, bool) {
    // Nobody clears what is posted with no watcher, so each watch starts afresh.
    let outer = GAVE_UP.take();
    let result = beneath();
    (result, GAVE_UP.replace(outer || GAVE_UP.get()))
}
