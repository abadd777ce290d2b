//! When a member is *down*, and so is asked last, and when it is probed.
//!
//! Each failure since its last answer is a *strike*, and an attempt that is overdue is two. Three make it down, for
//! the kinds of request that had them. Any answer ends that. No clock is read here.

use std::time::Duration;

use tower_keel_core::internal::{
    group::Kind,
    time::{Instant, after},
};

const DOWN_AT: u32 = 3;
/// With this many kinds failing, the member is down for all.
const MANY_KINDS: usize = 4;
/// Probes are as far apart as the outage is old, within these limits.
const GAPS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// The same where a probe that fails costs its caller time.
const SLOW_GAPS: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));
/// However light the traffic, up to this many calls go elsewhere between two probes.
const FEWEST_SPARED: u32 = 4;
/// After this many, a probe that costs no time goes without waiting out its gap.
const MOST_SPARED: u32 = 1000;

#[derive(Default)]
pub(super) struct Outage {
    strikes: u32,
    /// The highest number of an attempt that has failed.
    last_failed: u64,
    kinds: Vec<Kind>,
    fails_slowly: bool,
    down: Option<Down>,
}

/// A failure.
#[derive(Clone, Copy)]
pub(super) struct Strike {
    pub(super) kind: Kind,
    pub(super) is_slow: bool,
    pub(super) is_overdue: bool,
}

struct Down {
    since: Instant,
    last_probe: Instant,
    probes: u32,
    /// The calls that have gone elsewhere since the last probe.
    spared: u32,
}

impl Outage {
    /// Takes in the failure of the attempt with this `number`.
    pub(super) fn strike(&mut self, number: u64, Strike { kind, is_slow, is_overdue }: Strike) {
        // Failures often come back sooner than successes. An attempt between the two may be one.
        if self.down.is_none() && number > self.last_failed + 1 {
            *self = Self::default();
        }
        self.strikes = self.strikes.saturating_add(1 + u32::from(is_overdue));
        self.last_failed = self.last_failed.max(number);
        self.fails_slowly = is_slow;
        self.blame(kind);
    }

    /// Takes in the kinds of the attempts that are `overdue`. Returns whether the member is down.
    pub(super) fn update(
        &mut self,
        overdue: impl Iterator<Item = Kind> + Clone,
        now: Instant,
    ) -> bool {
        if self.strikes.saturating_add(2 * overdue.clone().count() as u32) >= DOWN_AT {
            self.fails_slowly |= overdue.clone().next().is_some();
            overdue.for_each(|kind| self.blame(kind));
            self.down.get_or_insert(Down { since: now, last_probe: now, probes: 0, spared: 0 });
        }
        self.down.is_some()
    }

    /// How long the member has been down, if a call of this `kind` is to go elsewhere first.
    pub(super) fn spares(&mut self, kind: Kind, prober: Prober, now: Instant) -> Option<Duration> {
        let is_blamed = self.blames(kind);
        let down = self.down.as_mut().filter(|_| is_blamed)?;
        let (shortest, longest) = if self.fails_slowly { SLOW_GAPS } else { GAPS };
        let gap = match down.spared {
            MOST_SPARED.. if !self.fails_slowly => shortest,
            _ => (down.last_probe - down.since).clamp(shortest, longest),
        };
        let due = match prober {
            Prober::Gladly => after(down.last_probe, gap),
            Prober::IfNoOtherDoes => after(down.last_probe, 2 * gap),
            Prober::No => after(now, gap),
        };
        if now >= due && down.spared >= FEWEST_SPARED.min(down.probes + 1) {
            return None;
        }
        down.spared = down.spared.saturating_add(1);
        Some(now - down.since)
    }

    /// Notes an attempt. If that is a probe that may hang, returns how many times the usual limit it gets.
    pub(super) fn note_attempt(&mut self, kind: Kind, now: Instant) -> Option<u32> {
        let is_blamed = self.blames(kind);
        let down = self.down.as_mut()?;
        if is_blamed {
            (down.last_probe, down.probes, down.spared) = (now, down.probes.saturating_add(1), 0);
        }
        // It may have come back slower. So every 8th probe waits 8 times as long, and every 64th 64 times.
        self.fails_slowly.then(|| 1 << (down.probes.max(1).trailing_zeros() / 3 * 3))
    }

    /// Whether it was no run of bad luck: the member has failed two probes too, or has hung for long.
    pub(super) fn is_confirmed(&self, now: Instant) -> bool {
        let has_hung = |down: &Down| self.fails_slowly && now - down.since >= SLOW_GAPS.0;
        self.down.as_ref().is_some_and(|down| down.probes > 2 || has_hung(down))
    }

    fn blames(&self, kind: Kind) -> bool {
        self.kinds.len() == MANY_KINDS || self.kinds.contains(&kind)
    }

    fn blame(&mut self, kind: Kind) {
        self.kinds.extend((!self.blames(kind)).then_some(kind));
    }
}

/// Whether a call can be a probe.
#[derive(Clone, Copy)]
pub(in crate::failover) enum Prober {
    /// It can move on if the probe fails.
    Gladly,
    /// It would be lost.
    IfNoOtherDoes,
    No,
}
