//! The deadlines that flow down.

use std::{mem, time::Duration};

use super::frame::{Limits, on_exit, with};
use crate::internal::time::{Instant, earliest};

impl Limits {
    pub fn expiring(expiry: Option<Instant>) -> Self {
        Self { deadline: expiry, expiry }
    }

    /// These limits bind the layers beneath too, until the result is dropped.
    pub fn impose(self) -> impl Sized {
        let outer = with(|frame| frame.limits);
        Self {
            deadline: earliest(outer.deadline, self.deadline),
            expiry: earliest(outer.expiry, self.expiry),
        }
        .replace()
    }

    /// These are the only limits, until the result is dropped.
    pub fn replace(self) -> impl Sized {
        let outer = with(|frame| mem::replace(&mut frame.limits, self));
        on_exit(move |frame| frame.limits = outer)
    }
}

/// Runs `beneath` as part of a call that is cut off at `expiry`.
pub fn expiring<R>(expiry: Instant, beneath: impl FnOnce() -> R) -> R {
    let _imposed = Limits::expiring(Some(expiry)).impose();
    let result = beneath();
    with(|frame| frame.saw_expiry = true);
    result
}

/// Runs `beneath`, and tells whether a deadline above it or in it will cut it off.
pub fn watch_expiry<R>(beneath: impl FnOnce() -> R) -> (R, bool) {
    with(|frame| frame.saw_expiry = false);
    (beneath(), with(|frame| frame.saw_expiry || frame.limits.expiry.is_some()))
}

/// The earliest deadline of the layers above.
pub fn deadline() -> Option<Instant> {
    with(|frame| frame.limits.deadline)
}

/// When a layer above will cut the call off.
#[inline]
pub fn expiry() -> Option<Instant> {
    with(|frame| frame.limits.expiry)
}

/// The time until then.
#[inline]
pub fn time_left() -> Option<Duration> {
    Some(expiry()?.saturating_duration_since(Instant::now()))
}
