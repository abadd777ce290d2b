//! What a scenario is made of.

use std::{
    fmt,
    ops::{Range, RangeInclusive},
    time::Duration,
};

use tower_keel_core::ConfigError;

use super::{
    Limit,
    time::{LONGEST, secs},
};
use crate::share::check_share;

const MAX_CALLS: f64 = 1e7;

/// A load, a backend, and a time of trouble for it.
///
/// Unless its constructor says otherwise: calls arrive at random at 1,000 a second, an
/// attempt takes 10 ms and times out after 1 s, and 10 healthy seconds come before 60 s
/// of trouble. The stack gets a GET of the type `http::Request<String>`, and a failure is a
/// reset connection, so both `AnyError` and `Http::client()` suit it.
///
#[doc = include_str!("../../reference/scenarios.md")]
#[derive(Clone, Debug)]
#[must_use]
pub struct Scenario {
    pub(super) trouble: Trouble,
    pub(super) arrivals: Arrivals,
    pub(super) warm_up: Duration,
    pub(super) duration: Duration,
    /// How long the load goes on after the trouble.
    pub(super) aftermath: Duration,
    /// An answer takes from the one to the other, evenly spread.
    pub(super) latency: (Duration, Duration),
    pub(super) attempt_timeout: Option<Duration>,
    /// Outside the stack. A call that never ends must not keep the run from ending.
    pub(super) call_timeout: Duration,
    pub(super) cache_hits: f64,
    pub(super) processes: usize,
    /// The share of the attempts that fail at once, in and out of the trouble.
    pub(super) fast_errors: f64,
    /// The share of the callers who leave early.
    pub(super) leavers: f64,
    /// Calls that come after the rest, and are counted in their place.
    pub(super) later_batch: Option<Batch>,
    pub(super) limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Batch {
    pub(super) after: Duration,
    pub(super) workers: u32,
    pub(super) calls: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Trouble {
    Errors(f64),
    Down,
    /// Every nth call's first attempt fails.
    FirstAttemptsFail {
        every: usize,
    },
    /// The same share of the calls fail, however often they are sent.
    DoomedCalls(f64),
    /// What is above this share of the calls' rate fails.
    Shedding(f64),
    /// None of the backend's: so many callers come at once, and soon leave.
    Waves {
        callers: u32,
        every: Duration,
        patience: Duration,
    },
    Hang,
    Pause {
        capacity: f64,
    },
    RateLimit,
    SlowTail {
        share: f64,
        latency: Duration,
    },
    FastFailures(f64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Arrivals {
    PerSecond(f64),
    Every(Duration),
    /// Each worker makes its next call when its last has ended.
    Workers {
        workers: u32,
        calls: u32,
    },
}

impl Scenario {
    pub(super) fn new(trouble: Trouble) -> Self {
        Self {
            trouble,
            arrivals: Arrivals::PerSecond(1000.0),
            warm_up: secs(10),
            duration: secs(60),
            aftermath: Duration::ZERO,
            latency: (Duration::from_millis(10), Duration::from_millis(10)),
            attempt_timeout: Some(secs(1)),
            call_timeout: secs(3600),
            cache_hits: 0.0,
            processes: 1,
            fast_errors: 0.0,
            leavers: 0.0,
            later_batch: None,
            limit: None,
        }
    }

    /// Calls arrive at random, so many `per_second`.
    pub fn rate(mut self, per_second: f64) -> Self {
        self.arrivals = Arrivals::PerSecond(per_second);
        self
    }

    /// The trouble lasts for `duration`, of up to a week.
    pub fn lasting(mut self, duration: Duration) -> Self {
        self.duration = duration;
        self
    }

    /// This `share` of the attempts are answered from a cache, which is never in trouble.
    pub fn cache_hits(mut self, share: f64) -> Self {
        self.cache_hits = share;
        self
    }

    /// An answer takes a time in `range`, of up to 30 minutes, and no attempt times out.
    pub fn latency(mut self, range: RangeInclusive<Duration>) -> Self {
        (self.latency, self.attempt_timeout) = (range.into_inner(), None);
        self
    }

    /// This `share` of the attempts fail at once, before and after the trouble too.
    pub fn fast_errors(mut self, share: f64) -> Self {
        self.fast_errors = share;
        self
    }

    /// This `share` of the callers leave after 1 to 10 s. A call that is left is no success.
    pub fn leavers(mut self, share: f64) -> Self {
        self.leavers = share;
        self
    }

    /// The calls are split among so many `processes`, each with a stack of its own.
    pub fn processes(mut self, processes: usize) -> Self {
        self.processes = processes;
        self
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        match self.trouble {
            Trouble::Errors(share) => check_share("errors", share)?,
            Trouble::DoomedCalls(share) => check_share("doomed_calls", share)?,
            _ => {}
        }
        check_share("fast_errors", self.fast_errors)?;
        check_share("leavers", self.leavers)?;
        let (least, most) = self.latency;
        ConfigError::unless(
            least <= most && most <= secs(1800),
            "latency",
            least..=most,
            "a range that is not empty, of up to 30 minutes",
        )?;
        if let Some(Batch { after, .. }) = self.later_batch {
            ConfigError::unless(after <= LONGEST, "batch_after_idle", after, "at most a week")?;
        }
        self.limit.iter().try_for_each(Limit::check)?;
        if let Arrivals::Workers { workers, calls } = self.arrivals {
            ConfigError::unless(
                (1..=1_000_000).contains(&workers),
                "workers",
                workers,
                "from 1 to 1000000",
            )?;
            ConfigError::unless(
                f64::from(calls) <= MAX_CALLS,
                "calls",
                calls,
                "at most ten million",
            )?;
        }
        check_share("cache_hits", self.cache_hits)?;
        ConfigError::unless(
            (1..=1_000_000).contains(&self.processes),
            "processes",
            self.processes,
            "from 1 to 1000000",
        )?;
        let duration = self.duration;
        ConfigError::unless(
            !duration.is_zero() && duration <= LONGEST,
            "lasting",
            duration,
            "above zero and at most a week",
        )?;
        if let Arrivals::PerSecond(rate) = self.arrivals {
            let most = (MAX_CALLS / self.end().as_secs_f64()).floor();
            ConfigError::unless(
                rate > 0.0 && rate <= most,
                "rate",
                rate,
                format_args!("above 0 and at most {most}"),
            )?;
        }
        Ok(())
    }

    pub(super) fn trouble_ends(&self) -> Duration {
        self.warm_up + self.duration
    }

    /// When the calls begin that the report is of.
    pub(super) fn counted(&self) -> Range<Duration> {
        match self.later_batch {
            Some(batch) => self.end() + batch.after..Duration::MAX,
            None => self.warm_up..self.trouble_ends(),
        }
    }

    pub(super) fn end(&self) -> Duration {
        self.trouble_ends() + self.aftermath
    }
}

/// A few words on the trouble.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (duration, percent) = (self.duration, |share: f64| (share * 1000.0).round() / 10.0);
        let trouble = match self.trouble {
            Trouble::Errors(share) => format!("{}% of attempts fail", percent(share)),
            _ if self.later_batch.is_some() => "a batch, some time after an outage".into(),
            Trouble::Down => format!("down for {duration:?}"),
            Trouble::FirstAttemptsFail { every: 1 } => "rare calls, each failing once".into(),
            Trouble::FirstAttemptsFail { .. } => "a slow batch, 5% failing once".into(),
            Trouble::DoomedCalls(share) => format!("{}% of calls always fail", percent(share)),
            Trouble::Shedding(share) => format!("sheds all above {}%", percent(share)),
            Trouble::Waves { .. } => "waves of impatient callers".into(),
            Trouble::FastFailures(1.0) => format!("slow answers, down for {duration:?}"),
            Trouble::Hang => format!("hangs for {duration:?}"),
            Trouble::Pause { .. } => format!("overload after a {duration:?} pause"),
            Trouble::RateLimit => "rate limit".into(),
            Trouble::SlowTail { .. } => "slow tail".into(),
            Trouble::FastFailures(_) => "fast failures, slow successes".into(),
        };
        let extras =
            [(self.cache_hits, "cached"), (self.leavers, "leave"), (self.fast_errors, "errors")];
        let extras = extras.into_iter().filter(|&(share, _)| share > 0.0);
        f.pad(
            &extras
                .fold(trouble, |text, (share, what)| format!("{text}, {}% {what}", percent(share))),
        )
    }
}
