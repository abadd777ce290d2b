//! The times that flow down.

use std::{mem, time::Duration};

use super::{
    context::{on_exit, with},
    feedback::Sign,
    layers::Times,
};
use crate::internal::time::{Instant, earliest};

impl Times {
    pub fn expiring(expiry: Option<Instant>) -> Self {
        Self { queued_since: None, deadline: expiry, expiry }
    }

    /// These hold for the layers beneath too, until the result is dropped. The earliest of each wins.
    pub fn impose(self) -> impl Sized {
        let outer = with(|context| context.times);
        Self {
            queued_since: earliest(outer.queued_since, self.queued_since),
            deadline: earliest(outer.deadline, self.deadline),
            expiry: earliest(outer.expiry, self.expiry),
        }
        .replace()
    }

    /// Only these hold, until the result is dropped.
    pub fn replace(self) -> impl Sized {
        let outer = with(|context| mem::replace(&mut context.times, self));
        on_exit(move |context| context.times = outer)
    }
}

/// Runs `beneath` as part of a call that is cut off at `expiry`.
pub fn expiring<R>(expiry: Instant, beneath: impl FnOnce() -> R) -> R {
    let _imposed = Times::expiring(Some(expiry)).impose();
    Sign::HasDeadline.raise();
    beneath()
}

pub fn queued_since() -> Option<Instant> {
    with(|context| context.times.queued_since)
}

pub fn deadline() -> Option<Instant> {
    with(|context| context.times.deadline)
}

#[inline]
pub fn expiry() -> Option<Instant> {
    with(|context| context.times.expiry)
}

/// The time until a layer above cuts the call off.
#[inline]
pub fn time_left() -> Option<Duration> {
    Some(expiry()?.saturating_duration_since(Instant::now()))
}

/// The present time, which the sender above then need not read again.
#[inline]
pub fn note_waiting() -> Instant {
    let now = Instant::now();
    with(|context| context.waiting_since = Some(now));
    now
}

/// When the attempt that has just been polled was found to be pending.
#[inline]
pub fn waiting_since() -> Instant {
    with(|context| context.waiting_since).unwrap_or_else(note_waiting)
}
