//! The waits that cost a call no attempt: for a probe, for its turn, and for an outage to end. No clock is read here.

use std::time::Duration;

use tower_keel_core::internal::{
    protocol::Outlook,
    scope::Turn,
    time::{Instant, after, scale},
};

use crate::policy::Rules;

/// A server may throttle one request whatever the pace, such as one with more tokens than its limit. So a call
/// gets only so many free turns once others get through, and more if they too needed several.
const TURNS_AMONG_OTHERS: u32 = 4;
/// Every call ends, even if the server seems to be at work on others for ever.
const MOST_TURNS: u32 = 32;
/// Where no queue spaces them, a throttled call's turns are this far apart at first, and then ever further.
const FIRST_HOLD_OFF: Duration = Duration::from_millis(500);
const LONGEST_HOLD_OFF: Duration = Duration::from_secs(30);
/// How often a call that waits for probes or for the budget asks again: by its first backoff, within these limits.
const ASKS_EVERY: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(900));
/// A call waits for a probe for no longer than so many of its backoffs would take.
const BACKOFFS: u32 = 3;

/// What one call has waited for so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Patience {
    /// The end of the policy's `wait_out`.
    ends: Option<Instant>,
    /// Some of its failures have cost no attempt, so its backoff has grown further than it would have.
    pub(crate) has_waited_out: bool,
    has_waited_for_probe: bool,
    rejected_since: Option<Instant>,
    turns: u32,
    /// Those since others first got through between two of its turns.
    turns_among_others: u32,
    accepted: Option<u64>,
}

impl Patience {
    /// For a request that is not to wait out an outage.
    pub(crate) fn spent(now: Instant) -> Self {
        Self { ends: Some(now), ..Self::default() }
    }

    /// Whether the call is waiting out an outage. The first time, that begins.
    pub(crate) fn lasts(&mut self, rules: &Rules, now: Instant) -> bool {
        now < *self.ends.get_or_insert(after(now, rules.settings.wait_out))
    }

    /// A shorter delay in place of one that would take the call past the end of its wait. Its backoff then starts over.
    pub(crate) fn cut_short(
        &mut self,
        rules: &Rules,
        delay: Duration,
        now: Instant,
    ) -> Option<Duration> {
        let left = self.ends.filter(|_| self.has_waited_out)?.saturating_duration_since(now);
        self.has_waited_out = delay < left;
        (!self.has_waited_out).then(|| delay.min(left + ask_again(rules)))
    }

    /// The delay that takes the call just past the opening of a circuit in `wait`, if it is to wait for that.
    ///
    /// A call that does not wait out outages does so once. If that probe fails, the backend was down for it anyway.
    pub(crate) fn wait_for_probe(
        &mut self,
        rules: &Rules,
        wait: Duration,
        now: Instant,
    ) -> Option<Duration> {
        let is_patient = self.lasts(rules, now) && wait <= rules.settings.wait_out;
        if !is_patient {
            if self.has_waited_for_probe || wait > own_backoff(rules) {
                return None;
            }
            (self.has_waited_for_probe, self.rejected_since) = (true, None);
        }
        Some(wait + scale(ask_again(rules), rules.random.share() / 2.0))
    }

    /// The delay after a rejection with this `outlook`, which ends in `wait`.
    pub(crate) fn after_rejection(
        &mut self,
        rules: &Rules,
        outlook: Outlook,
        wait: Duration,
        now: Instant,
    ) -> Option<Duration> {
        if outlook == Outlook::ProbeAtEnd {
            return self.wait_for_probe(rules, wait, now);
        }
        let waits = self.lasts(rules, now)
            || now <= after(*self.rejected_since.get_or_insert(now), own_backoff(rules));
        waits.then(|| ask_again(rules))
    }

    /// Whether the call may take this `turn`.
    pub(crate) fn takes(&mut self, turn: &Turn) -> bool {
        let before = self.accepted.replace(turn.accepted);
        let is_passed_by = before.is_some_and(|before| turn.accepted > before);
        self.turns = self.turns.saturating_add(1);
        self.turns_among_others += u32::from(is_passed_by || self.turns_among_others > 0);
        let allowed = TURNS_AMONG_OTHERS + 2 * u32::from(turn.most_repeats);
        self.turns_among_others < allowed && self.turns <= MOST_TURNS.max(allowed)
    }

    pub(crate) fn has_had_turns(&self) -> bool {
        self.turns > 0
    }

    /// The delay before the call joins the queue for its `turn`. In the end it lets others go first.
    pub(crate) fn hold_off(&self, rules: &Rules, turn: &Turn) -> Duration {
        let doublings = match turn.is_paced {
            true if self.turns <= TURNS_AMONG_OTHERS => return Duration::ZERO,
            true => self.turns - TURNS_AMONG_OTHERS,
            false => self.turns - 1,
        };
        let longest = scale(FIRST_HOLD_OFF, f64::from(doublings).exp2()).min(LONGEST_HOLD_OFF);
        rules.random.between(longest / 2, longest)
    }
}

pub(crate) fn ask_again(rules: &Rules) -> Duration {
    let longest = rules.backoff.nominal(1).clamp(ASKS_EVERY.0, ASKS_EVERY.1);
    rules.random.between(longest / 2, longest)
}

fn own_backoff(rules: &Rules) -> Duration {
    let retries = 1..=BACKOFFS.min(rules.settings.max_attempts - 1);
    retries.map(|retry| rules.backoff.nominal(retry)).fold(Duration::ZERO, Duration::saturating_add)
}
