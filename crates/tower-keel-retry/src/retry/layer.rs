use std::{marker::PhantomData, sync::Arc};

use tower_keel_core::internal::budget::Budget;

use crate::{
    RetryPolicy,
    error::{DetailedError, OriginalError},
};

/// Retries the attempts that its protocol judges worth repeating.
///
/// The caller gets the last attempt's outcome, unless that says "not sent" and an earlier attempt may
/// have been processed: then it gets that one's. The error type stays the inner service's. A
/// `RetryBudgetLayer` or `CircuitBreakerLayer` in the same stack is found without being passed.
///
/// ```
/// use std::{io, time::Duration};
/// use tower::ServiceBuilder;
/// use tower_keel::{RetryLayer, RetryPolicy, on_error};
///
/// let timeouts = on_error(|error: &io::Error| error.kind() == io::ErrorKind::TimedOut);
/// let policy = RetryPolicy::builder().max_attempts(3).base_delay(Duration::from_millis(50)).build()?;
/// let service = ServiceBuilder::new()
///     .layer(RetryLayer::new(timeouts).policy(policy))
///     .service_fn(async |path: &str| std::fs::read(path));
/// # Ok::<(), tower_keel::ConfigError>(())
/// ```
///
#[doc = include_str!("../../reference/retry.md")]
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryLayer<P, M = OriginalError> {
    pub(super) protocol: P,
    pub(super) policy: RetryPolicy,
    pub(super) budget: Option<Arc<dyn Budget>>,
    mode: PhantomData<M>,
}

impl<P> RetryLayer<P> {
    /// Retries under the default [`RetryPolicy`].
    pub fn new(protocol: P) -> Self {
        Self { protocol, policy: RetryPolicy::default(), budget: None, mode: PhantomData }
    }

    /// Wraps errors in a [`RetryError`](crate::RetryError), with the attempts and the reason.
    pub fn detailed_errors(self) -> RetryLayer<P, DetailedError> {
        let Self { protocol, policy, budget, .. } = self;
        RetryLayer { protocol, policy, budget, mode: PhantomData }
    }
}

impl<P, M> RetryLayer<P, M> {
    /// Retries under `policy`.
    pub fn policy(mut self, policy: RetryPolicy) -> Self {
        self.policy = policy;
        self
    }

    /// Acts as if a `RetryBudgetLayer` with `budget` were stacked right above.
    ///
    /// Stacking does not reach into a spawned task. Use this there, and leave the
    /// layer out: with both, each call would be deposited twice.
    pub fn budget(mut self, budget: impl Budget) -> Self {
        self.budget = Some(Arc::new(budget));
        self
    }
}
