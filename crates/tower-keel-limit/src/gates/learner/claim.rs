//! What a server's headers say is left of its limit on requests.

use std::time::Duration;

use tower_keel_core::internal::{
    inspect::{Allowance, Refill},
    time::{Instant, after, scale},
};

use crate::refusals::Stamp;

#[derive(Debug)]
pub(super) struct Claim {
    pub(super) reading: Allowance,
    /// The attempt whose answer had that reading.
    pub(super) read_by: Stamp,
    /// It is believed only while a 429 has lately borne the headers out, so a limit that is not enforced holds
    /// nobody back.
    pub(super) believed_until: Option<Instant>,
    /// How many have gone after it.
    pub(super) sent_since: u64,
}

impl Claim {
    /// When the next call will find room, unless it does now.
    pub(super) fn due(&self) -> Option<Instant> {
        let Allowance { refill, limit, remaining, reset } = self.reading;
        let missing = (self.sent_since + 1) as f64 - remaining;
        // `remaining` is rounded down.
        let refilled_by_reset = (limit.unwrap_or(0.0) - remaining - 1.0).max(1.0);
        let wait: Duration = match refill {
            Refill::Bucket => scale(reset, missing.max(0.0) / refilled_by_reset),
            Refill::Window => reset,
        };
        (missing > 0.0).then(|| after(self.read_by.at, wait)).min(self.believed_until)
    }
}
