//! The one stream of events. The layers emit them, and only this module knows `tracing` and `metrics`.
//!
//! An event holds numbers and constants, never text of a request or of an error.

#[cfg(feature = "metrics")]
mod metrics;
mod source;
#[cfg(feature = "tracing")]
mod tracing;

use std::time::Duration;

pub(crate) use source::printable;
pub use source::{Naming, Source};

use crate::{
    Health, StopReason, Summary, Verdict,
    internal::{fleet::Fault, time::Instant},
};

/// Whether events that come with every call are of use to anybody.
pub const METERED: bool = cfg!(feature = "metrics");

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
        summary: Summary,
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
    /// How many processes share a name, and how long ago the store last answered for every key.
    FleetSeen {
        processes: f64,
        age: Duration,
    },
}

impl Source {
    #[inline]
    pub fn emit(&self, event: Event<'_>) {
        #[cfg(feature = "tracing")]
        tracing::log(self, event);
        #[cfg(feature = "metrics")]
        metrics::record(self, event);
        let _ = event;
    }
}

/// A limit on what is kept of streamed request bodies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyLimit {
    Request,
    Total,
}

impl BodyLimit {
    /// Tells of a body that went past this limit. It has no source, since layers share a body.
    pub fn emit_exceeded(self) {
        let limit = match self {
            Self::Request => "request",
            Self::Total => "total",
        };
        #[cfg(feature = "tracing")]
        tracing::log_body_not_kept(limit);
        #[cfg(feature = "metrics")]
        metrics::record_body_not_kept(limit);
        let _ = limit;
    }
}

/// What has happened to a fleet's store. It has no source, since layers share a store.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StoreEvent {
    #[cfg_attr(not(all(feature = "metrics", feature = "tracing")), allow(dead_code))]
    Failed {
        fault: Fault,
        is_first: bool,
    },
    Back,
}

impl StoreEvent {
    pub(crate) fn emit(self) {
        #[cfg(feature = "tracing")]
        tracing::log_store(self);
        #[cfg(feature = "metrics")]
        if let Self::Failed { fault, .. } = self {
            metrics::record_store_error(fault.label());
        }
    }
}

/// Tells of a setting that will not do what was meant, where the released API has no way to refuse it.
pub fn warn_of_setting(fault: &dyn std::fmt::Display) {
    #[cfg(feature = "tracing")]
    tracing::log_setting(fault);
    let _ = fault;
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

/// Times a call, if there are metrics to time it for.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch([Instant; METERED as usize]);

impl Stopwatch {
    #[inline]
    pub fn start() -> Self {
        Self(std::array::from_fn(|_| Instant::now()))
    }

    pub fn elapsed(&self) -> Option<Duration> {
        self.0.first().map(Instant::elapsed)
    }
}

/// The span of an attempt after the first. The default is no span.
#[derive(Debug, Default)]
pub struct ResendSpan(#[cfg(feature = "tracing")] Option<::tracing::Span>);

impl ResendSpan {
    pub fn new(resend_count: u32) -> Self {
        let _ = resend_count;
        Self(
            #[cfg(feature = "tracing")]
            Some(tracing::resend_span(resend_count)),
        )
    }

    /// The span is current until the result is dropped.
    pub fn enter(&self) -> impl Sized {
        (
            self,
            #[cfg(feature = "tracing")]
            self.0.as_ref().map(::tracing::Span::enter),
        )
    }
}
