//! A server's rate limit, and what it tells of it.

use std::time::Duration;

use tower_keel_core::ConfigError;

use super::time::{LONGEST, secs};

/// The rate limit of a [`Scenario::batch`](crate::Scenario::batch).
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit {
    pub(super) allowed: u32,
    pub(super) period: Duration,
    /// `None` for a window.
    pub(super) bucket: Option<u32>,
    pub(super) tells: Tells,
    pub(super) refusal_time: Duration,
    /// From when on how many are allowed.
    pub(super) changes: Vec<(Duration, u32)>,
}

/// What a server says of its [`Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tells {
    /// Nothing but the status 429.
    Nothing,
    /// A 429 has `Retry-After`, in whole seconds.
    RetryAfter,
    /// Every answer has rate-limit headers: OpenAI's for a bucket, and `x-ratelimit-*` for a window.
    Headers,
}

impl Limit {
    /// A full bucket of `size` calls, which is refilled by `allowed` in each `period`.
    pub fn bucket(allowed: u32, period: Duration, size: u32) -> Self {
        Self { bucket: Some(size), ..Self::window(allowed, period) }
    }

    /// `allowed` calls in each `period`, counted from the start of the run.
    pub fn window(allowed: u32, period: Duration) -> Self {
        let refusal_time = Duration::from_millis(20);
        Self {
            allowed,
            period,
            bucket: None,
            tells: Tells::Nothing,
            refusal_time,
            changes: Vec::new(),
        }
    }

    /// What the server says. Nothing by default.
    pub fn telling(self, tells: Tells) -> Self {
        Self { tells, ..self }
    }

    /// How long a 429 takes. 20 ms by default.
    pub fn refusing_after(self, refusal_time: Duration) -> Self {
        Self { refusal_time, ..self }
    }

    /// From `time` into the run, `allowed` calls are allowed in each period. A window that has begun
    /// keeps its limit.
    pub fn changing(mut self, time: Duration, allowed: u32) -> Self {
        self.changes.push((time, allowed));
        self.changes.sort_by_key(|&(time, _)| time);
        self
    }

    pub(super) fn allowed_at(&self, now: Duration) -> u32 {
        let into_window = Duration::from_nanos((now.as_nanos() % self.period.as_nanos()) as u64);
        let now = if self.bucket.is_some() { now } else { now - into_window };
        self.changes.iter().rfind(|&&(time, _)| time <= now).map_or(self.allowed, |&(_, to)| to)
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let counts = self.changes.iter().map(|&(_, allowed)| allowed).chain(self.bucket);
        ConfigError::if_none("limit", counts.fold(self.allowed, u32::min).into())?;
        let Self { period, refusal_time, .. } = *self;
        let is_period = (Duration::from_millis(1)..=LONGEST).contains(&period);
        ConfigError::unless(is_period, "period", period, "from 1 ms to a week")?;
        ConfigError::unless(
            refusal_time <= secs(60),
            "refusing_after",
            refusal_time,
            "at most a minute",
        )
    }
}
