use std::{sync::Arc, time::Duration};

use tower_keel_core::{
    ConfigError, Jitter,
    internal::{
        backoff::{Backoff, Curve},
        random::Random,
        telemetry::Naming,
    },
};

use super::{LongHint, RetryPolicy, Rules};
use crate::{
    RetryStats,
    hooks::{Attempt, AttemptError, News, Observers, PlannedRetry, Report},
};

const DEFAULT_BASE_DELAY: Duration = Duration::from_millis(500);
const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(30);

/// The settings of a [`RetryPolicy`]. They are checked together, by [`build`](Self::build).
///
/// Hooks run on the caller's task, outside any lock. Each hook method adds one more. A hook
/// that panics ends its own call, and no other.
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryPolicyBuilder {
    pub(crate) max_attempts: u32,
    pub(crate) is_off: bool,
    pub(crate) max_elapsed: Option<Duration>,
    pub(crate) wait_out: Duration,
    pub(crate) max_hint: Duration,
    pub(crate) long_hint: LongHint,
    pub(crate) observers: Observers,
    base_delay: Option<Duration>,
    factor: f64,
    /// Takes the place of `base_delay` and `factor`.
    curve: Option<Curve>,
    min_delay: Option<Duration>,
    /// A preset's. It gives way to the delays that the user sets.
    preset_floor: Option<Duration>,
    max_delay: Option<Duration>,
    jitter: Option<Jitter>,
    seed: Option<u64>,
    naming: Naming,
}

impl Default for RetryPolicyBuilder {
    fn default() -> Self {
        Self {
            max_attempts: 4,
            is_off: false,
            max_elapsed: None,
            wait_out: Duration::ZERO,
            max_hint: Duration::from_secs(60),
            long_hint: LongHint::GiveUp,
            observers: Observers::default(),
            base_delay: None,
            factor: 2.0,
            curve: None,
            min_delay: None,
            preset_floor: None,
            max_delay: None,
            jitter: None,
            seed: None,
            naming: Naming::default(),
        }
    }
}

impl RetryPolicyBuilder {
    /// Names the retry in logs and metrics. `default` by default.
    pub fn name(mut self, name: &str) -> Self {
        self.naming.set_name(name);
        self
    }

    /// The most attempts of one call, counting the first. At least 1; 4 by default.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts;
        self
    }

    /// Gives up when the next attempt would be due `limit` or more after the call
    /// began. Retries beneath this one keep to it too. No limit by default.
    ///
    /// An attempt that is under way, or waits for the inner service to be ready, is not
    /// cut short; that takes a timeout.
    pub fn max_elapsed(mut self, limit: Duration) -> Self {
        self.max_elapsed = Some(limit);
        self
    }

    /// Has a call wait out an outage of up to `limit`, rather than fail. Zero by default.
    ///
    /// For that long after its first setback, it waits for an open circuit and for the budget. Attempts don't count
    /// while a breaker beneath sees other calls failing too, or the backend says that it is not there. The call still
    /// keeps to its deadline, and to `max_elapsed`.
    pub fn wait_out(mut self, limit: Duration) -> Self {
        self.wait_out = limit;
        self
    }

    /// Backs off exponentially, from `delay` before jitter. 500 ms by default.
    pub fn base_delay(mut self, delay: Duration) -> Self {
        self.base_delay = Some(delay);
        self.curve = None;
        self
    }

    /// What each exponential delay is multiplied by for the next. At least 1; 2 by default.
    pub fn factor(mut self, factor: f64) -> Self {
        self.factor = factor;
        self
    }

    /// Waits `delay` every time, with no jitter or cap unless one is set.
    pub fn fixed_delay(mut self, delay: Duration) -> Self {
        self.curve = Some(Curve::Exponential { base: delay, factor: 1.0 });
        self
    }

    /// Waits `delay(n)` before the nth retry, counted from 1, with no jitter or cap
    /// unless one is set.
    pub fn custom_delay(mut self, delay: impl Fn(u32) -> Duration + Send + Sync + 'static) -> Self {
        self.curve = Some(Curve::Custom(Arc::new(delay)));
        self
    }

    /// The floor of the backoff, after jitter. Zero by default.
    ///
    /// Where it leaves the jitter no room, delays are spread up to twice the floor.
    pub fn min_delay(mut self, floor: Duration) -> Self {
        self.min_delay = Some(floor);
        self
    }

    /// The cap of the backoff, after jitter. 30 s by default. A hint may exceed it.
    pub fn max_delay(mut self, cap: Duration) -> Self {
        self.max_delay = Some(cap);
        self
    }

    /// How delays are spread. [`Jitter::Full`] by default.
    pub fn jitter(mut self, jitter: Jitter) -> Self {
        self.jitter = Some(jitter);
        self
    }

    /// Makes the jitter repeatable. Calls and clones draw from one stream, so their
    /// delays still differ.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The longest wait hint to honour. 60 s by default.
    pub fn max_hint(mut self, limit: Duration) -> Self {
        self.max_hint = limit;
        self
    }

    /// What a hint above `max_hint` does. By default it ends the call.
    pub fn long_hint(mut self, action: LongHint) -> Self {
        self.long_hint = action;
        self
    }

    /// Calls `hook` after each attempt.
    pub fn on_attempt(self, hook: impl Fn(&Attempt) + Send + Sync + 'static) -> Self {
        self.observe(move |news| {
            if let News::Attempted(attempt) = news {
                hook(attempt);
            }
        })
    }

    /// Calls `hook` before each sleep.
    pub fn on_retry(self, hook: impl Fn(&PlannedRetry) + Send + Sync + 'static) -> Self {
        self.observe(move |news| {
            if let News::Planned(retry, _) = news {
                hook(retry);
            }
        })
    }

    /// Calls `hook` before each sleep that follows an `Err`, with that error. Its text may hold a URL or
    /// other data of the request's. An error of a type that the protocol does not know displays as the cause that
    /// it was judged by, and `find` gives it by its type.
    ///
    /// ```
    /// let policy = tower_keel::RetryPolicy::builder()
    ///     .on_retry_error(|retry, error| eprintln!("attempt {} failed: {error}", retry.attempt()));
    /// ```
    pub fn on_retry_error(
        self,
        hook: impl Fn(&PlannedRetry, AttemptError<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.observe(move |news| {
            if let News::Planned(retry, Some(exposed)) = news {
                hook(retry, AttemptError { exposed, cause: retry.cause() });
            }
        })
    }

    /// Calls `hook` once at the end of each call, also of one that is dropped.
    pub fn on_finish(self, hook: impl Fn(&Report) + Send + Sync + 'static) -> Self {
        self.observe(move |news| {
            if let News::Finished(report) = news {
                hook(report);
            }
        })
    }

    /// Keeps totals in `stats`.
    pub fn stats(self, stats: RetryStats) -> Self {
        self.observe(move |news| stats.count(news))
    }

    pub(super) fn preset_floor(mut self, floor: Duration) -> Self {
        self.preset_floor = Some(floor);
        self
    }

    fn observe(mut self, observer: impl Fn(News<'_>) + Send + Sync + 'static) -> Self {
        self.observers.add(observer);
        self
    }

    /// Checks the settings and makes the policy.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the floor or the first delay is above the cap.
    pub fn build(self) -> Result<RetryPolicy, ConfigError> {
        ConfigError::if_none("max_attempts", self.max_attempts.into())?;
        if let Some(limit) = self.max_elapsed {
            ConfigError::if_zero("max_elapsed", limit)?;
        }
        let grows = self.factor.is_finite() && self.factor >= 1.0;
        ConfigError::unless(grows, "factor", self.factor, "a finite number, at least 1")?;

        let Backoff { curve, floor, cap, jitter } = self.backoff();
        let within_cap = |setting, delay: Duration| {
            let allowed = format_args!("at most `max_delay` ({cap:?})");
            ConfigError::unless(delay <= cap, setting, delay, allowed)
        };
        within_cap("min_delay", floor)?;
        if let Curve::Exponential { base, .. } = curve {
            within_cap(if self.curve.is_some() { "fixed_delay" } else { "base_delay" }, base)?;
        }
        if let Jitter::Proportional(share) = jitter {
            let valid = share > 0.0 && share <= 1.0;
            ConfigError::unless(valid, "jitter", jitter, "a share above 0 and at most 1")?;
        }
        Ok(self.assemble())
    }

    /// Makes the policy from settings that are known to be valid.
    pub(super) fn assemble(self) -> RetryPolicy {
        let random = Random::new(self.seed);
        RetryPolicy(Some(Arc::new(self.rules(random))))
    }

    pub(super) fn rules(self, random: Random) -> Rules {
        Rules { source: self.naming.source(None), backoff: self.backoff(), random, settings: self }
    }

    pub(super) fn has_default_jitter(&self) -> bool {
        self.jitter.is_none() && self.curve.is_none()
    }

    fn backoff(&self) -> Backoff {
        let (curve, cap, jitter) = match &self.curve {
            Some(curve) => (curve.clone(), Duration::MAX, Jitter::None),
            None => {
                // Only a base that the user gave can be at odds with the cap.
                let default = self
                    .preset_floor
                    .map_or(DEFAULT_BASE_DELAY, |floor| floor * 2)
                    .min(self.max_delay.unwrap_or(DEFAULT_MAX_DELAY));
                let base = self.base_delay.unwrap_or(default);
                (Curve::Exponential { base, factor: self.factor }, DEFAULT_MAX_DELAY, Jitter::Full)
            }
        };
        let preset_floor = match curve {
            Curve::Exponential { base, .. } if self.curve.is_none() => {
                self.preset_floor.map(|floor| floor.min(base / 2))
            }
            _ => None,
        };
        Backoff {
            curve,
            floor: self.min_delay.or(preset_floor).unwrap_or_default(),
            cap: self.max_delay.unwrap_or(cap),
            jitter: self.jitter.unwrap_or(jitter),
        }
    }
}
