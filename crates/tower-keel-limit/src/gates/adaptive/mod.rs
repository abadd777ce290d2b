//! Finds out whether calls are slow because there are too many of them, and how many are enough.
//!
//! A kind of call has a *baseline*: its latency when nothing is in its way. The *slowdown* of a call is its latency
//! over that. Ended calls are looked at in rounds. With no limit, a [`Watch`] looks for signs of queueing. Those
//! could also be a dependency that has slowed, so a [`Limit`] begins as an experiment: crowding eases with fewer
//! calls, and nothing else does.

mod baselines;
mod leases;
mod limit;
mod round;
mod watch;

use std::time::Duration;

use tower_keel_core::internal::{
    group::Kind,
    time::{Instant, scale},
};

use self::{
    baselines::Baselines,
    leases::{Lease, Leases},
    limit::{Finding, Limit},
    round::{Reading, Round},
    watch::Watch,
};

/// The slowdown that a limit steers for. With less, the server would be idle now and then.
const TARGET: f64 = 2.0;
/// Up to this slowdown, times are calm.
const SLOW: f64 = 1.5;
/// No error in a baseline explains more than this.
const VERY_SLOW: f64 = 4.0;
/// A failure that is this slow may be a timeout.
const TIMED_OUT: f64 = 8.0;
/// A success that is this slow is no call of its kind, but a long poll on the same route.
const OUT_OF_KIND: f64 = 32.0;
/// A call that is in flight for a *term* is taken to be idle. That is this many times the usual latency. It is
/// `SHORTEST_TERM` at least, and a few times that where some calls are much slower than most.
const TERM_LATENCIES: f64 = 8.0;
const SHORTEST_TERM: Duration = Duration::from_secs(1);
/// Callers who leave later than this, and than a term, are taken to have ended a long poll. It is also the first term.
const LONG_POLL: Duration = Duration::from_secs(10);

/// A caller who leaves sooner has not waited for anything.
const AT_ONCE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Adaptive {
    baselines: Baselines,
    leases: Leases,
    round: Round,
    watch: Watch,
    limit: Option<Limit>,
    /// The typical one of late.
    latency: Option<Duration>,
    term: Duration,
    /// The [`Reading::waste`] that there is even with no crowding.
    usual_waste: f64,
    /// How many calls the server has lately been seen to work on at once.
    useful_load: f64,
    /// The calls in flight differ in priority.
    pub(crate) has_ranks: bool,
}

/// A call in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Started {
    at: Instant,
    kind: Kind,
    /// A bystander has none.
    lease: Option<Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    /// Its caller gave up. The work may go on unseen.
    Abandoned,
    /// It says nothing of the server's speed.
    Other,
}

impl Adaptive {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            baselines: Baselines::default(),
            leases: Leases::new(now),
            round: Round::new(now),
            watch: Watch::default(),
            limit: None,
            latency: None,
            term: LONG_POLL,
            usual_waste: 0.0,
            useful_load: 0.0,
            has_ranks: false,
        }
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        self.limit.as_ref().map(Limit::calls)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.limit().is_none_or(|limit| self.leases.running() < limit)
    }

    /// Whether calls of this `kind` stay fast while others queue, so that holding them back would help nobody.
    pub(crate) fn is_bystander(&self, kind: Kind) -> bool {
        self.baselines.is_bystander(kind)
    }

    pub(crate) fn latency(&self) -> Duration {
        self.latency.unwrap_or_default()
    }

    pub(crate) fn term(&self) -> Duration {
        self.term
    }

    /// When there may be room though no call has ended.
    pub(crate) fn next_change(&self) -> Option<Instant> {
        Some(self.limit.as_ref()?.stuck_at(self.term).min(self.leases.next_expiry(self.term)))
    }

    /// Takes note of the time, and of whether any call waits.
    pub(crate) fn advance(&mut self, has_waiters: bool, now: Instant) {
        self.leases.expire(self.term, now);
        let (running, is_holding) = (self.leases.running(), has_waiters && !self.has_room());
        if let Some(limit) = &mut self.limit {
            if !limit.is_needed(is_holding, running, self.term, now) {
                self.limit = None;
                self.watch.end_spell();
                self.new_round(now);
            }
        } else if let Some(latency) = self.latency {
            self.limit = self.watch.look_for_stall(&self.round, running, latency, now);
        }
    }

    pub(crate) fn start(&mut self, kind: Kind, at: Instant) -> Started {
        if self.leases.running() == 0 && self.limit.is_none() {
            self.baselines.forget_bystanders();
        }
        let lease = (!self.is_bystander(kind)).then(|| {
            self.round.add_start();
            self.leases.take()
        });
        Started { at, kind, lease }
    }

    pub(crate) fn end(&mut self, call: Started, ending: Ending, now: Instant) {
        let latency = now - call.at;
        let Some(lease) = call.lease else {
            return self.baselines.hear_bystander(call.kind, latency, ending == Ending::Abandoned);
        };
        let was_running = self.leases.give_back(lease);
        // Only such a call says anything of the server.
        let is_timely = was_running || latency < LONG_POLL;
        let is_settling = self.limit.as_mut().is_some_and(|it| it.is_settling(is_timely, now));
        let slowdown = || self.baselines.slowdown(call.kind, latency);
        match ending {
            Ending::Succeeded if is_settling => return self.new_round(now),

            Ending::Succeeded if is_timely || slowdown().is_none_or(|it| it < OUT_OF_KIND) => {
                let time_running = if is_timely { latency.min(self.term) } else { Duration::ZERO };
                let deviation = self.baselines.measure(call.kind, latency);
                self.round.add_success(deviation, latency, time_running);
                if self.latency.is_none() {
                    self.set_latency(latency, latency);
                }
                self.watch.note_success();
            }
            Ending::Abandoned
                if is_timely && slowdown().map_or(latency >= AT_ONCE, |it| it > 1.0) =>
            {
                self.round.add_loss(latency)
            }

            Ending::Failed if is_timely && slowdown().is_some_and(|it| it > TIMED_OUT) => {
                self.round.add_loss(latency)
            }
            _ => return,
        }
        if is_settling {
            self.round.begin_at(now);
        }
        self.review(now);
    }

    /// Acts on the round, if that says enough.
    fn review(&mut self, now: Instant) {
        let (running, limit) = (self.leases.running(), self.limit.as_ref());
        let telling = limit.map(Limit::telling_slowdown);
        if limit.is_none_or(Limit::can_collapse)
            && let Some(patience) = self.round.collapse(self.usual_waste, running)
        {
            let half = limit.map_or(running, |it| it.calls().min(running)) as f64 / 2.0;
            self.limit =
                Some(Limit::after_collapse(half.min(self.useful_load), running, patience, now));
        } else if let Some(reading) = self.round.reading(telling, self.usual_waste, now) {
            self.follow(&reading, running, now);
        } else {
            return;
        }
        self.new_round(now);
    }

    fn follow(&mut self, reading: &Reading, running: usize, now: Instant) {
        self.set_latency(reading.latency, reading.span);
        let useful_load = reading.load.min(running as f64) / reading.slowdown.max(1.0);
        self.useful_load = useful_load.max(0.9 * self.useful_load);
        self.usual_waste = self.usual_waste.min(2.0 * reading.waste);
        let has_new_bystanders = self.baselines.find_bystanders();
        match self.limit.as_mut().map(|limit| limit.steer(reading, running, now)) {
            Some(Finding::Nothing) => {}
            Some(Finding::Faster) => self.baselines.move_by(reading.slowdown, reading.doubt),
            Some(Finding::NoCrowding { is_limit_needed }) => {
                self.baselines.move_by(reading.slowdown, 1.0);
                (self.usual_waste, self.watch) = (reading.waste, Watch::default());
                self.limit.take_if(|_| !is_limit_needed);
            }
            None if reading.is_slow() => {
                self.limit =
                    self.watch.note_slow(&self.round, reading, running, self.has_ranks, now);
                if self.limit.is_none() && reading.slowdown < VERY_SLOW {
                    self.baselines.learn_young();
                }
            }
            None => {
                self.watch.note_calm(&self.round, reading, running, now);
                self.baselines.learn();
            }
        }
        if has_new_bystanders {
            self.limit.iter_mut().for_each(Limit::forget_peak);
        }
    }

    fn set_latency(&mut self, latency: Duration, span: Duration) {
        self.latency = Some(latency);
        self.term = scale(latency, TERM_LATENCIES)
            .max(scale(span, 4.0).clamp(SHORTEST_TERM, 4 * SHORTEST_TERM));
    }

    fn new_round(&mut self, now: Instant) {
        self.baselines.end_round();
        self.round.restart(now);
    }
}
