//! The baseline of each kind of call, and which kinds are *bystanders*: those that stay fast while others queue.

use std::{collections::BTreeMap, time::Duration};

use tower_keel_core::internal::group::Kind;

use super::SLOW;

/// Any further kinds share a baseline.
const MOST_KINDS: usize = 1024;
/// A baseline begins as the mean of this many calls, and later follows that of about `MEMORY` in calm times.
const FIRST_CALLS: f64 = 16.0;
const YOUNG: f64 = 128.0;
const MEMORY: f64 = 1024.0;
/// The variance of the logarithm of a latency that is exponentially distributed.
const NOISE: f64 = 1.64;
/// A baseline may be off by this much.
const BASELINE_ERROR: f64 = 0.2;
/// A bystander is looked at again after this many calls.
const RECHECK: f64 = 32.0;

/// Timers and schedulers blur anything shorter than a millisecond.
pub(super) fn log_of(latency: Duration) -> f64 {
    latency.as_secs_f64().max(0.001).ln()
}

#[derive(Debug, Default)]
pub(super) struct Baselines {
    kinds: BTreeMap<Kind, Baseline>,
    /// Those that have had a success in this round.
    in_round: Vec<Kind>,
    bystanders: BTreeMap<Kind, Deviations>,
}

#[derive(Debug)]
struct Baseline {
    log: f64,
    /// How many calls it rests on.
    weight: f64,
    in_round: Deviations,
    /// Since the last calm round. A rare kind needs that long to show that it is a bystander.
    in_spell: Deviations,
}

#[derive(Clone, Copy, Debug, Default)]
struct Deviations {
    sum: f64,
    squares: f64,
    count: f64,
}

impl Deviations {
    fn add(&mut self, deviation: f64) {
        self.sum += deviation;
        self.squares += deviation * deviation;
        self.count += 1.0;
    }

    /// The least and the most that their true mean is likely to be.
    fn bounds(self) -> (f64, f64) {
        let mean = self.sum / self.count;
        // A few calls may be alike by chance, so two noisy ones are added.
        let variance = (self.squares - self.sum * mean + 2.0 * NOISE) / (self.count + 2.0);
        let error = 2.0 * (variance / self.count).sqrt();
        (mean - error, mean + error)
    }
}

impl Baseline {
    fn learn(&mut self) {
        let Deviations { sum, count, .. } = self.in_round;
        // The first calls of a burst to end are its quickest.
        self.log += sum.max(-SLOW.ln() * count) / (self.weight + count);
        self.weight = (self.weight + count).min(MEMORY);
    }
    /// The seconds that this `deviation` adds to a call.
    fn delay(&self, deviation: f64) -> f64 {
        self.log.exp() * deviation.exp_m1()
    }
}

impl Baselines {
    /// Takes in a success, and returns its deviation.
    pub(super) fn measure(&mut self, kind: Kind, latency: Duration) -> f64 {
        let has_room = self.kinds.len() < MOST_KINDS || self.kinds.contains_key(&kind);
        let (kind, log) = (if has_room { kind } else { Kind::default() }, log_of(latency));
        let new = Baseline {
            log,
            weight: 0.0,
            in_round: Deviations::default(),
            in_spell: Deviations::default(),
        };
        let baseline = self.kinds.entry(kind).or_insert(new);
        let deviation = log - baseline.log;
        if baseline.weight < FIRST_CALLS {
            baseline.weight += 1.0;
            baseline.log += deviation / baseline.weight;
        } else {
            self.in_round.extend((baseline.in_round.count == 0.0).then_some(kind));
            baseline.in_round.add(deviation);
            baseline.in_spell.add(deviation);
        }
        deviation
    }

    /// The slowdown of a call that has taken this `time`, if its kind has a baseline.
    pub(super) fn slowdown(&self, kind: Kind, time: Duration) -> Option<f64> {
        self.kinds.get(&kind).map(|it| (log_of(time) - it.log).exp())
    }

    /// The round was calm.
    pub(super) fn learn(&mut self) {
        self.for_each_in_round(|it| {
            it.learn();
            it.in_spell = Deviations::default();
        });
    }

    /// The round was somewhat slow, as it also is where a baseline rests on a few lucky calls.
    pub(super) fn learn_young(&mut self) {
        self.for_each_in_round(|it| {
            if it.weight < YOUNG {
                it.learn()
            }
        });
    }

    /// The round's `slowdown` is the new normal, times a `margin`. A kind with few calls in it goes by the others.
    pub(super) fn move_by(&mut self, slowdown: f64, margin: f64) {
        self.for_each_in_round(|it| {
            it.log += (it.in_round.sum + slowdown.ln()) / (it.in_round.count + 1.0) + margin.ln();
            it.weight = it.in_round.count.clamp(FIRST_CALLS, MEMORY);
            it.in_spell = Deviations::default();
        });
    }

    pub(super) fn end_round(&mut self) {
        self.for_each_in_round(|it| it.in_round = Deviations::default());
        self.in_round.clear();
    }

    fn for_each_in_round(&mut self, mut change: impl FnMut(&mut Baseline)) {
        for kind in &self.in_round {
            self.kinds.get_mut(kind).map(&mut change);
        }
    }

    pub(super) fn is_bystander(&self, kind: Kind) -> bool {
        self.bystanders.contains_key(&kind)
    }

    /// A queue adds the same delay to all in it, and a shared processor slows all by the same factor. A kind that has
    /// much less of both than another is not where that one is. Returns whether there are new ones.
    pub(super) fn find_bystanders(&mut self) -> bool {
        let seen = || self.in_round.iter().map(|kind| (*kind, &self.kinds[kind]));
        let least = seen().map(|(_, it)| (it.in_spell.bounds().0, it));
        let slowest = least.max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((deviation, slowest)) = slowest.filter(|it| it.0 > SLOW.ln()) else {
            return false;
        };
        let known = self.bystanders.len();
        for (kind, baseline) in seen() {
            let (own_least, own_most) = baseline.in_spell.bounds();
            if own_least < BASELINE_ERROR
                && own_most < deviation / 2.0
                && baseline.delay(own_most.max(BASELINE_ERROR)) < slowest.delay(deviation) / 2.0
            {
                self.bystanders.insert(kind, Deviations::default());
            }
        }
        self.bystanders.len() > known
    }

    pub(super) fn hear_bystander(&mut self, kind: Kind, latency: Duration, is_lost: bool) {
        let Some(deviations) = self.bystanders.get_mut(&kind) else { return };
        // A call that was lost would have taken longer still.
        deviations.add(log_of(latency) - self.kinds[&kind].log + f64::from(is_lost));
        if deviations.count >= RECHECK / 4.0 && deviations.bounds().0 > SLOW.ln() {
            self.bystanders.remove(&kind);
            self.kinds.entry(kind).and_modify(|it| it.in_spell = Deviations::default());
        } else if deviations.count >= RECHECK {
            *deviations = Deviations::default();
        }
    }

    pub(super) fn forget_bystanders(&mut self) {
        self.bystanders.clear();
    }
}
