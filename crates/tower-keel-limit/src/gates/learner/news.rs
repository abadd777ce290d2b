//! What the learner is told.

use std::time::Duration;

use tower_keel_core::internal::time::Instant;

use super::constants::FEEDBACK;
use crate::refusals::Stamp;

/// A throttled attempt, and how things stand with its key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Throttle {
    pub(crate) sent: Stamp,
    /// How often its call has been refused before.
    pub(crate) repeats: u8,
    pub(crate) hint: Option<Duration>,
    /// The time until the limit is whole again, if the headers give it.
    pub(crate) horizon: Option<Duration>,
    /// The last attempt that has been sent.
    pub(crate) latest: Stamp,
    /// The calls that the server has accepted, and in what time, if a rate is to be learned.
    pub(crate) history: Option<(f64, Duration)>,
    pub(crate) is_paused: bool,
    pub(crate) begins_pause: bool,
    /// The server is at work on other attempts.
    pub(crate) is_busy: bool,
}

/// What a whole fleet has done since the last such news.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FleetNews {
    pub(crate) accepted: f64,
    pub(crate) time: Duration,
    pub(crate) was_throttled: bool,
}

impl Throttle {
    pub(super) fn feedback(&self, now: Instant) -> Duration {
        (now - self.sent.at).clamp(FEEDBACK.0, FEEDBACK.1)
    }
}
