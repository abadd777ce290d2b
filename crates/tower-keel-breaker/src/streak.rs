//! Shutting out one group that is down while the backend serves others, and so while the circuit is closed.
//! Its retries would otherwise spend the budget of its neighbours.

use std::time::Duration;

use tower_keel_core::{
    RejectReason, Rejected,
    internal::{
        protocol::Outlook,
        time::{Instant, after},
    },
};

use crate::trip::{OutageRule, reaches};

/// The numbers of attempts wrap around, so the count then begins anew.
const LONGEST: u16 = 1 << 13;
const PROBE_GAP: Duration = Duration::from_millis(500);
/// If this many probes are out and none has failed, failures are too slow to go by, or the group is back.
const PROBES_OUT: u8 = 3;

/// A group's attempts since the latest that has succeeded, in the order in which they were admitted.
#[derive(Debug, Default)]
pub(crate) struct Streak {
    /// The number of that success.
    after: u16,
    failures: u16,
    first_failure: Option<Instant>,
    /// When the next probe goes, and how many have gone since the last failure.
    shut: Option<(Instant, u8)>,
    was_shut: bool,
}

impl Streak {
    /// How far the attempt of this `number` is into it.
    fn place_of(&self, number: u16) -> Option<u16> {
        Some(number.wrapping_sub(self.after)).filter(|place| place.cast_signed() > 0)
    }

    pub(crate) fn succeeded(&mut self, number: u16) {
        if self.place_of(number).is_some() {
            *self = Self { after: number, was_shut: self.was_shut, ..Self::default() };
        }
    }

    /// Takes in a failure. `last_success` is the backend's, for any group.
    pub(crate) fn failed(&mut self, number: u16, last_success: Option<Instant>, now: Instant) {
        let Some(place) = self.place_of(number) else { return };
        if place > LONGEST {
            (self.after, self.failures) = (number, 0);
            return;
        }
        self.failures += 1;
        let rule @ OutageRule { rate, span, .. } = OutageRule::DEFAULT;
        // A group that has come back may be unwell but alive.
        let is_down = u64::from(self.failures) >= rule.calls_needed(self.was_shut)
            && reaches(self.failures.into(), place.into(), rate);
        let is_alone = last_success > Some(after(*self.first_failure.get_or_insert(now), span));
        if let Some((_, probes_out)) = &mut self.shut {
            *probes_out = 0;
        } else if is_down && is_alone {
            (self.shut, self.was_shut) = (Some((after(now, PROBE_GAP), 0)), true);
        }
    }

    pub(crate) fn admit(&mut self, now: Instant) -> Result<(), Rejected> {
        match self.shut {
            Some((next, out)) if now < next => {
                let outlook = if out > 0 { Outlook::Passing } else { Outlook::ProbeAtEnd };
                return Err(
                    Rejected::new(RejectReason::CircuitOpen, next - now).with_outlook(outlook)
                );
            }
            Some((_, out)) => {
                self.shut = (out < PROBES_OUT).then(|| (after(now, PROBE_GAP), out + 1))
            }
            None => {}
        }
        Ok(())
    }
}
