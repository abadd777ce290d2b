//! Counts the calls in flight. A long poll or a quiet stream takes nothing from the server, so a call counts as
//! *running* only for a term.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after};

/// Leases run out in this many steps of a term, so that no call needs a timer.
const STEPS: usize = 8;

#[derive(Debug)]
pub(super) struct Leases {
    step: u64,
    step_began: Instant,
    /// By how many steps ago they began.
    running: [usize; STEPS + 1],
}

/// The step in which a call began.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lease(u64);

impl Leases {
    pub(super) fn new(now: Instant) -> Self {
        Self { step: 0, step_began: now, running: Default::default() }
    }

    pub(super) fn running(&self) -> usize {
        self.running.iter().sum()
    }

    pub(super) fn next_expiry(&self, term: Duration) -> Instant {
        after(self.step_began, term / STEPS as u32)
    }

    pub(super) fn expire(&mut self, term: Duration, now: Instant) {
        for _ in 0..=STEPS {
            let due = self.next_expiry(term);
            if now < due {
                return;
            }
            self.running.rotate_right(1);
            (self.step, self.step_began, self.running[0]) = (self.step + 1, due, 0);
        }
        self.step_began = now;
    }

    pub(super) fn take(&mut self) -> Lease {
        self.running[0] += 1;

        Lease(self.step)
    }

    /// Returns whether the call still counted as running.
    pub(super) fn give_back(&mut self, lease: Lease) -> bool {
        self.running.get_mut((self.step - lease.0) as usize).map(|count| *count -= 1).is_some()
    }
}
