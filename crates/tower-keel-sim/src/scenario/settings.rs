//! What a scenario is made of.

use std::{fmt, time::Duration};

use tower_keel_core::ConfigError;

use crate::share::check_share;

const MAX_CALLS: f64 = 1e7;
const LONGEST: Duration = Duration::from_secs(7 * 86_400);

/// A load, a backend, and a time of trouble for it.
///
/// Unless its constructor says otherwise: calls arrive at random at 1,000 a second, an
/// attempt takes 10 ms and times out after 1 s, and 10 healthy seconds come before 60 s
/// of trouble. The stack gets a GET of the type `http::Request<String>`, and a failure is a
/// reset connection, so both `AnyError` and `Http::client()` suit it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scenario {
    pub(super) trouble: Trouble,
    pub(super) arrivals: Arrivals,
    pub(super) warm_up: Duration,
    pub(super) duration: Duration,
    /// How long the load goes on after the trouble.
    pub(super) aftermath: Duration,
    pub(super) latency: Duration,
    pub(super) attempt_timeout: Option<Duration>,
    /// Outside the stack. A call that never ends must not keep the run from ending.
    pub(super) call_timeout: Duration,
    pub(super) cache_hits: f64,
    pub(super) processes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Trouble {
    Errors(f64),
    Down,
    FirstAttemptsFail,
    Hang,
    Pause { capacity: f64 },
    RateLimit { allowed: u32, window: Duration },
    SlowTail { share: f64, latency: Duration },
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

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl Scenario {
    fn new(trouble: Trouble) -> Self {
        Self {
            trouble,
            arrivals: Arrivals::PerSecond(1000.0),
            warm_up: secs(10),
            duration: secs(60),
            aftermath: Duration::ZERO,
            latency: Duration::from_millis(10),
            attempt_timeout: Some(secs(1)),
            call_timeout: secs(3600),
            cache_hits: 0.0,
            processes: 1,
        }
    }

    /// One of each kind, with the usual figures.
    pub fn all() -> Vec<Self> {
        vec![
            Self::errors(0.05),
            Self::errors(0.3),
            Self::errors(0.5),
            Self::errors(0.9),
            Self::outage(Duration::from_millis(300)),
            Self::outage(secs(60)),
            Self::overload(),
            Self::overload().cache_hits(0.02),
            Self::rare_calls(),
            Self::hang(),
            Self::rate_limit(),
            Self::slow_tail(),
            Self::slow_successes(),
        ]
    }

    /// This `share` of the attempts fail.
    pub fn errors(share: f64) -> Self {
        Self::new(Trouble::Errors(share))
    }

    /// Every attempt fails for `duration`. The load goes on for 40 s after.
    pub fn outage(duration: Duration) -> Self {
        Self { duration, aftermath: secs(40), ..Self::new(Trouble::Down) }
    }

    /// A metastable overload. 280 calls a second go to a server that does 300, in order of
    /// arrival, and finishes even those that were abandoned. It pauses for 10 s, and the
    /// load goes on for 180 s after.
    pub fn overload() -> Self {
        Self { aftermath: secs(180), ..Self::new(Trouble::Pause { capacity: 300.0 }) }
            .rate(280.0)
            .lasting(secs(10))
    }

    /// One call a minute for an hour, and each one's first attempt fails.
    pub fn rare_calls() -> Self {
        Self { arrivals: Arrivals::Every(secs(60)), ..Self::new(Trouble::FirstAttemptsFail) }
            .lasting(secs(3600))
    }

    /// The backend hangs, and the only timeout, of 2 s, is outside the stack. The load goes
    /// on for 40 s after.
    pub fn hang() -> Self {
        Self {
            attempt_timeout: None,
            call_timeout: secs(2),
            aftermath: secs(40),
            ..Self::new(Trouble::Hang)
        }
    }

    /// 50 workers make 1,000 calls. The server allows 100 in each 5 s of its clock, and
    /// answers the rest with 429 and `Retry-After`.
    pub fn rate_limit() -> Self {
        Self::new(Trouble::RateLimit { allowed: 100, window: secs(5) }).workers(50, 1000)
    }

    /// 1% of the attempts take 1.8 s and the rest 5 ms, with no timeout.
    pub fn slow_tail() -> Self {
        let trouble = Trouble::SlowTail { share: 0.01, latency: Duration::from_millis(1800) };
        Self { latency: Duration::from_millis(5), attempt_timeout: None, ..Self::new(trouble) }
    }

    /// 50 workers make 1,000 calls. A success takes 10 s, 30% of the attempts fail at once,
    /// and there is no timeout.
    pub fn slow_successes() -> Self {
        Self { latency: secs(10), attempt_timeout: None, ..Self::new(Trouble::FastFailures(0.3)) }
            .workers(50, 1000)
    }

    fn workers(self, workers: u32, calls: u32) -> Self {
        Self {
            arrivals: Arrivals::Workers { workers, calls },
            warm_up: Duration::ZERO,
            duration: LONGEST,
            ..self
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

    /// The calls are split among so many `processes`, each with a stack of its own.
    pub fn processes(mut self, processes: usize) -> Self {
        self.processes = processes;
        self
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        if let Trouble::Errors(share) = self.trouble {
            check_share("errors", share)?;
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
            Trouble::Down => format!("down for {duration:?}"),
            Trouble::FirstAttemptsFail => "rare calls, each failing once".into(),
            Trouble::Hang => format!("hangs for {duration:?}"),
            Trouble::Pause { .. } => format!("overload after a {duration:?} pause"),
            Trouble::RateLimit { .. } => "rate limit".into(),
            Trouble::SlowTail { .. } => "slow tail".into(),
            Trouble::FastFailures(_) => "fast failures, slow successes".into(),
        };
        let cache =
            (self.cache_hits > 0.0).then(|| format!(", {}% cached", percent(self.cache_hits)));
        f.pad(&(trouble + &cache.unwrap_or_default()))
    }
}
