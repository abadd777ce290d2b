//! The scenarios that there are.

use std::time::Duration;

use super::{Limit, Tells};
use super::{
    settings::{Arrivals, Batch, Scenario, Trouble},
    time::{LONGEST, secs},
};

impl Scenario {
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
            Self::slow_answers(),
            Self::impatient_callers(),
            Self::batch_after_idle(secs(12 * 3600)),
            Self::slow_batch(),
            Self::load_shedding(),
            Self::doomed_calls(0.3),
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
        Self {
            arrivals: Arrivals::Every(secs(60)),
            ..Self::new(Trouble::FirstAttemptsFail { every: 1 })
        }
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
        let scenario = Self::new(Trouble::RateLimit).workers(50, 1000);
        let limit = Limit::window(100, secs(5)).telling(Tells::RetryAfter);
        Self { limit: Some(limit.refusing_after(scenario.latency.0)), ..scenario }
    }

    /// So many `workers` make so many `calls` of 1 s under a `limit`, with no timeout.
    pub fn batch(limit: Limit, workers: u32, calls: u32) -> Self {
        let scenario = Self { limit: Some(limit), ..Self::new(Trouble::RateLimit) };
        scenario.latency(secs(1)..=secs(1)).workers(workers, calls)
    }

    /// 1% of the attempts take 1.8 s and the rest 5 ms, with no timeout.
    pub fn slow_tail() -> Self {
        let trouble = Trouble::SlowTail { share: 0.01, latency: Duration::from_millis(1800) };
        Self::new(trouble).latency(Duration::from_millis(5)..=Duration::from_millis(5))
    }

    /// 50 workers make 1,000 calls. A success takes 10 s, 30% of the attempts fail at once,
    /// and there is no timeout.
    pub fn slow_successes() -> Self {
        Self::new(Trouble::FastFailures(0.3)).latency(secs(10)..=secs(10)).workers(50, 1000)
    }

    /// 2 calls a second, whose answers take 30 to 120 s. For 60 s every attempt fails at once. The load
    /// goes on for 20 minutes after.
    pub fn slow_answers() -> Self {
        Self { aftermath: secs(1200), ..Self::new(Trouble::FastFailures(1.0)) }
            .rate(2.0)
            .latency(secs(30)..=secs(120))
    }

    /// A healthy backend answers a call every 10 s, in 5 s. After a minute of that, 25 callers come
    /// every 5 s, and leave after 1.5 s.
    pub fn impatient_callers() -> Self {
        let waves =
            Trouble::Waves { callers: 25, every: secs(5), patience: Duration::from_millis(1500) };
        Self { arrivals: Arrivals::Every(secs(10)), warm_up: secs(60), ..Self::new(waves) }
            .latency(secs(5)..=secs(5))
    }

    /// 50 calls a second end with 60 s of outage. After a time of `idle`, of up to a week, 16 workers
    /// make 10,000 calls to the healthy backend. The report is of those.
    pub fn batch_after_idle(idle: Duration) -> Self {
        let later_batch = Some(Batch { after: idle, workers: 16, calls: 10_000 });
        Self { later_batch, ..Self::new(Trouble::Down) }.rate(50.0)
    }

    /// 1,000 calls start together, and each attempt takes 30 s. 50 of the calls fail once.
    pub fn slow_batch() -> Self {
        Self::new(Trouble::FirstAttemptsFail { every: 20 })
            .latency(secs(30)..=secs(30))
            .workers(1000, 1000)
    }

    /// The server takes 70% of the calls' rate, and fails every attempt above that.
    pub fn load_shedding() -> Self {
        Self::new(Trouble::Shedding(0.7))
    }

    /// This `share` of the calls fail, however often they are sent.
    pub fn doomed_calls(share: f64) -> Self {
        Self::new(Trouble::DoomedCalls(share))
    }

    fn workers(self, workers: u32, calls: u32) -> Self {
        Self {
            arrivals: Arrivals::Workers { workers, calls },
            warm_up: Duration::ZERO,
            duration: LONGEST,
            ..self
        }
    }
}
