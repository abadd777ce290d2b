//! The promise of a failover: a call that may be repeated succeeds if any member can serve it, and is not much slower
//! for the others' trouble. reference/worlds.md has the reason for each allowance.

use super::{
    model::*,
    oracles::Runs,
    server::{Attempt, Fate},
};

impl Runs<'_> {
    pub(super) fn harm_beside_healthy_member(&self) -> Option<String> {
        let world = self.world;
        let spares = |member| {
            world.troubles.iter().all(|it| matches!(it.hits, Victims::Member(hit) if hit != member))
        };
        (0..world.members).find(|&member| world.members > 1 && spares(member))?;
        // Elsewhere a 402 is a payment that was declined, and the body of a 400 or a 404 is not read.
        let is_for_llms = |it: &Trouble| match it.ailment {
            Ailment::Denial(why, _) => why != Denial::RevokedKey,
            other => matches!(other, Ailment::SpentQuota | Ailment::Doomed(402)),
        };
        if !self.is_for_llm_apis && world.troubles.iter().any(is_for_llms) {
            return None;
        }
        self.lost_calls().or_else(|| self.slow_calls())
    }

    fn lost_calls(&self) -> Option<String> {
        let lost = self.calls(|call| {
            !self.ours[call].succeeded && self.may_be_repeated(call) && self.has_time(call)
        });
        // Only the caller knows of its own timeout, so a call that tests a member that hangs may be lost to that.
        let (tests, others): (Vec<_>, Vec<_>) = lost.iter().partition(|&&call| {
            self.world.patience_of(call) != Patience::Endless
                && self.met(call, |it| it == Ailment::Hang).count() > 0
        });
        let late = tests.iter().filter(|&&call| self.is_forewarned(call)).count();
        let counted = others.len() + late.saturating_sub(self.probes());
        (counted * 1000 > self.ours.len()).then(|| {
            format!("of {} calls, {counted} of {} were lost", self.ours.len(), self.losses(&lost))
        })
    }

    fn slow_calls(&self) -> Option<String> {
        let slow = self.calls(|call| {
            let (ours, usual) = (&self.ours[call], self.world.latency_of(call));
            // A member that still answers can't be told from one that is well before it is asked.
            let is_partial = |it| matches!(it, Ailment::Brownout(..)) || is_slow(it);
            ours.succeeded
                && ours.ended.is_some_and(|ended| ended - ours.began > 2.0 * usual + 2.0)
                && self.met(call, is_partial).count() == 0
                && self.is_forewarned(call)
        });
        (slow.len().saturating_sub(self.probes()) * 100 > self.ours.len()).then(|| {
            format!(
                "{} of {} calls took far longer than their answers",
                slow.len(),
                self.ours.len()
            )
        })
    }

    fn may_be_repeated(&self, call: usize) -> bool {
        let processed = self.count(call, &[Fate::Served, Fate::Failed]);
        match self.class(call).method {
            Method::Read => true,
            // It gets one more attempt after a timeout.
            Method::Generation if self.is_for_llm_apis => {
                processed < 2
                    || self.met(call, |it| it == Ailment::Hang || is_slow(it)).count() == 0
            }
            // Over a client that may follow redirects, a failed connect does not show that a write was not processed.
            _ => processed + self.count(call, &[Fate::Unreached]) == 0,
        }
    }

    /// Whether its caller waits for an answer after a failure at each member that is in trouble.
    fn has_time(&self, call: usize) -> bool {
        let World { failure_time, refusal_time, ref troubles, .. } = *self.world;
        let delay = match self.met(call, is_slow).count() {
            0 => troubles.len() as f64 * failure_time.max(refusal_time),
            _ => f64::MAX,
        };
        self.world.patience_of(call).seconds() > delay + self.world.latency_of(call) + 0.01
    }

    /// Whether the troubles that the call met had been there long enough to be noticed.
    fn is_forewarned(&self, call: usize) -> bool {
        let World { latency, has_heavy_tail, failure_time, ref classes, .. } = *self.world;
        let slowest = classes.iter().map(|it| it.slowness).fold(1.0, f64::max);
        let slowest = latency * slowest * if has_heavy_tail { 10.0 } else { 1.2 };
        self.met(call, |_| true).all(|(attempt, trouble)| {
            let has_answered = |call: &super::server::Call| {
                call.attempts.iter().any(|it| {
                    it.member == attempt.member
                        && it.fate == Fate::Served
                        && it.at < trouble.during.start
                })
            };
            let shows_after = match trouble.ailment {
                // With no answer to go by, only the end of an attempt shows a hang.
                Ailment::Hang
                    if !self
                        .ours
                        .iter()
                        .enumerate()
                        .any(|(other, it)| self.is_alike(call, other) && has_answered(it)) =>
                {
                    600.0
                }
                Ailment::Hang => 4.0 * slowest + 1.0,
                _ => failure_time,
            };
            attempt.at > trouble.during.start + slowest + shows_after
        })
    }

    fn is_alike(&self, call: usize, other: usize) -> bool {
        self.world.class_of(call) == self.world.class_of(other)
    }

    /// The attempts of `call` that met a trouble whose ailment `is_wanted`, each with that.
    fn met(
        &self,
        call: usize,
        is_wanted: impl Fn(Ailment) -> bool,
    ) -> impl Iterator<Item = (&Attempt, &Trouble)> {
        let attempts = self.ours[call].attempts.iter();
        let pairs =
            attempts.flat_map(|attempt| self.world.troubles.iter().map(move |it| (attempt, it)));
        pairs.filter(move |(attempt, it)| {
            let is_on = it.during.contains(&attempt.at) || it.ailment.is_a_limit();
            is_on && it.hits == Victims::Member(attempt.member) && is_wanted(it.ailment)
        })
    }

    /// How many calls it may take to confirm the troubles, and to find their ends: for each class a burst, and then
    /// one probe in 30 s.
    fn probes(&self) -> usize {
        let last = self.ours.iter().map(|call| call.began).fold(0.0, f64::max);
        let first = self.world.classes.len() * (3 + self.world.arrivals.map_or(0, |it| it.burst));
        let lengths =
            self.world.troubles.iter().map(|it| it.during.end.min(last) - it.during.start);
        lengths.map(|length| first + 5 + (length / 30.0) as usize).sum()
    }
}

/// Such a member answers in the end, which may be after the caller has left.
fn is_slow(ailment: Ailment) -> bool {
    matches!(ailment, Ailment::Slowness(_) | Ailment::Overload(_))
}
