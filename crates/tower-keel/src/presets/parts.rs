//! What all presets are made of, and how that goes around a failover.

use std::{sync::Arc, time::Duration};

use tower::{Layer, layer::util::Identity};
use tower_keel_core::{
    internal::{
        fleet::Sharing,
        key::{KeyOf, OfMember},
        telemetry::warn_of_setting,
    },
    protocol::{Classify, Reject, Replay},
};

use crate::{
    BoxClient, BoxError, CircuitBreaker, CircuitBreakerLayer, CooldownLayer, Failover, RetryBudget,
    RetryBudgetLayer, RetryLayer, RetryPolicy, StackHandle,
    failover_client::{Backend, Parted},
    handle::State,
    head_limit::HeadLimit,
};

#[derive(Clone, Debug)]
pub(super) struct Parts<P, B = Identity> {
    pub(super) protocol: P,
    pub(super) budget: RetryBudget,
    pub(super) policy: RetryPolicy,
    pub(super) cooldown: CooldownLayer<()>,
    pub(super) breaker: CircuitBreaker,
    pub(super) attempt_timeout: Option<Duration>,
    pub(super) sharing: Option<Sharing>,
    /// Goes right around the service, or around each member of a failover.
    pub(super) bottom: B,
}

impl<P, B> Parts<P, B> {
    pub(super) fn share(&mut self, sharing: Sharing) {
        self.sharing = Some(sharing);
        self.set_budget(self.budget.clone());
        self.set_cooldown(self.cooldown.clone());
    }

    pub(super) fn set_budget(&mut self, budget: RetryBudget) {
        let shared = self.sharing.as_ref().map(|sharing| budget.with_sharing(sharing));
        if let Some(None) = shared {
            warn_of_setting(&"a token bucket stays in its process: only a ratio budget is shared");
        }
        self.budget = shared.flatten().unwrap_or(budget);
    }

    pub(super) fn set_cooldown(&mut self, cooldown: CooldownLayer<()>) {
        self.cooldown = match &self.sharing {
            Some(sharing) => cooldown.with_sharing(sharing),
            None => cooldown,
        };
    }

    pub(super) fn handle(&self) -> StackHandle {
        let (breakers, budgets) = (vec![self.breaker.clone()], vec![self.budget.clone()]);
        StackHandle(Arc::new(State { breakers, budgets, cooldowns: vec![self.cooldown.handle()] }))
    }
}

impl<P: Clone, B> Parts<P, B> {
    pub(super) fn budget(&self) -> RetryBudgetLayer {
        RetryBudgetLayer::new(self.budget.clone())
    }

    pub(super) fn retry(&self) -> RetryLayer<P> {
        RetryLayer::new(self.protocol.clone()).policy(self.policy.clone())
    }

    pub(super) fn cooldown<K>(&self, key: K) -> CooldownLayer<P, K> {
        self.cooldown.share(self.protocol.clone(), key)
    }

    pub(super) fn head_limit(&self) -> HeadLimit<P> {
        HeadLimit { protocol: self.protocol.clone(), limit: self.attempt_timeout }
    }

    pub(super) fn breaker<K>(&self, key: K) -> CircuitBreakerLayer<P, K> {
        CircuitBreakerLayer::of(self.protocol.clone(), key, self.breaker.clone())
    }
}

/// The methods that every preset has. Its first field is its `Parts`.
macro_rules! part_setters {
    () => {
        /// Retries under `policy` in place of the preset's.
        pub fn policy(mut self, policy: $crate::RetryPolicy) -> Self {
            self.0.policy = policy;
            self
        }

        /// Pays for retries from `budget` in place of the preset's.
        pub fn budget(mut self, budget: $crate::RetryBudget) -> Self {
            self.0.set_budget(budget);
            self
        }

        /// Keeps its circuits in `breaker` in place of the preset's.
        pub fn breaker(mut self, breaker: $crate::CircuitBreaker) -> Self {
            self.0.breaker = breaker;
            self
        }

        /// Fails an attempt that has had no response head for `limit`, with a
        /// [`DeadlineExceeded`](crate::DeadlineExceeded).
        ///
        /// The default is 10 minutes, unless the call is under a `DeadlineLayer` or has a gRPC timeout.
        pub fn attempt_timeout(mut self, limit: std::time::Duration) -> Self {
            self.0.attempt_timeout = Some(limit);
            self
        }

        /// Shares its budget, and any cooldown, with all processes of the `fleet` that use this `name`.
        ///
        /// A budget or a cooldown that is already shared stays as it is. Any other is replaced by a new one
        /// with its settings, which [`handle`](Self::handle) shows. Circuits and token buckets stay in the
        /// process.
        pub fn shared(mut self, fleet: &$crate::Fleet, name: &str) -> Self {
            self.0.share(tower_keel_core::internal::fleet::Sharing::new(fleet, name));
            self
        }

        /// The handle to its circuits, budget and pauses. Take it after the last setting.
        pub fn handle(&self) -> $crate::StackHandle {
            self.0.handle()
        }
    };
}
pub(super) use part_setters;

/// A protocol that serves every layer of a client.
pub trait ClientProtocol<Req, Res>:
    Classify<Res, BoxError>
    + Replay<Req, Res, Saved: Send + 'static>
    + Reject<Res, BoxError, Error = BoxError>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<P, Req, Res> ClientProtocol<Req, Res> for P where
    P: Classify<Res, BoxError>
        + Replay<Req, Res, Saved: Send + 'static>
        + Reject<Res, BoxError, Error = BoxError>
        + Clone
        + Send
        + Sync
        + 'static
{
}

pub(super) struct AroundFailover<P, K, B> {
    pub(super) parts: Parts<P, B>,
    /// Divides a member's pauses by model, if the cooldown asks for that.
    pub(super) key: K,
}

impl<P, K, B, Req: Send + 'static, Res: Send + 'static, Raw> Parted<P, Req, Res, Raw>
    for AroundFailover<P, K, B>
where
    P: ClientProtocol<Req, Res>,
    K: KeyOf<Req> + Clone + Send + Sync + 'static,
    B: Layer<BoxClient<Req, Raw>, Service: Backend<Req, Res>> + Send + Sync + 'static,
{
    fn above(&self, failover: Failover<BoxClient<Req, Res>, P>) -> BoxClient<Req, Res> {
        BoxClient::new((self.parts.budget(), self.parts.retry()).layer(failover))
    }

    fn beneath(&self, name: &str, member: BoxClient<Req, Raw>) -> BoxClient<Req, Res> {
        let key = OfMember(name.into(), self.key.clone());
        let layers =
            (self.parts.cooldown(key.clone()), self.parts.breaker(key), self.parts.head_limit());
        BoxClient::new(layers.layer(self.parts.bottom.layer(member).boxed()))
    }

    fn enrol(&self, name: &str) {
        self.parts.breaker.enrol(name);
    }

    fn forget(&self, name: &str) {
        self.parts.breaker.forget(name);
        self.parts.cooldown.handle().forget(name);
    }
}
