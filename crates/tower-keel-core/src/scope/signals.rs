//! The signals that are not about budgets.

use std::{mem, time::Duration};

use super::{Frame, with};
use crate::{
    RejectReason,
    time::{Instant, earliest},
};

/// A layer's notice that it rejects everything for a while.
#[derive(Clone, Copy, Debug)]
pub struct Rejection {
    pub until: Instant,
    pub reason: RejectReason,
}

/// Tells the retry above that every attempt before `until` would be rejected.
pub fn post_rejection(until: Instant, reason: RejectReason) {
    with(|scope| {
        if scope.rejection.is_none_or(|known| known.until < until) {
            scope.rejection = Some(Rejection { until, reason });
        }
    });
}

/// What was posted during the attempt that was polled last. It stays in place, since an
/// outer retry that sees the same failure faces the same circuit.
pub fn rejection() -> Option<Rejection> {
    with(|scope| scope.rejection)
}

/// The earliest deadline of the layers above.
pub fn deadline() -> Option<Instant> {
    with(|scope| scope.frame.deadline)
}

/// When a layer above will cut the call off.
#[inline]
pub fn expiry() -> Option<Instant> {
    with(|scope| scope.frame.expiry)
}

/// The time until a layer above, or the caller's `own` expiry, cuts the call off.
#[inline]
pub fn time_left(own: Option<Instant>) -> Option<Duration> {
    Some(earliest(own, expiry())?.saturating_duration_since(Instant::now()))
}

/// Runs `beneath` as part of a call that is cut off at `expiry`.
pub fn expiring<R>(expiry: Instant, beneath: impl FnOnce() -> R) -> R {
    let limit = |frame: &mut Frame| {
        frame.deadline = earliest(frame.deadline, Some(expiry));
        frame.expiry = earliest(frame.expiry, Some(expiry));
    };
    amended(limit, beneath)
}

/// Runs `drop_loser`, which no breaker is to hold against the backend.
pub fn discarding(drop_loser: impl FnOnce()) {
    amended(|frame| frame.discarding = true, drop_loser);
}

pub fn is_discarding() -> bool {
    with(|scope| scope.frame.discarding)
}

fn amended<R>(change: impl FnOnce(&mut Frame), beneath: impl FnOnce() -> R) -> R {
    struct Restore(Frame);
    impl Drop for Restore {
        fn drop(&mut self) {
            with(|scope| scope.frame = self.0);
        }
    }
    let _restore = Restore(with(|scope| {
        let outer = scope.frame;
        change(&mut scope.frame);
        outer
    }));
    beneath()
}

/// Tells a server above that retrying its request would only repeat this call's retries.
pub fn post_give_up() {
    with(|scope| scope.gave_up = true);
}

/// Runs `beneath`, and tells whether a retry gave up in it.
pub fn watch_give_up<R>(beneath: impl FnOnce() -> R) -> (R, bool) {
    // Nobody clears what is posted with no watcher, so each watch starts afresh.
    let outer = with(|scope| mem::take(&mut scope.gave_up));
    let result = beneath();
    let gave_up = with(|scope| {
        let seen = scope.gave_up;
        scope.gave_up |= outer;
        seen
    });
    (result, gave_up)
}
