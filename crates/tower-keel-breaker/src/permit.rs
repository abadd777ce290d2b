//! Permission to send one attempt. It reports how the attempt ended, even if that is dropped.

use std::{sync::Arc, time::Duration};

use tower_keel_core::{
    Health, RejectReason, Rejected, Verdict,
    internal::{
        breaker,
        group::Group,
        scope::{self, Caller, Feedback, Recipient},
        time::Instant,
    },
    protocol::{EndListener, Side},
};

use crate::{
    circuit::SharedCircuit,
    machine::{Role, Ticket},
    trip::Outcome,
};

const ABANDONED_AFTER: Duration = Duration::from_secs(1);
/// A deadline this near is what is left of one that was spent elsewhere, and says nothing of the backend.
const NO_TIME: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub struct Permit {
    circuit: Arc<SharedCircuit>,
    /// Gone once the outcome is recorded.
    ticket: Option<Ticket>,
    started: Option<Instant>,
    side: Side,
    /// Who is told when this attempt's failure leaves the circuit open.
    sender: Recipient,
}

impl Permit {
    #[inline(always)]
    pub(crate) fn request(
        circuit: Arc<SharedCircuit>,
        side: Side,
        group: impl FnOnce() -> Group,
    ) -> Result<Self, Rejected> {
        let (ticket, started) = match circuit.quiet_generation() {
            Some(generation) => {
                (Some(Ticket { generation, role: Role::Ordinary, label: None }), None)
            }
            None => (circuit.admit(group)?, Some(Instant::now())),
        };
        Ok(Self {
            circuit,
            ticket,
            started,
            side,
            sender: Recipient::Unlocated(Caller::note_call()),
        })
    }

    /// For a breaker that is turned off.
    pub(crate) fn unrecorded(circuit: Arc<SharedCircuit>) -> Self {
        Self { circuit, ticket: None, started: None, side: Side::Server, sender: Recipient::Nobody }
    }

    /// A closure may wait without ever being pending, so its clock starts at once.
    pub(crate) fn for_closure(circuit: Arc<SharedCircuit>) -> Result<Self, Rejected> {
        let mut permit = Self::request(circuit, Side::Client, Group::default)?;
        permit.sender = Recipient::Unlocated(Caller::Layer);
        permit.begin_waiting();
        Ok(permit)
    }

    /// Keeps an open circuit from the retry above, which may reach another replica.
    pub(crate) fn tell_nobody(&mut self) {
        self.sender = Recipient::Nobody;
    }

    /// Notes what a drop will need to know. A call that never waits is spared that.
    #[inline]
    pub(crate) fn begin_waiting(&mut self) {
        self.sender.locate();
        self.started.get_or_insert_with(scope::note_waiting);
    }

    #[inline]
    pub(crate) fn record(&mut self, health: Health, is_unavailable: bool) {
        // Also a call from before the circuit opened shows how long the backend takes.
        if let Some(started) = self.started.filter(|_| health == Health::Healthy) {
            self.circuit.success_time.note(started);
        }
        if !self.skips_lock(health) {
            self.record_under_lock(Outcome {
                is_unavailable,
                ..Outcome::new(health, self.waited())
            });
        }
    }

    /// Has the outcome recorded when the response ends. How slow it was is told by its `head`.
    pub(crate) fn record_at_end(&mut self, head: Verdict) -> EndListener {
        self.started.into_iter().for_each(|started| self.circuit.success_time.note(started));
        let (circuit, ticket, took) =
            (Arc::clone(&self.circuit), self.ticket.take(), self.waited());
        if let Some(ticket) = ticket.filter(|ticket| matches!(ticket.role, Role::Probe(_))) {
            circuit.step(|machine, at| machine.note_head(at, ticket, took));
        }
        // Dropped without a word, as in a panic, it is no evidence.
        let mut permit =
            Self { circuit, ticket, started: None, side: Side::Server, sender: Recipient::Nobody };
        EndListener::new(head, move |end| {
            if !permit.skips_lock(end.health()) {
                permit.record_under_lock(Outcome::new(end.health(), took));
            }
        })
    }

    /// Settles an outcome that would change nothing.
    #[inline]
    fn skips_lock(&mut self, health: Health) -> bool {
        let ordinary = self.ticket.as_ref().is_some_and(|ticket| ticket.role == Role::Ordinary);
        let skips =
            ordinary && health != Health::Failure && self.circuit.quiet_generation().is_some();
        if skips {
            self.ticket = None;
        }
        skips
    }

    fn record_under_lock(&mut self, mut outcome: Outcome) {
        let Some(ticket) = self.ticket.take() else {
            return;
        };
        let failed = outcome.health == Health::Failure;
        outcome.is_first_failure = failed && self.sender.setbacks().failures == 0;
        let (is_outage, open_until) = self.circuit.step(|machine, at| {
            let is_outage = machine.record(at, ticket, outcome);
            let is_shut_out = failed && ticket.role != Role::Bystander && !at.settings.observe_only;
            (is_outage, machine.open_until(at.now).filter(|_| is_shut_out))
        });
        if is_outage {
            self.sender.post(Feedback::Outage);
        }
        if matches!(ticket.role, Role::Probe(_)) && self.circuit.key.is_none() {
            // Its place is free.
            self.circuit.common.wakeups.wake_all();
        }
        if let Some(until) = open_until {
            self.sender.post(Feedback::RejectsUntil(until, RejectReason::CircuitOpen));
        }
    }

    /// A server's caller chooses its deadline, so that counts only as if the caller had just left.
    #[cold]
    pub(crate) fn record_callers_timeout(&mut self) {
        self.record(
            if self.waited_long_enough(false) { Health::Failure } else { Health::Unknown },
            false,
        );
    }

    #[cold]
    fn abandon(&mut self) {
        let timed_out = self.side == Side::Client
            && !std::thread::panicking()
            && !scope::is_discarding()
            && self.waited_long_enough(scope::time_left() == Some(Duration::ZERO));
        self.record(if timed_out { Health::Failure } else { Health::Unknown }, false);
    }

    fn waited_long_enough(&self, has_expired: bool) -> bool {
        let (waited, successes) = (self.waited(), &self.circuit.success_time);
        match self.circuit.common.settings.load().abandoned_after {
            Some(limit) => has_expired || waited >= limit,
            None if waited < NO_TIME || successes.is_longer_than(waited) => false,
            // A backend that has answered others meanwhile does not hang, so this may be a long poll.
            None => has_expired || waited >= ABANDONED_AFTER && !successes.came_within(waited / 2),
        }
    }

    fn waited(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| started.elapsed())
    }
}

impl breaker::Permit for Permit {
    fn settle(mut self, verdict: &Verdict) {
        self.record(verdict.health(), verdict.is_unavailable());
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.abandon();
        }
    }
}
