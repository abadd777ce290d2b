//! The order of the layers. From the outside in: the call's deadline, budget, retry, cooldown, hedge, breaker,
//! and the attempt's limit. A failover goes beneath the hedge, and each member has its own cooldown.

use tower::Layer;
use tower_keel_core::internal::key::MemberId;

use super::{
    Stack,
    head_limit::HeadLimited,
    key::StackKey,
    optional::Optional,
    outermost::Outermost,
    service::{Cooled, Guarded, Hedged, Retried, StackService},
};
use crate::{
    CircuitBreakerLayer, CooldownLayer, DeadlineLayer, RetryBudgetLayer, RetryLayer, settings::Kept,
};

impl<S, P: Clone, B: Layer<S, Service: Clone>> Layer<S> for Stack<P, B> {
    type Service = StackService<B::Service, P>;

    fn layer(&self, inner: S) -> Self::Service {
        if self.parts.breaker.per_host {
            self.parts.breaker.state.note_hosts();
        }
        let guarded = self.guarded(None, self.bottom.layer(inner));
        StackService(self.retried(self.cooled(&self.parts.cooldown, None, self.hedged(guarded))))
    }
}

impl<P: Clone, B> Stack<P, B> {
    pub(crate) fn above_failover<S: Clone>(&self, failover: S) -> Retried<Hedged<S, P>, P> {
        self.retried(self.hedged(failover))
    }

    pub(crate) fn around_member<S: Clone>(
        &self,
        id: &MemberId,
        member: S,
    ) -> Cooled<Guarded<S, P>, P> {
        self.cooled(&self.parts.cooldown, Some(id), self.guarded(Some(id), member))
    }

    fn retried<S: Clone>(&self, inner: S) -> Retried<S, P> {
        let (parts, protocol) = (&*self.parts, || self.protocol.clone());
        let retry = RetryLayer::new(protocol()).policy(parts.retry.policy.clone());
        let budget =
            RetryBudgetLayer::of(self.key(&parts.budget, None), parts.budget.state.clone());
        let deadline = parts.deadline.call.map(|limit| DeadlineLayer::new(protocol(), limit.0));
        Outermost::new(
            Optional::new(deadline, (budget, retry).layer(inner)),
            &self.shutdown,
            self.side,
        )
    }

    pub(crate) fn cooled<S: Clone>(
        &self,
        part: &Kept<CooldownLayer<()>>,
        member: Option<&MemberId>,
        inner: S,
    ) -> Cooled<S, P> {
        let part = Some(part).filter(|it| it.is_on && (member.is_some() || !it.is_implied));
        let layer =
            part.map(|it| it.state.with_protocol(self.protocol.clone(), self.key(it, member)));
        Optional::new(layer, inner)
    }

    fn hedged<S: Clone>(&self, inner: S) -> Hedged<S, P> {
        let hedge = self.parts.hedge.as_ref().filter(|_| !self.parts.retry.is_sent_once);
        Optional::new(hedge.map(|hedge| hedge.with_protocol(self.protocol.clone())), inner)
    }

    pub(crate) fn guarded<S: Clone>(&self, member: Option<&MemberId>, inner: S) -> Guarded<S, P> {
        let (breaker, protocol) = (&self.parts.breaker, || self.protocol.clone());
        let deadline =
            self.parts.deadline.attempt.map(|limit| DeadlineLayer::new(protocol(), limit.0));
        let limited = Optional::new(
            deadline,
            HeadLimited { inner, protocol: protocol(), limit: self.attempt_timeout },
        );
        let key = self.key(breaker, member);
        CircuitBreakerLayer::of(protocol(), key, breaker.state.clone()).layer(limited)
    }

    fn key<T>(&self, part: &Kept<T>, member: Option<&MemberId>) -> StackKey<P> {
        StackKey::new(self.protocol.clone(), part, member, self.route.as_ref())
    }
}
