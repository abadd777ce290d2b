//! One circuit's state machine. It reads no clock and takes no lock.

use std::{collections::VecDeque, mem, time::Duration};

use tower_keel_core::{
    Health, RejectReason, Rejected,
    internal::{
        group::Group,
        keyed::Worth,
        protocol::Outlook,
        random::Random,
        time::{Instant, after},
    },
};

use crate::{
    CircuitState,
    blame::{Blame, Label},
    recovery::{Finding, ProbeId, Recovery, Trouble},
    settings::Settings,
    state::Change,
    trip::{Evidence, Outcome, WatchId},
};

/// After this long without a call, what a circuit has seen says nothing of the present.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(300);

/// What a step of the machine may depend on.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) random: &'a Random,
    pub(crate) now: Instant,
}

/// An operator's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Reset,
    ForceOpen,
    ForceClosed,
}

/// What an admitted call brings back with its outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    /// Counts the changes of state. A failure counts only in the state that admitted its call.
    pub(crate) generation: u32,
    pub(crate) role: Role,
    /// There unless the circuit was quiet.
    pub(crate) label: Option<Label>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    Watched(WatchId),
    Probe(ProbeId),
    /// It has passed a circuit that is open for others.
    Bystander,
}

#[derive(Debug)]
pub(crate) struct Machine {
    phase: Phase,
    generation: u32,
    /// How often the circuit has opened since it was last closed.
    openings: u32,
    /// The generation that the first of those openings began.
    first_opening: u32,
    /// Probes of this outage that succeeded after their round was over, and are not yet counted.
    late_successes: u64,
    trouble: Trouble,
    blame: Blame,
    /// When a call that the lock was taken for last began or ended.
    last_call: Option<Instant>,
    /// It has an order of its own, which a fresh circuit would not start under.
    pub(crate) pinned: bool,
    /// Not yet announced.
    pub(crate) changes: VecDeque<Change>,
    pub(crate) announcing: bool,
}

#[derive(Debug)]
enum Phase {
    Closed(Box<Evidence>),
    Open { until: Instant },
    HalfOpen(Recovery),
    ForcedOpen,
    ForcedClosed,
}

impl Phase {
    fn ordered(order: Order, settings: &Settings) -> Self {
        match order {
            Order::Reset => Self::Closed(Box::new(Evidence::new(settings.rules))),
            Order::ForceOpen => Self::ForcedOpen,
            Order::ForceClosed => Self::ForcedClosed,
        }
    }
}

impl Machine {
    pub(crate) fn new(order: Order, settings: &Settings) -> Self {
        let phase = Phase::ordered(order, settings);
        Self {
            phase,
            generation: 0,
            openings: 0,
            first_opening: 0,
            late_successes: 0,
            trouble: Trouble::default(),
            blame: Blame::default(),
            last_call: None,
            pinned: false,
            changes: VecDeque::new(),
            announcing: false,
        }
    }

    pub(crate) fn state(&self) -> CircuitState {
        match self.phase {
            Phase::Closed(_) => CircuitState::Closed,
            Phase::Open { .. } => CircuitState::Open,
            Phase::HalfOpen(_) => CircuitState::HalfOpen,
            Phase::ForcedOpen => CircuitState::ForcedOpen,
            Phase::ForcedClosed => CircuitState::ForcedClosed,
        }
    }

    /// The generation, if the circuit is *quiet*: admitting a call and its success would change
    /// nothing, so neither needs the lock.
    pub(crate) fn quiet_generation(&self) -> Option<u32> {
        let quiet = match &self.phase {
            Phase::Closed(evidence) => evidence.is_quiet() && self.blame.is_quiet(),
            Phase::ForcedClosed => true,
            _ => false,
        };
        quiet.then_some(self.generation)
    }

    /// Makes the changes that time alone brings. It comes before every other step.
    pub(crate) fn catch_up(&mut self, at: Moment<'_>) {
        let is_stale = self.is_stale(at.now);
        match &mut self.phase {
            Phase::Closed(evidence) if is_stale => evidence.forget_watch(),
            Phase::Closed(evidence) => {
                if evidence.trips_by(at.now) {
                    self.open(at);
                }
            }
            Phase::Open { .. } | Phase::HalfOpen(_) if is_stale && at.settings.probes.is_none() => {
                self.obey(Order::Reset, at.settings);
            }
            Phase::Open { until } if *until <= at.now => {
                self.enter(Phase::HalfOpen(Recovery::new(at.settings, self.trouble)), None);
                self.judge_recovery(at);
            }
            _ => self.judge_recovery(at),
        }
        if matches!(&self.phase, Phase::Closed(evidence) if is_stale || evidence.is_quiet()) {
            self.blame.forget_the_old(at.now);
        }
    }

    /// What a call of a group that is to blame would get now, unless it would be admitted.
    pub(crate) fn rejection(&mut self, at: Moment<'_>) -> Option<Rejected> {
        let (wait, outlook) = match &mut self.phase {
            Phase::Closed(_) | Phase::ForcedClosed => return None,
            Phase::Open { until } => (*until - at.now, Outlook::ProbeAtEnd),
            // The probes may be back at any moment, so this is a guess.
            Phase::HalfOpen(recovery) => (
                at.settings.first_open.min(recovery.full_until(at.now)? - at.now),
                recovery.outlook(),
            ),
            Phase::ForcedOpen => (at.settings.max_open, Outlook::Lasting),
        };
        let outlook = if at.settings.probes.is_some() { Outlook::Lasting } else { outlook };
        let rejected = Rejected::new(RejectReason::CircuitOpen, wait).with_outlook(outlook);
        Some(rejected.with_forcing(matches!(self.phase, Phase::ForcedOpen)))
    }

    /// Whether it takes the request to tell if that applies.
    pub(crate) fn may_spare(&self) -> bool {
        self.blame.tells_apart() && !matches!(self.phase, Phase::ForcedOpen)
    }

    /// The instant before which no call can be admitted.
    pub(crate) fn open_until(&self, now: Instant) -> Option<Instant> {
        match self.phase {
            Phase::Open { until } => Some(until),
            Phase::ForcedOpen => Some(after(now, Duration::MAX)),
            _ => None,
        }
    }

    pub(crate) fn admit(
        &mut self,
        at: Moment<'_>,
        group: Option<Group>,
    ) -> Result<Ticket, Rejected> {
        let (generation, has_tripped) =
            (self.generation, matches!(self.phase, Phase::Open { .. } | Phase::HalfOpen(_)));
        if let Some(group) = group
            && has_tripped
            && !self.blame.accuses(group)
        {
            return Ok(Ticket {
                generation,
                role: Role::Bystander,
                label: Some(self.blame.label(group)),
            });
        }
        if let (Some(group), Phase::Closed(_)) = (group, &self.phase) {
            self.blame.admit(group, at.now)?;
        }
        if let Some(rejected) = self.rejection(at) {
            if let Phase::HalfOpen(recovery) = &mut self.phase {
                recovery.note_rejection(at.now);
            }
            return Err(rejected);
        }
        self.last_call = Some(at.now);
        let role = match &mut self.phase {
            Phase::Closed(evidence) => evidence.admit(at.now).map_or(Role::Ordinary, Role::Watched),
            Phase::HalfOpen(recovery) => Role::Probe(recovery.admit(at.now)),
            _ => Role::Ordinary,
        };
        Ok(Ticket { generation, role, label: group.map(|group| self.blame.label(group)) })
    }

    /// Returns whether it is a failure that an outage explains.
    pub(crate) fn record(&mut self, at: Moment<'_>, ticket: Ticket, outcome: Outcome) -> bool {
        let is_current = ticket.generation == self.generation;
        // An overloaded backend serves a few probes well, but not all those that a cleared name would let in.
        let clears = is_current && !self.trouble.is_slow()
            || self.openings == 0
            || ticket.role == Role::Bystander;
        let counts =
            at.settings.rules.blames_groups() && (clears || outcome.health == Health::Failure);
        let is_outage = counts && self.blame.record(ticket.label, outcome, at.now);
        match ticket.role {
            Role::Bystander => return is_outage,
            _ if is_current => self.record_current(at, ticket.role, outcome),
            _ => self.record_late(at, ticket, outcome),
        }
        is_outage || outcome.health == Health::Failure && self.openings > 0
    }

    fn record_current(&mut self, at: Moment<'_>, role: Role, outcome: Outcome) {
        self.last_call = Some(at.now);
        if outcome.health == Health::Failure {
            self.trouble.note_failure(outcome.took);
        }
        match (&mut self.phase, role) {
            (Phase::Closed(evidence), role) => {
                let watch = if let Role::Watched(id) = role { Some(id) } else { None };
                if evidence.record(at.now, watch, outcome) {
                    self.open(at);
                }
            }
            (Phase::HalfOpen(recovery), Role::Probe(id)) => {
                recovery.record(at.settings, id, outcome);
                self.judge_recovery(at);
            }
            _ => {}
        }
    }

    /// Notes that a call has a good head, which `took` so long, and that its end is still to come.
    pub(crate) fn note_head(&mut self, at: Moment<'_>, ticket: Ticket, took: Duration) {
        let is_slow = at.settings.rules.is_slow(Outcome::new(Health::Healthy, took));
        if let (Phase::HalfOpen(recovery), Role::Probe(id)) = (&mut self.phase, ticket.role)
            && ticket.generation == self.generation
            && !is_slow
        {
            recovery.note_head(id);
        }
    }

    pub(crate) fn obey(&mut self, order: Order, settings: &Settings) {
        (self.openings, self.late_successes, self.blame) = (0, 0, Blame::default());
        self.enter(Phase::ordered(order, settings), None);
    }

    /// Goes on under new settings. The evidence of a closed circuit belongs to the old rules, and is dropped.
    pub(crate) fn reconfigure(&mut self, settings: &Settings, now: Instant) {
        self.generation = self.generation.wrapping_add(1);
        if !settings.rules.blames_groups() {
            self.blame = Blame::default();
        }
        match &mut self.phase {
            Phase::Closed(evidence) => **evidence = Evidence::new(settings.rules),
            Phase::Open { until } => *until = after(now, settings.max_open).min(*until),
            Phase::HalfOpen(recovery) => *recovery = Recovery::new(settings, self.trouble),
            Phase::ForcedOpen | Phase::ForcedClosed => {}
        }
    }

    pub(crate) fn worth(&mut self, now: Instant) -> Worth {
        let forgotten = self.last_call.is_none_or(|last| now > after(last, FORGOTTEN_AFTER));
        match &mut self.phase {
            _ if self.pinned => Worth::Pinned,
            Phase::ForcedOpen | Phase::ForcedClosed => Worth::Healthy,
            Phase::Open { until } if now < *until => Worth::Protecting,
            _ if forgotten => Worth::Healthy,
            Phase::Open { .. } | Phase::HalfOpen(_) => Worth::Protecting,
            Phase::Closed(evidence) => {
                if evidence.has_failures(now) {
                    Worth::Suspect
                } else {
                    Worth::Healthy
                }
            }
        }
    }

    /// Calls that hang until a timeout are no idleness, and an open circuit lets no calls by.
    fn is_stale(&self, now: Instant) -> bool {
        let reopens = if let Phase::Open { until } = self.phase { Some(until) } else { None };
        let idle = FORGOTTEN_AFTER.saturating_add(self.trouble.failure_time.saturating_mul(2));
        self.last_call.max(reopens).is_some_and(|last| now > after(last, idle))
    }

    /// Where answers take longer than a round of probes lasts, every success comes late.
    fn record_late(&mut self, at: Moment<'_>, ticket: Ticket, outcome: Outcome) {
        let of_this_outage = self.openings > 0 && ticket.generation > self.first_opening;
        let succeeded = outcome.health == Health::Healthy && !at.settings.rules.is_slow(outcome);
        if of_this_outage && succeeded {
            self.late_successes += 1;
            self.judge_recovery(at);
        }
    }

    fn judge_recovery(&mut self, at: Moment<'_>) {
        let Phase::HalfOpen(recovery) = &mut self.phase else { return };
        recovery.add_late_successes(mem::take(&mut self.late_successes));
        let finding = recovery.finding(at.now);
        match finding {
            Finding::Undecided => {}
            Finding::Down => self.open(at),
            Finding::Well | Finding::Unwell => self.obey(Order::Reset, at.settings),
        }
        if let (Finding::Unwell, Phase::Closed(evidence)) = (finding, &mut self.phase) {
            evidence.note_unwell(at.now);
        }
    }

    fn open(&mut self, at: Moment<'_>) {
        self.trouble.signs_of_life = match &self.phase {
            Phase::Closed(evidence) => evidence.signs_of_life(),
            Phase::HalfOpen(recovery) => recovery.signs_of_life(),
            _ => 0,
        };
        self.openings = self.openings.saturating_add(1);
        let time = at.settings.open_time().delay(self.openings, None, at.random);
        self.enter(Phase::Open { until: after(at.now, time) }, Some(time));
        if self.openings == 1 {
            self.first_opening = self.generation;
        }
    }

    fn enter(&mut self, phase: Phase, open_for: Option<Duration>) {
        let from = self.state();
        self.phase = phase;
        self.generation = self.generation.wrapping_add(1);
        if from != self.state() {
            self.changes.push_back(Change { from, to: self.state(), open_for });
        }
    }
}
