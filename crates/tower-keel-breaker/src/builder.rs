use std::time::Duration;

use tower_keel_core::{ConfigError, Jitter, internal::rolling::Rolling};

use crate::{
    CircuitBreaker, Window,
    settings::{FIRST_OPEN, MAX_OPEN, Settings},
    trip::{OutageRule, RateRule},
};

/// The settings of a [`CircuitBreaker`]. They are checked together, by [`build`](Self::build).
///
/// There are four trip rules: [`outage`](Self::outage),
/// [`consecutive_failures`](Self::consecutive_failures),
/// [`failure_rate`](Self::failure_rate) and [`slow_call_rate`](Self::slow_call_rate).
/// The circuit opens when any that you set says so. If you set none, the first applies.
///
/// ```
/// use std::time::Duration;
/// use tower_keel::{CircuitBreaker, Window};
///
/// let breaker = CircuitBreaker::builder()
///     .failure_rate(0.5, Window::Calls(100), 20)
///     .slow_call_rate(Duration::from_secs(2), 0.8, Window::Time(Duration::from_secs(30)), 20)
///     .open_for(Duration::from_secs(10))
///     .build()?;
/// # Ok::<(), tower_keel::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CircuitBreakerBuilder(Settings);

impl CircuitBreaker {
    /// A builder that starts from the defaults.
    pub fn builder() -> CircuitBreakerBuilder {
        CircuitBreakerBuilder::default()
    }

    /// Opens after `failures` in a row, stays open for `open_for`, and closes after
    /// `successes` probes.
    ///
    /// # Errors
    ///
    /// If any of them is zero.
    pub fn classic(failures: u32, open_for: Duration, successes: u32) -> Result<Self, ConfigError> {
        Self::builder().consecutive_failures(failures).open_for(open_for).probes(successes).build()
    }
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::builder().assemble()
    }
}

impl CircuitBreakerBuilder {
    /// The rate, the span and the least calls of the default [`outage`](Self::outage) rule.
    pub const DEFAULT_OUTAGE: (f64, Duration, u32) =
        (OutageRule::DEFAULT.rate, OutageRule::DEFAULT.span, OutageRule::DEFAULT.min_calls);

    /// The first and the longest time of the default [`open_for_growing`](Self::open_for_growing).
    pub const DEFAULT_OPEN_TIMES: (Duration, Duration) = (FIRST_OPEN, MAX_OPEN);

    /// After a failure, watches the calls that are admitted next: `span` of them, and
    /// at least `min_calls`. Opens once `rate` of those have failed.
    ///
    /// Judging calls by when they began keeps fast failures from outvoting slow
    /// successes. It takes five times `min_calls` if one of them succeeded, or a watch has
    /// just found a backend that was unwell but alive. A full sample that is followed by
    /// a `span` of silence is forgotten, and so is a watch that gets no call for 5 minutes.
    /// The default rule is this one, with 0.95, 500 ms and 20.
    pub fn outage(mut self, rate: f64, span: Duration, min_calls: u32) -> Self {
        self.0.rules.outage = Some(OutageRule { rate, span, min_calls });
        self
    }

    /// Opens after `failures` in a row.
    pub fn consecutive_failures(mut self, failures: u32) -> Self {
        self.0.rules.consecutive = Some(failures);
        self
    }

    /// Opens when `rate` of the calls in `window` failed, if it holds at least `min_calls`.
    pub fn failure_rate(mut self, rate: f64, window: Window, min_calls: u32) -> Self {
        self.0.rules.failure_rate = Some(RateRule { rate, window, min_calls });
        self
    }

    /// Opens when `rate` of the calls in `window` took `slow` or longer, if it holds at
    /// least `min_calls`. A slow probe then counts as a failed one.
    pub fn slow_call_rate(
        mut self,
        slow: Duration,
        rate: f64,
        window: Window,
        min_calls: u32,
    ) -> Self {
        self.0.rules.slow_rate = Some((slow, RateRule { rate, window, min_calls }));
        self
    }

    /// Stays open for exactly `time`, every time.
    pub fn open_for(mut self, time: Duration) -> Self {
        (self.0.first_open, self.0.max_open, self.0.open_jitter) = (time, time, Jitter::None);
        self
    }

    /// Stays open for `first`, doubling up to `max` while the probes fail. Each time is
    /// jittered down by up to half. The default, with 1 s and 2 s.
    pub fn open_for_growing(mut self, first: Duration, max: Duration) -> Self {
        (self.0.first_open, self.0.max_open, self.0.open_jitter) = (first, max, Jitter::Equal);
        self
    }

    /// Has a half-open circuit admit this many probes. All must succeed, and other calls are
    /// rejected for good.
    ///
    /// By default it starts with 3, and admits 3 more at a time for each sign of life: a probe that
    /// succeeds, or that is still out after 1 s and three times as long as the failures took. It closes
    /// on 3 successes in a row or 10 signs, and opens if the probes fail at the trip rule's rate.
    /// A retry above has a rejected call wait for the next probe. 5 idle minutes
    /// close the circuit.
    pub fn probes(mut self, probes: u32) -> Self {
        self.0.probes = Some(probes);
        self
    }

    /// How long a probe holds its place before another is admitted. The probe is not
    /// cancelled, and its result still counts. By default 1 s, or 10 s with a set number of [`probes`](Self::probes).
    pub fn probe_timeout(mut self, timeout: Duration) -> Self {
        self.0.probe_timeout = Some(timeout);
        self
    }

    /// On a client, a call that is dropped after waiting this long is a failure, since
    /// that is how an outer timeout looks. So is one that a deadline cuts off, however soon.
    ///
    /// By default the wait is 1 s, and neither counts if the backend's recent successes took longer. Nor
    /// does a call that is dropped while the backend is answering others, as a long poll is.
    pub fn abandoned_after(mut self, wait: Duration) -> Self {
        self.0.abandoned_after = Some(wait);
        self
    }

    /// Changes state and reports as usual, but rejects nothing. For trying out settings.
    pub fn observe_only(mut self) -> Self {
        self.0.observe_only = true;
        self
    }

    /// The most keys to keep a circuit for. Idle, healthy ones are forgotten first.
    /// 10,000 by default.
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.0.max_keys = keys;
        self
    }

    /// Names the breaker in logs and metrics. `default` by default.
    pub fn name(mut self, name: &str) -> Self {
        self.0.naming.set_name(name);
        self
    }

    /// Shows keys in metrics, as a label with up to `limit` values and `other`, and in the
    /// log. Off by default. Do not use it on keys that hold a credential.
    pub fn label_keys(mut self, limit: usize) -> Self {
        self.0.naming.set_max_labels(limit);
        self
    }

    /// Makes the jitter of the open time repeatable.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = Some(seed);
        self
    }

    /// Checks the settings and makes the breaker.
    ///
    /// # Errors
    ///
    /// If a count or time is zero, a rate is not above 0 and at most 1, or a window
    /// can't hold its minimum of calls.
    pub fn build(self) -> Result<CircuitBreaker, ConfigError> {
        let Settings { rules, first_open, max_open, .. } = self.0;
        if let Some(OutageRule { rate, span, min_calls }) = rules.outage {
            check_rate("outage", rate, min_calls)?;
            ConfigError::unless(!span.is_zero(), "outage", span, "a span longer than zero")?;
        }
        if let Some(failures) = rules.consecutive {
            ConfigError::if_none("consecutive_failures", failures.into())?;
        }
        if let Some(rule) = rules.failure_rate {
            check_rate_rule("failure_rate", rule)?;
        }
        if let Some((slow, rule)) = rules.slow_rate {
            ConfigError::if_zero("slow_call_rate", slow)?;
            check_rate_rule("slow_call_rate", rule)?;
        }
        let fixed = self.0.open_jitter == Jitter::None;
        let open_for = if fixed { "open_for" } else { "open_for_growing" };
        ConfigError::if_zero(open_for, first_open)?;
        let allowed = format_args!("a first time of at most {max_open:?}");
        ConfigError::unless(first_open <= max_open, open_for, first_open, allowed)?;
        if let Some(probes) = self.0.probes {
            ConfigError::if_none("probes", probes.into())?;
        }
        if let Some(timeout) = self.0.probe_timeout {
            ConfigError::if_zero("probe_timeout", timeout)?;
        }
        if let Some(wait) = self.0.abandoned_after {
            ConfigError::if_zero("abandoned_after", wait)?;
        }
        ConfigError::if_none("max_keys", self.0.max_keys as u64)?;
        Ok(self.assemble())
    }

    /// Makes the breaker from settings that are known to be valid.
    fn assemble(mut self) -> CircuitBreaker {
        self.0.rules = self.0.rules.or_default();
        CircuitBreaker::new(self.0)
    }
}

fn check_rate(setting: &'static str, rate: f64, min_calls: u32) -> Result<(), ConfigError> {
    ConfigError::unless(rate > 0.0 && rate <= 1.0, setting, rate, "a rate above 0 and at most 1")?;
    ConfigError::unless(min_calls > 0, setting, min_calls, "a minimum of at least 1 call")
}

fn check_rate_rule(setting: &'static str, rule: RateRule) -> Result<(), ConfigError> {
    let RateRule { rate, window, min_calls } = rule;
    check_rate(setting, rate, min_calls)?;
    match window {
        Window::Time(time) => Rolling::check_window(setting, time),
        Window::Calls(calls) => {
            let allowed = format_args!("a window of {min_calls} (its minimum) to 1000000 calls");
            ConfigError::unless((min_calls..=1_000_000).contains(&calls), setting, window, allowed)
        }
    }
}
