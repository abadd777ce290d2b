//! How often to retry, and how long to wait.

mod builder;

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
    time::Duration,
};

pub use builder::RetryPolicyBuilder;
use tower_keel_core::{
    internal::{
        backoff::Backoff,
        protocol::{DefaultJitter, GRPC_JITTER},
        random::Random,
        telemetry::Source,
    },
    protocol::CallLimits,
};

/// How often to retry, how long to wait, and whom to tell. Cheap to clone.
///
/// | Policy | Attempts | Delays, all exponential with full jitter |
/// |---|---|---|
/// | [`default`](Self::default) | 4 | up to 0.5, 1 and 2 s |
/// | [`light`](Self::light) | 2 | from 1 s, capped at 10 s |
/// | [`standard`](Self::standard) | 4 | from 1 s, capped at 30 s |
/// | [`aggressive`](Self::aggressive) | 5 | from 2 s, capped at 60 s |
///
/// ```
/// use std::time::Duration;
/// use tower_keel::{Jitter, RetryPolicy};
///
/// let policy = RetryPolicy::builder()
///     .max_attempts(6)
///     .base_delay(Duration::from_millis(100))
///     .jitter(Jitter::Equal)
///     .on_retry(|retry| eprintln!("{}, waiting {:?}", retry.cause(), retry.delay()))
///     .build()?;
/// # Ok::<(), tower_keel::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct RetryPolicy(Option<Arc<Rules>>);

/// Not behind a reference count, which every call would have to touch twice.
static DEFAULT: LazyLock<Rules> =
    LazyLock::new(|| RetryPolicy::builder().rules(Random::per_thread()));

#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) settings: RetryPolicyBuilder,
    pub(crate) backoff: Backoff,
    pub(crate) random: Random,
    pub(crate) source: Source,
}

impl Rules {
    pub(crate) fn backoff(&self, default_jitter: DefaultJitter) -> Cow<'_, Backoff> {
        if default_jitter == DefaultJitter::Grpc && self.settings.has_default_jitter() {
            Cow::Owned(Backoff { jitter: GRPC_JITTER, ..self.backoff.clone() })
        } else {
            Cow::Borrowed(&self.backoff)
        }
    }
}

/// What to do when a hint asks for a longer wait than the policy's `max_hint`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LongHint {
    /// Return the outcome at once.
    #[default]
    GiveUp,
    /// Wait for `max_hint`, then retry.
    WaitLimit,
}

impl RetryPolicy {
    /// A builder that starts from the defaults.
    pub fn builder() -> RetryPolicyBuilder {
        RetryPolicyBuilder::default()
    }

    /// A builder that starts from this policy, to adjust a preset.
    pub fn to_builder(&self) -> RetryPolicyBuilder {
        self.rules().settings.clone()
    }

    /// 2 attempts, with delays between 1 s and 10 s.
    pub fn light() -> Self {
        Self::preset(2, Duration::from_secs(1), Duration::from_secs(10))
    }

    /// 4 attempts, with delays between 1 s and 30 s.
    pub fn standard() -> Self {
        Self::preset(4, Duration::from_secs(1), Duration::from_secs(30))
    }

    /// 5 attempts, with delays between 2 s and 60 s.
    pub fn aggressive() -> Self {
        Self::preset(5, Duration::from_secs(2), Duration::from_secs(60))
    }

    /// The same with one attempt, whatever a request asks for. Its hooks and metrics still count the calls.
    #[must_use]
    pub fn turned_off(&self) -> Self {
        let mut builder = self.to_builder().max_attempts(1);
        builder.is_off = true;
        builder.assemble()
    }

    /// The same under the name `to`, if its name is `from`.
    #[doc(hidden)]
    pub fn renamed(&self, from: &str, to: &str) -> Self {
        match **self.rules().source.name() == *from && from != to {
            true => self.to_builder().name(to).assemble(),
            false => self.clone(),
        }
    }

    #[doc(hidden)]
    pub fn allows_retries(&self) -> bool {
        self.rules().settings.max_attempts > 1
    }

    #[inline]
    pub(crate) fn rules(&self) -> &Rules {
        self.0.as_deref().unwrap_or_else(|| &DEFAULT)
    }

    #[inline]
    pub(crate) fn limits(&self) -> CallLimits {
        let settings = &self.rules().settings;
        let mut limits = CallLimits::new(settings.max_attempts);
        (limits.own.max_elapsed, limits.own.is_sent_once) = (settings.max_elapsed, settings.is_off);
        limits
    }

    fn preset(attempts: u32, floor: Duration, cap: Duration) -> Self {
        Self::builder().max_attempts(attempts).preset_floor(floor).max_delay(cap).assemble()
    }
}
