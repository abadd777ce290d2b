//! Recovery by a fixed number of probes, all of which must succeed.

use std::{collections::VecDeque, time::Duration};

use tower_keel_core::{
    Health,
    internal::time::{Instant, after},
};

use super::{Finding, ProbeId};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Probes {
    /// Successes still needed. No more than this many probes hold a place.
    needed: u32,
    failed: bool,
    timeout: Duration,
    /// The probes that hold a place and until when, oldest first.
    out: VecDeque<(ProbeId, Instant)>,
    /// Those among them that have a good head. A stream may last for hours, so one that outlives its
    /// place has succeeded.
    streaming: Vec<ProbeId>,
    /// Those that have succeeded so, and must not count again when they end.
    counted: Vec<ProbeId>,
    admitted: u32,
}

impl Probes {
    pub(super) fn new(needed: u32, timeout: Duration) -> Self {
        Self {
            needed,
            failed: false,
            timeout,
            out: VecDeque::new(),
            streaming: Vec::new(),
            counted: Vec::new(),
            admitted: 0,
        }
    }

    pub(super) fn finding(&mut self, now: Instant) -> Finding {
        while let Some(&(probe, _)) = self.out.front().filter(|&&(_, expiry)| expiry <= now) {
            self.out.pop_front();
            if self.streaming.contains(&probe) {
                self.record(probe, Health::Healthy);
                self.counted.push(probe);
            }
        }
        match self.needed {
            _ if self.failed => Finding::Down,
            0 => Finding::Well,
            _ => Finding::Undecided,
        }
    }

    pub(super) fn full_until(&self) -> Option<Instant> {
        self.out
            .front()
            .filter(|_| self.out.len() >= self.needed as usize)
            .map(|&(_, expiry)| expiry)
    }

    pub(super) fn admit(&mut self, now: Instant) -> ProbeId {
        self.admitted = self.admitted.wrapping_add(1);
        self.out.push_back((ProbeId(self.admitted), after(now, self.timeout)));
        ProbeId(self.admitted)
    }

    pub(super) fn note_head(&mut self, probe: ProbeId) {
        self.streaming.push(probe);
    }

    pub(super) fn record(&mut self, probe: ProbeId, health: Health) {
        self.out.retain(|&(id, _)| id != probe);
        self.failed |= health == Health::Failure;
        self.streaming.retain(|&id| id != probe);
        let is_new = health == Health::Healthy && !self.counted.contains(&probe);
        self.needed = self.needed.saturating_sub(is_new.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_outlives_its_place_succeeds_whatever_became_of_another() {
        let (timeout, now) = (Duration::from_secs(10), Instant::now());
        let mut probes = Probes::new(2, timeout);
        let [short, long] = [(); 2].map(|()| probes.admit(now));
        probes.note_head(short);
        probes.note_head(long);
        probes.record(short, Health::Healthy);
        assert!(matches!(probes.finding(now), Finding::Undecided));
        assert!(matches!(probes.finding(now + timeout), Finding::Well));
    }
}
