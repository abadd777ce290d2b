//! Judging a stack's run beside a bare client's. reference/worlds.md has the reason for each allowance.

use std::fmt;

use super::{
    model::*,
    server::{Call, Fate},
};

/// A promise that a stack keeps in every world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Oracle {
    /// No request that is not idempotent is processed twice.
    NeverTwice,
    /// Every call ends, also if its caller sets no timeout.
    EveryCallEnds,
    /// Each class of callers succeeds as often as it does bare. Under a true limit, as much work is served.
    NoClassLoses,
    /// Calls that the trouble does not touch are not held back for it.
    NoBystanderWaits,
    /// A batch loses no call to a limit or to an outage of up to 2 minutes, and takes at most twice the shortest
    /// time. It is asked only of a stack [for LLM APIs](crate::Worlds::for_llm_apis).
    BatchIsKept,
    /// A call that may be repeated is not lost while a member is healthy, nor made much slower.
    HealthyMemberServes,
    /// Attempts that can't help are few, and so are those that a dead backend gets.
    LoadIsBounded,
}

/// A promise that a stack has broken in one world.
#[derive(Clone, Debug)]
pub struct Harm {
    seed: u64,
    oracle: Oracle,
    finding: String,
}

impl Harm {
    /// The seed of the world.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The promise.
    pub fn oracle(&self) -> Oracle {
        self.oracle
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} fails \"{}\": {}", self.seed, self.oracle, self.finding)
    }
}

/// The seconds that it may take to find out that a backend is back.
const NEXT_PROBE: f64 = 3.0;
/// The seconds that a retry may cost its worker.
const RETRY_TIME: f64 = 2.0;
const LONGEST_OUTAGE: f64 = 120.0;

pub(super) struct Runs<'a> {
    pub(super) world: &'a World,
    pub(super) ours: &'a [Call],
    pub(super) bare: &'a [Call],
    /// Otherwise the stack is meant to fail fast in an outage.
    pub(super) is_for_llm_apis: bool,
}

/// Whether `losses` outnumber `gains` by more than three standard deviations of a fair coin's.
fn is_beyond_noise(losses: usize, gains: usize) -> bool {
    losses as f64 - gains as f64 > 3.0 * ((losses + gains) as f64).sqrt()
}

impl Runs<'_> {
    pub(super) fn judge(&self) -> Vec<Harm> {
        let findings = [
            (Oracle::NeverTwice, self.repeated_write()),
            (Oracle::EveryCallEnds, self.endless_call()),
            (Oracle::NoClassLoses, self.losing_class().or_else(|| self.lost_work())),
            (Oracle::NoBystanderWaits, self.held_bystanders()),
            (Oracle::BatchIsKept, self.harmed_batch().filter(|_| self.is_for_llm_apis)),
            (Oracle::HealthyMemberServes, self.harm_beside_healthy_member()),
            (Oracle::LoadIsBounded, self.wasted_retries().or_else(|| self.load_on_the_dead())),
        ];
        let harm = |(oracle, finding): (_, Option<_>)| {
            Some(Harm { seed: self.world.seed, oracle, finding: finding? })
        };
        findings.into_iter().filter_map(harm).collect()
    }

    pub(super) fn calls(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.ours.len()).filter(|&call| is_wanted(call)).collect()
    }

    pub(super) fn class(&self, call: usize) -> Class {
        self.world.classes[self.world.class_of(call)]
    }

    fn troubles(&self, call: usize) -> impl Iterator<Item = &Trouble> {
        self.world.troubles.iter().filter(move |trouble| self.world.concerns(trouble, call))
    }

    fn is_limited(&self, call: usize) -> bool {
        self.troubles(call).any(|trouble| trouble.ailment.is_a_limit())
    }

    pub(super) fn count(&self, call: usize, fates: &[Fate]) -> usize {
        self.ours[call].attempts.iter().filter(|attempt| fates.contains(&attempt.fate)).count()
    }

    /// Whether the call failed although it was safe to send again, as those with one of the methods always are.
    fn is_lost(&self, call: usize, repeats: &[Method]) -> bool {
        let is_safe = repeats.contains(&self.class(call).method)
            || self.count(call, &[Fate::Failed, Fate::Unreached]) == 0;
        !self.ours[call].succeeded && is_safe
    }

    /// How many `calls` were lost, and in what way.
    pub(super) fn losses(&self, calls: &[usize]) -> String {
        let last_fates =
            calls.iter().map(|&call| self.ours[call].attempts.last().map(|it| it.fate));
        let count = |fate| last_fates.clone().filter(|&last| last == fate).count();
        let (unsent, unawaited) = (count(None), count(Some(Fate::Served)));
        format!(
            "{} ({unsent} were never sent, and {unawaited} ended before their answer)",
            calls.len()
        )
    }

    fn repeated_write(&self) -> Option<String> {
        let twice = self.calls(|call| {
            self.class(call).method == Method::Write
                && self.count(call, &[Fate::Served, Fate::Failed]) > 1
        });
        (!twice.is_empty()).then(|| format!("{} writes were processed twice", twice.len()))
    }

    fn endless_call(&self) -> Option<String> {
        let endless = self.calls(|call| self.ours[call].ended.is_none()).len();
        (endless > 0).then(|| format!("{endless} calls never ended"))
    }

    /// It came just after a trouble, and could not wait for the probe that would have shown that. After slow
    /// failures only a probe's answer does.
    fn misses_probe(&self, call: usize) -> bool {
        let World { latency, failure_time, .. } = *self.world;
        let slack = self.world.patience_of(call).seconds() - self.world.latency_of(call);
        let slack = if self.is_for_llm_apis { slack } else { slack.min(2.0 * NEXT_PROBE) };
        self.troubles(call).any(|it| {
            let is_slow = matches!(it.ailment, Ailment::Hang | Ailment::Slowness(_));
            let probe = NEXT_PROBE
                + failure_time
                + latency.min(if is_slow { latency } else { 3.0 * failure_time });
            slack < probe && (0.0..probe).contains(&(self.ours[call].began - it.during.end))
        })
    }

    /// A batch comes to a call sooner or later than a bare one does. One that has kept its earlier calls may meet a
    /// trouble that the bare one was done before, and one that fails fast a trouble that the bare one outlasted.
    fn meets_other_trouble(&self, call: usize) -> bool {
        let (ours, bare) = (self.ours[call].began, self.bare[call].began);
        self.troubles(call).any(|Trouble { during, .. }| {
            bare < during.start && during.start <= ours
                || !self.is_for_llm_apis && during.contains(&ours) && bare >= during.end
        })
    }

    fn losing_class(&self) -> Option<String> {
        let is_compared = |call| {
            !self.is_limited(call) && !self.misses_probe(call) && !self.meets_other_trouble(call)
        };
        (0..self.world.classes.len()).find_map(|class| {
            let calls = self.calls(|call| self.world.class_of(call) == class && is_compared(call));
            let only = |won: &[Call], lost: &[Call]| {
                Vec::from_iter(calls.iter().copied().filter(|&it| won[it].succeeded && !lost[it].succeeded))
            };
            let (lost, gains) = (only(self.bare, self.ours), only(self.ours, self.bare).len());
            is_beyond_noise(lost.len(), gains).then(|| {
                let (calls, lost) = (calls.len(), self.losses(&lost));
                format!("of {calls} calls of class {class}, {gains} succeed only with the stack, and only bare {lost}")
            })
        })
    }

    fn lost_work(&self) -> Option<String> {
        let counts_tokens = self
            .world
            .troubles
            .iter()
            .any(|it| matches!(it.ailment, Ailment::Limit(limit) if limit.counts_tokens));
        let calls = self.calls(|call| self.is_limited(call));
        let size = |call| if counts_tokens { self.class(call).tokens } else { 1.0 };
        let served = |run: &[Call], power| {
            calls
                .iter()
                .filter(|&&it| run[it].succeeded)
                .map(|&it| size(it).powi(power))
                .sum::<f64>()
        };
        let (ours, bare, noise) =
            (served(self.ours, 1), served(self.bare, 1), 3.0 * served(self.bare, 2).sqrt());
        (ours < bare - noise)
            .then(|| format!("{ours:.0} units of work were served, and {bare:.0} bare"))
    }

    fn held_bystanders(&self) -> Option<String> {
        let is_bystander =
            |call| self.troubles(call).all(|it| matches!(it.ailment, Ailment::FalseHeaders(_)));
        let is_held = |call: &Call| {
            call.attempts.first().is_none_or(|first| first.at > call.began + NEXT_PROBE)
        };
        (0..self.world.classes.len()).find_map(|class| {
            // A call that is left at once has lost nothing by being held.
            let calls = self.calls(|call| {
                self.world.class_of(call) == class
                    && is_bystander(call)
                    && self.bare[call].succeeded
            });
            let held = calls.iter().filter(|&&call| is_held(&self.ours[call])).count();
            is_beyond_noise(held, 0).then(|| {
                format!("{held} of {} untouched calls of class {class} were held back", calls.len())
            })
        })
    }

    fn harmed_batch(&self) -> Option<String> {
        let (world, Batch { workers, calls }) = (self.world, self.world.batch?);
        let busy = |calls: &[usize]| calls.iter().map(|&call| world.latency_of(call)).sum::<f64>();
        let (batch, mut outages) = (self.calls(|call| call < calls), 0.0);
        let (mut shortest, mut by_chance) = (busy(&batch) / workers as f64, 0.0);
        for trouble in &world.troubles {
            let victims = self.calls(|call| world.concerns(trouble, call));
            match trouble.ailment {
                Ailment::Outage(_) => {
                    outages += trouble.during.end - trouble.during.start + world.failure_time
                }
                Ailment::Concurrency(slots) => {
                    shortest = shortest.max(busy(&victims) / slots as f64)
                }
                Ailment::Limit(RateLimit { allowed, period, counts_tokens, .. }) => {
                    let work: f64 = victims
                        .iter()
                        .map(|&call| if counts_tokens { self.class(call).tokens } else { 1.0 })
                        .sum();
                    shortest = shortest.max(work / f64::from(allowed) * period);
                }
                Ailment::FalseHeaders(_) => {}
                Ailment::Chance(share) => {
                    let repeats = victims.len() as f64 * share / (1.0 - share);
                    by_chance += repeats * RETRY_TIME / workers as f64 + LONGEST_OUTAGE;
                }
                _ => return None,
            }
        }
        // A client that does as the server says can't be quicker than that.
        let told = self.ours.iter().map(|call| call.hint).fold(0.0, f64::max);
        if outages > LONGEST_OUTAGE || told > LONGEST_OUTAGE {
            return None;
        }
        let lost = batch
            .iter()
            .filter(|&&call| self.is_lost(call, &[Method::Read, Method::Generation]))
            .count();
        // A 500 may be about its request, so it takes a second call to show an outage.
        let is_500 = |it: &&Trouble| it.ailment == Ailment::Outage(Failure::Status(500));
        // Nor does anything tell a call that has had a run of bad luck from one that can't succeed.
        if lost > world.troubles.iter().filter(is_500).count() * world.classes.len()
            && by_chance == 0.0
        {
            return Some(format!("the batch lost {lost} calls"));
        }
        let is_misled =
            told > 0.0 && world.troubles.iter().any(|it| matches!(it.says, Says::TooLong(_)));
        let shortest = shortest
            + by_chance
            + outages
            + batch.iter().map(|&call| world.latency_of(call)).fold(0.0, f64::max);
        let took = self.ours[..calls].iter().filter_map(|call| call.ended).fold(0.0, f64::max);
        (took > 2.0 * shortest + 10.0 && !is_misled)
            .then(|| format!("the batch took {took:.0} s, and could take {shortest:.0} s"))
    }

    fn wasted_retries(&self) -> Option<String> {
        let is_doomed =
            |call| self.troubles(call).any(|it| matches!(it.hits, Victims::Requests(_)));
        let doomed = self.calls(is_doomed);
        let sent: usize = doomed.iter().map(|&call| self.ours[call].attempts.len()).sum();
        if sent > 12 * self.world.members * (doomed.len() + 1) {
            return Some(format!(
                "{} calls that can't succeed were sent {sent} times",
                doomed.len()
            ));
        }
        let retries = self.ours.iter().flat_map(|call| call.attempts.iter().skip(1));
        let wasted: Vec<_> = retries
            .filter(|attempt| attempt.fate == Fate::Failed)
            .map(|attempt| attempt.at)
            .collect();
        let span =
            wasted.iter().copied().reduce(f64::max)? - wasted.iter().copied().reduce(f64::min)?;
        // A fifth of the calls, and a reserve for each host and member.
        let budget = 0.2 * self.ours.len() as f64 + 2.0 * self.world.members as f64 * (span + 10.0);
        (wasted.len() as f64 > budget).then(|| {
            format!("{} retries failed, for {} calls in {span:.0} s", wasted.len(), self.ours.len())
        })
    }

    fn load_on_the_dead(&self) -> Option<String> {
        let is_death = |it: &&Trouble| {
            matches!(it.ailment, Ailment::Outage(_)) && it.hits == Victims::Everyone
        };
        self.world.troubles.iter().filter(is_death).find_map(|Trouble { during, .. }| {
            let noticed = during.start + 5.0 + 3.0 * (self.world.failure_time + self.world.latency)
                ..during.end;
            let calls = self.calls(|call| noticed.contains(&self.ours[call].began)).len() as f64;
            let attempts = self
                .ours
                .iter()
                .flat_map(|call| &call.attempts)
                .filter(|it| noticed.contains(&it.at) && it.fate != Fate::Refused)
                .count();
            let probes = 2.0
                * self.world.members as f64
                * (50.0 + 3.0 * (noticed.end - noticed.start).max(0.0));
            (attempts as f64 > 0.1 * calls + probes)
                .then(|| format!("a dead backend got {attempts} attempts for {calls} calls"))
        })
    }
}
