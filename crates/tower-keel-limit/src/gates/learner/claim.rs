//! What a server's headers say is left of its limit on requests.

use std::time::Duration;

use tower_keel_core::internal::{
    inspect::{Allowance, Refill},
    time::{Instant, after, scale},
};

use super::constants::CONFIRMING;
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

/// Accepted attempts that were told of no room, and came too close together for that to be true.
#[derive(Debug, Default)]
pub(super) struct Contradictions {
    in_a_row: u32,
    last_sent: Option<Instant>,
}

impl Claim {
    /// When the next call will find room, unless it does now.
    pub(super) fn due(&self) -> Option<Instant> {
        let wait = wait_for(self.sent_since + 1, self.reading);
        wait.map(|wait| after(self.read_by.at, wait)).min(self.believed_until)
    }
}

impl Contradictions {
    /// Takes in the `reading` of an accepted attempt that was `sent` then.
    pub(super) fn note(&mut self, reading: Allowance, sent: Instant) {
        let wait = wait_for(1, reading);
        let last = std::mem::replace(&mut self.last_sent, wait.map(|_| sent));
        let is_too_close =
            last.zip(wait).is_some_and(|(last, wait)| last.max(sent) - last.min(sent) < wait / 2);
        self.in_a_row =
            if is_too_close || self.refute() { self.in_a_row.saturating_add(1) } else { 0 };
    }

    pub(super) fn refute(&self) -> bool {
        self.in_a_row >= CONFIRMING
    }
}

/// How long after the reading there is room for so many `calls`, unless there was then.
fn wait_for(
    calls: u64,
    Allowance { refill, limit, remaining, reset }: Allowance,
) -> Option<Duration> {
    let missing = Some(calls as f64 - remaining).filter(|&missing| missing > 0.0)?;
    // `remaining` is rounded down.
    let refilled_by_reset = (limit.unwrap_or(0.0) - remaining - 1.0).max(1.0);
    Some(match refill {
        Refill::Bucket => scale(reset, missing / refilled_by_reset),
        Refill::Window => reset,
    })
}
