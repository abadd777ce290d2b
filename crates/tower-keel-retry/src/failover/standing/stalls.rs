//! A member whose heads are good, but whose downloads do not come.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after};

/// Two downloads that stall within so many attempts confirm each other.
const WITHIN: u64 = 8;
/// The member is then asked last, for twice as long each time, within these limits.
const RESTS: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(300));

#[derive(Default)]
pub(super) struct Stalls {
    /// How many attempts it had been sent at the last.
    sent: Option<u64>,
    rest: Duration,
    pub(super) rests_until: Option<Instant>,
}

impl Stalls {
    pub(super) fn add(&mut self, sent: u64, now: Instant) {
        if self.sent.replace(sent).is_none_or(|before| sent - before > WITHIN) {
            self.rest = Duration::ZERO;
        } else if self.rests_until.is_none_or(|until| until <= now) {
            self.rest = (2 * self.rest).clamp(RESTS.0, RESTS.1);
            self.rests_until = Some(after(now, self.rest));
        }
    }
}
