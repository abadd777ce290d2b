//! Leave for one call, which reports how the call ended even if it is dropped.

use std::{sync::Arc, time::Duration};

use tower_keel_core::{
    Health, RejectReason, Rejected, Verdict, handle, protocol::Side, scope, time::Instant,
};

use crate::{
    cell::Cell,
    machine::{Machine, Role, Ticket},
    trip::Outcome,
};

#[doc(hidden)]
#[derive(Debug)]
pub struct Permit {
    cell: Arc<Cell>,
    /// Gone once the outcome is recorded.
    ticket: Option<Ticket>,
    started: Option<Instant>,
    side: Side,
}

impl Permit {
    /// A permit of the `generation` in which the circuit was found quiet.
    #[inline]
    pub(crate) fn quiet(cell: Arc<Cell>, generation: u64, side: Side) -> Self {
        Self {
            cell,
            ticket: Some(Ticket { generation, role: Role::Ordinary }),
            started: None,
            side,
        }
    }

    pub(crate) fn request(cell: Arc<Cell>, side: Side) -> Result<Self, Rejected> {
        if let Some(generation) = cell.quiet_generation() {
            return Ok(Self::quiet(cell, generation, side));
        }
        let ticket = match cell.step(Machine::admit) {
            Ok(ticket) => Some(ticket),
            Err(wait) => {
                let rejected =
                    cell.announce_rejection(Rejected::new(RejectReason::CircuitOpen, wait));
                if !cell.common.settings.observe_only {
                    return Err(rejected);
                }
                // Uncounted, so that the states are those that a real breaker would go through.
                None
            }
        };
        Ok(Self { cell, ticket, started: Some(Instant::now()), side })
    }

    /// Put off until the call has to wait, so that one that does not reads no clock.
    #[inline]
    pub(crate) fn start_clock(&mut self) {
        self.started.get_or_insert_with(Instant::now);
    }

    #[inline]
    pub(crate) fn record(&mut self, health: Health) {
        let ordinary = self.ticket.as_ref().is_some_and(|ticket| ticket.role == Role::Ordinary);
        if ordinary && health != Health::Failure && self.cell.quiet_generation().is_some() {
            self.ticket = None;
        } else {
            self.record_under_lock(health);
        }
    }

    fn record_under_lock(&mut self, health: Health) {
        let Some(ticket) = self.ticket.take() else {
            return;
        };
        let failed = health == Health::Failure;
        let outcome = Outcome { health, took: self.waited() };
        let open_until = self.cell.step(|machine, cx| {
            machine.record(cx, ticket, outcome);
            machine.open_until(cx.now).filter(|_| failed && !cx.settings.observe_only)
        });
        if let Some(until) = open_until {
            scope::post_rejection(until, RejectReason::CircuitOpen);
        }
    }

    #[cold]
    fn abandon(&mut self) {
        let timed_out = self.side == Side::Client
            && !std::thread::panicking()
            && !scope::is_discarding()
            && (self.waited() >= self.cell.common.settings.abandoned_after
                || scope::expiry().is_some_and(|expiry| expiry <= Instant::now()));
        self.record(if timed_out { Health::Failure } else { Health::Unknown });
    }

    fn waited(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| started.elapsed())
    }
}

impl handle::Permit for Permit {
    fn settle(mut self, verdict: &Verdict) {
        self.record(verdict.health());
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
