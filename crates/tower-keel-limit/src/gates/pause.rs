//! The pause that a server has asked of one group of requests.
//!
//! A hint is about the request that got it, until another request's confirms it. Then a *hold* begins. Now and
//! then it lets a call through as a *probe*, and it ends if that is not refused.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after, scale};
use tower_keel_fleet::internal::LONGEST_PAUSE;

use crate::{
    cost::Cost,
    queue::{Gate, Passage},
    refusals::{Refusals, Stamp},
};

/// It takes two refusals, and this many more for each attempt that was accepted during the announced wait.
const OUTWEIGHS_ACCEPTANCE: u32 = 3;
/// With this many more the limit is sure, and for a minute one refusal shows that it is back.
const BEYOND_CHANCE: u32 = 4;
/// Hints in whole seconds that name one moment differ by up to this.
const ROUNDING: Duration = Duration::from_secs(1);
/// Probes are as far apart as the hold is old, and at least this far.
const PROBE_GAP: Duration = Duration::from_secs(1);
/// While the hold turns callers away they are this many times closer, since a false one then costs calls.
const URGENCY: u32 = 30;
/// Otherwise none goes this close to the end.
const NOT_WORTH_A_PROBE: Duration = Duration::from_secs(5);
/// A probe has been accepted once it is out for twice as long as the last refusal took, and this much more.
const ANSWER_JITTER: Duration = Duration::from_millis(50);
/// A hold that has passed its probes for this long is beyond doubt, so no retry waits for the next.
const DOUBTED_FOR: Duration = Duration::from_secs(120);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// Where no rate spaces them, the calls that waited are *spread* over this share of the hold's length.
const SPREAD: f64 = 0.2;

/// An attempt that was told to wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hint {
    pub(crate) sent: Stamp,
    pub(crate) wait: Duration,
    /// Its call had not been refused before.
    pub(crate) is_first: bool,
    /// The quota is spent, so nobody should wait for the end.
    pub(crate) is_rest: bool,
}

#[derive(Debug)]
pub(crate) struct Pause {
    /// No rate spaces the calls.
    pub(crate) spreads: bool,
    /// The number of the last attempt. It goes on from the key's, but counts only this group's.
    sent: u64,
    refusals: Refusals,
    last_refusal: Instant,
    refusal_time: Duration,
    /// The latest end that any hint has given.
    announced: Instant,
    /// When a hint was last confirmed beyond chance, and how long that one was.
    confirmed: Option<(Instant, Duration)>,
    hold: Option<Hold>,
    /// When the next call of the spread goes.
    next: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Hold {
    since: Instant,
    until: Instant,
    is_rest: bool,
    last_probe: Instant,
    first_probe: Instant,
    /// The number of one that is out, and when it counts as accepted.
    probe: Option<(u64, Instant)>,
    has_lost_callers: bool,
}

impl Hold {
    fn ends(&self) -> Instant {
        self.probe.map_or(self.until, |(_, accepted)| accepted.min(self.until))
    }

    fn next_probe(&self) -> Instant {
        let age = self.last_probe - self.since;
        let due = after(
            self.last_probe,
            PROBE_GAP.max(if self.has_lost_callers { age / URGENCY } else { age }),
        )
        .max(self.first_probe);
        if self.has_lost_callers || after(due, NOT_WORTH_A_PROBE) < self.until {
            due
        } else {
            self.until
        }
    }
}

impl Pause {
    pub(crate) fn new(sent: u64, now: Instant) -> Self {
        Self {
            spreads: false,
            sent,
            refusals: Refusals::default(),
            last_refusal: now,
            refusal_time: Duration::ZERO,
            announced: now,
            confirmed: None,
            hold: None,
            next: None,
        }
    }

    /// Takes in a `hint`, which may confirm an earlier one.
    pub(crate) fn hear(&mut self, Hint { sent, wait, is_first, is_rest }: Hint, now: Instant) {
        (self.last_refusal, self.refusal_time) = (now, now - sent.at);
        if let Some(hold) = &mut self.hold {
            hold.probe.take_if(|&mut (number, _)| number == sent.number);
        }
        if sent.at > self.announced {
            self.refusals = Refusals::default();
        }
        self.refusals.add(sent.number, is_first);

        // Only as much of the wait is confirmed as two requests were told.
        let asked = after(now, wait.min(LONGEST_PAUSE));
        let until = if self.announced > now && asked <= after(self.announced, ROUNDING) {
            asked
        } else {
            asked.min(self.announced)
        };
        self.announced = self.announced.max(asked);
        let surplus = self
            .refusals
            .telling()
            .checked_sub(2 + OUTWEIGHS_ACCEPTANCE * self.refusals.accepted())
            .filter(|_| is_first);
        if surplus >= Some(BEYOND_CHANCE) {
            self.confirmed = Some((now, until - now));
        }
        let is_back = self
            .confirmed
            .is_some_and(|(at, length)| now <= after(at, FORGOTTEN_AFTER) && wait / 2 <= length);
        match surplus {
            // A rate finds the limit again at less cost.
            _ if is_back && self.spreads => self.hold(now, asked, is_rest),
            Some(_) if until > now => self.hold(now, until, is_rest),
            _ => {}
        }
    }

    /// Holds calls back, unless a probe has shown that the server's word is not good for the present.
    pub(crate) fn hold(&mut self, now: Instant, until: Instant, is_rest: bool) {
        self.hold.take_if(|hold| hold.until <= now);
        let new = Hold {
            since: now,
            until,
            is_rest,
            last_probe: now,
            first_probe: now,
            probe: None,
            has_lost_callers: false,
        };
        let hold = self.hold.get_or_insert(new);
        if hold.ends() > now {
            (hold.until, hold.is_rest, self.next) = (hold.until.max(until), is_rest, None);
        }
    }

    pub(crate) fn put_off_probes(&mut self, until: Instant) {
        self.hold.iter_mut().for_each(|hold| hold.first_probe = until);
    }

    /// Numbers an attempt that is being sent.
    pub(crate) fn stamp(&mut self, now: Instant) -> u64 {
        self.sent += 1;
        if let Some(hold) = self.hold.as_mut().filter(|hold| hold.ends() > now) {
            hold.probe
                .get_or_insert((self.sent, after(now, 2 * self.refusal_time + ANSWER_JITTER)));
        }
        self.sent
    }

    fn holding(&self, now: Instant) -> Option<&Hold> {
        self.hold.as_ref().filter(|hold| hold.ends() > now)
    }

    /// The end that the server has given, while calls are held for it.
    pub(crate) fn end(&self, now: Instant) -> Option<Instant> {
        self.holding(now).map(|hold| hold.until)
    }

    pub(crate) fn is_resting(&self, now: Instant) -> bool {
        self.holding(now).is_some_and(|hold| hold.is_rest)
    }

    pub(crate) fn is_in_doubt(&self, now: Instant) -> bool {
        self.holding(now).is_some_and(|hold| now < after(hold.since, DOUBTED_FOR))
    }

    pub(crate) fn is_forgotten(&self, now: Instant) -> bool {
        self.end(now).is_none() && now > after(self.last_refusal, FORGOTTEN_AFTER)
    }

    pub(crate) fn note_lost_caller(&mut self) {
        self.hold.iter_mut().for_each(|hold| hold.has_lost_callers = true);
    }

    pub(crate) fn clear(&mut self, now: Instant) {
        *self = Self::new(self.sent, now);
    }

    /// The spread is a courtesy, and takes at most half of the time that a call has left. This is when a
    /// call that can wait until `latest` has had enough of it.
    pub(crate) fn end_of_courtesy(&self, latest: Instant) -> Option<Instant> {
        let ends = self.hold.filter(|_| self.spreads)?.ends();
        Some(ends + latest.saturating_duration_since(ends) / 2)
    }
}

impl Gate for Pause {
    fn opens(&self, start: Instant, _: Cost) -> Instant {
        let opens = self.hold.map(|hold| hold.ends().min(hold.next_probe()));
        opens.max(self.next).map_or(start, |opens| opens.max(start))
    }

    fn pass(&mut self, Passage { at, latest, waiters, .. }: Passage) {
        let enough = self.end_of_courtesy(latest).filter(|_| waiters > 0);
        let Some(hold) = &mut self.hold else { return };
        if at < hold.ends() {
            (hold.last_probe, hold.has_lost_callers) = (at, false);
            return;
        }
        self.next = enough.map(|enough| {
            let end = enough.min(hold.ends() + scale(hold.ends() - hold.since, SPREAD));
            at + end.saturating_duration_since(at).div_f64(waiters as f64 + 1.0)
        });
    }
}
