//! The places of a half-open circuit.

use std::{collections::VecDeque, time::Duration};

use tower_keel_core::internal::time::{Instant, after};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProbeId(u32);

#[derive(Debug)]
pub(crate) struct Probes {
    /// Successes still needed. No more than this many probes hold a place.
    needed: u32,
    /// The probes that hold a place and until when, oldest first.
    out: VecDeque<(ProbeId, Instant)>,
    admitted: u32,
}

impl Probes {
    pub(crate) fn new(needed: u32) -> Self {
        Self { needed, out: VecDeque::new(), admitted: 0 }
    }

    /// When a place will be free at the latest, if none is now.
    pub(crate) fn full_until(&mut self, now: Instant) -> Option<Instant> {
        while self.out.front().is_some_and(|&(_, expiry)| expiry <= now) {
            self.out.pop_front();
        }
        self.out
            .front()
            .filter(|_| self.out.len() >= self.needed as usize)
            .map(|&(_, expiry)| expiry)
    }

    pub(crate) fn admit(&mut self, now: Instant, timeout: Duration) -> ProbeId {
        self.admitted = self.admitted.wrapping_add(1);
        self.out.push_back((ProbeId(self.admitted), after(now, timeout)));
        ProbeId(self.admitted)
    }

    pub(crate) fn release(&mut self, probe: ProbeId) {
        self.out.retain(|&(id, _)| id != probe);
    }

    /// Counts a success, and returns whether it was the last one needed.
    pub(crate) fn succeed(&mut self) -> bool {
        self.needed -= 1;
        self.needed == 0
    }
}
