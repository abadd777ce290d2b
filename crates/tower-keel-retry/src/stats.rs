use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tower_keel_core::StopReason;

use crate::hooks::News;

/// Running totals of the policies that were given this handle. Clones share them.
///
/// A call that is under way, or was dropped, is neither a success nor a failure.
///
/// ```
/// use tower_keel::{AnyError, Retrier, RetryPolicy, RetryStats};
///
/// let stats = RetryStats::new();
/// let retrier = Retrier::new(AnyError).policy(RetryPolicy::builder().stats(stats.clone()).build()?);
///
/// retrier.run_blocking(|| "7".parse::<u8>())?;
/// assert_eq!((stats.calls(), stats.successes(), stats.retries()), (1, 1, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct RetryStats(Arc<Totals>);

#[derive(Debug, Default)]
struct Totals {
    calls: AtomicU64,
    retries: AtomicU64,
    successes: AtomicU64,
    failures: AtomicU64,
    waited_micros: AtomicU64,
}

impl RetryStats {
    /// Totals that start at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// The calls begun.
    pub fn calls(&self) -> u64 {
        self.0.calls.load(Relaxed)
    }

    /// The attempts begun: the calls and their retries.
    pub fn attempts(&self) -> u64 {
        self.calls() + self.retries()
    }

    /// The attempts begun after a call's first.
    pub fn retries(&self) -> u64 {
        self.0.retries.load(Relaxed)
    }

    /// The calls that ended in success.
    pub fn successes(&self) -> u64 {
        self.0.successes.load(Relaxed)
    }

    /// The calls that ended with any other verdict, a permanent one included.
    pub fn failures(&self) -> u64 {
        self.0.failures.load(Relaxed)
    }

    /// The sum of the delays before the retries.
    pub fn waited(&self) -> Duration {
        Duration::from_micros(self.0.waited_micros.load(Relaxed))
    }

    pub(crate) fn count(&self, news: News<'_>) {
        let totals = &*self.0;
        let counter = match news {
            News::Started => &totals.calls,
            News::Resumed { delay } => {
                let micros = u64::try_from(delay.as_micros()).unwrap_or(u64::MAX);
                let add = |sum: u64| Some(sum.saturating_add(micros));
                let _ = totals.waited_micros.fetch_update(Relaxed, Relaxed, add);
                &totals.retries
            }
            News::Finished(report) => match report.summary.reason() {
                StopReason::Succeeded => &totals.successes,
                StopReason::Cancelled => return,
                _ => &totals.failures,
            },
            News::Attempted(_) | News::Planned(..) => return,
        };
        counter.fetch_add(1, Relaxed);
    }
}
