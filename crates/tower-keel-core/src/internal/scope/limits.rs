//! The deadlines that flow down.

use std::{cell::Cell, time::Duration};

use crate::internal::time::{Instant, earliest};

/// The limits in time of a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// No wait may end after this.
    pub deadline: Option<Instant>,
    /// The call is cut off at this. The deadline is never later.
    pub expiry: Option<Instant>,
}

thread_local! {
    static LIMITS: Cell<Limits> = const { Cell::new(Limits { deadline: None, expiry: None }) };
}

impl Limits {
    /// These limits bind the layers beneath until the result is dropped.
    pub fn impose(self) -> impl Sized {
        struct Restore(Limits);
        impl Drop for Restore {
            fn drop(&mut self) {
                LIMITS.set(self.0);
            }
        }
        Restore(LIMITS.replace(Self {
            deadline: earliest(deadline(), self.deadline),
            expiry: earliest(expiry(), self.expiry),
        }))
    }
}

/// Runs `beneath` as part of a call that is cut off at `expiry`.
pub fn expiring<R>(expiry: Instant, beneath: impl FnOnce() -> R) -> R {
    let _imposed = Limits { deadline: Some(expiry), expiry: Some(expiry) }.impose();
    beneath()
}

/// The earliest deadline of the layers above.
pub fn deadline() -> Option<Instant> {
    LIMITS.get().deadline
}

/// When a layer above will cut the call off.
#[inline]
pub fn expiry() -> Option<Instant> {
    LIMITS.get().expiry
}

/// The time until a layer above, or the caller's `own` expiry, cuts the call off.
#[inline]
pub fn time_left(own: Option<Instant>) -> Option<Duration> {
    Some(earliest(own, expiry())?.saturating_duration_since(Instant::now()))
}
