//! The one stream of events. The layers emit them, and only this module knows `tracing` and `metrics`.

mod event;
#[cfg(feature = "metrics")]
mod metrics;
mod source;
mod span;
#[cfg(feature = "tracing")]
mod tracing;

use std::time::Duration;

pub use event::{Event, StoreEvent, gave_up};
pub use source::{Naming, Source, printable, printable_member};
pub use span::AttemptSpan;

use crate::internal::time::Instant;

/// Whether events that come with every call are of use to anybody.
pub const METERED: bool = cfg!(feature = "metrics");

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

impl StoreEvent {
    pub fn emit(self) {
        #[cfg(feature = "tracing")]
        tracing::log_store(self);
        #[cfg(feature = "metrics")]
        if let Self::Failed { cause, .. } = self {
            metrics::record_store_error(cause);
        }
    }
}

/// Tells of a setting that has no effect, where that shows too late to refuse it.
pub fn warn_of_setting(fault: &dyn std::fmt::Display) {
    #[cfg(feature = "tracing")]
    tracing::log_setting(fault);
    let _ = fault;
}

/// Tells that a failover could not learn its members.
pub fn warn_of_discovery(cause: &str) {
    #[cfg(feature = "tracing")]
    tracing::log_discovery(cause);
    let _ = cause;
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
