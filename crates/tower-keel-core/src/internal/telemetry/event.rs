//! What can happen. An event holds numbers and constants, never text of a request or of an error.

use std::time::Duration;

use super::source::Source;
use crate::{Health, Priority, StopReason, Summary, Verdict};

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    AttemptBegan {
        after_delay: Option<Duration>,
    },
    Retrying {
        attempt: u32,
        verdict: &'a Verdict,
        delay: Duration,
    },
    Finished {
        summary: &'a Summary,
        verdict: Option<&'a Verdict>,
        elapsed: Option<Duration>,
    },
    CircuitChanged {
        from: &'static str,
        to: &'static str,
        open_for: Option<Duration>,
    },
    /// A circuit was made in, or forgotten in, this state.
    CircuitCounted {
        state: &'static str,
        exists: bool,
    },
    CircuitRejected {
        observe_only: bool,
    },
    BudgetBalance(u64),
    BudgetDenied,
    HedgeSent,
    HedgeWon,
    /// These three are from one member of a failover. A call has gone on from it after `verdict`.
    Moved {
        verdict: &'a Verdict,
        to: &'a Source,
    },
    Skipped {
        why: &'static str,
    },
    Answered {
        moves: u32,
    },
    CooldownWaited(Duration),
    CooldownRejected,
    /// By how much the calls that wait, and the rate for each second, have changed.
    CooldownChanged {
        waiters: f64,
        rate: f64,
    },
    /// By how much the calls in flight, and those that wait for a permit, have changed.
    CallsChanged {
        priority: Priority,
        in_flight: f64,
        waiting: f64,
    },
    LimitChanged {
        from: Option<usize>,
        to: Option<usize>,
    },
    Shed(Priority),
    /// How many processes share a name, and how long ago the store last answered for every key.
    FleetSeen {
        processes: f64,
        age: Duration,
    },
}

/// What has happened to a fleet's store. It has no source, since layers share a store.
#[derive(Clone, Copy, Debug)]
pub enum StoreEvent {
    Failed { cause: &'static str, is_first: bool },
    Back,
}

/// Whether a call ended on a failure that it could not get over. A plain "no" is none.
pub fn gave_up(reason: StopReason, verdict: Option<&Verdict>) -> bool {
    match reason {
        StopReason::Succeeded | StopReason::Cancelled => false,
        StopReason::NotRetryable | StopReason::Committed => {
            verdict.is_none_or(|verdict| verdict.health() != Health::Healthy)
        }
        _ => true,
    }
}
