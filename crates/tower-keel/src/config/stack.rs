//! Stacking what some sections say.

use std::sync::Arc;

use tower::{Layer, util::BoxCloneSyncService as Boxed};
use tower_keel_core::{
    internal::key::OfMember,
    key::{Balanced, PerHost, Unkeyed},
    protocol::Side,
};

use super::{
    attempts::Attempts,
    key::WithRoute,
    layer::Stackable,
    layers::Keyed,
    running::{Scope, Settings},
    specific,
    target::Target,
};
use crate::{
    CircuitBreakerLayer, DeadlineLayer, RetryBudgetLayer, RetryLayer, head_limit::HeadLimit,
    hosts::Hosts,
};

/// Which of the layers are wanted.
pub(super) enum Part<P, Req, Res, Err> {
    Whole(Boxed<Req, Res, Err>),
    /// The failover is made for its protocol, and for whether a request is sent once, which the file decides.
    AboveFailover(Box<dyn Fn(P, bool) -> Boxed<Req, Res, Err> + Send + Sync>),
    AroundMember(Arc<str>, Boxed<Req, Res, Err>),
}

/// Each layer that is there goes around `service`, the first innermost.
macro_rules! wrap {
    ($service:ident: $($layer:expr),+ $(,)?) => {{$(
        if let Some(layer) = $layer {
            $service = Boxed::new(layer.layer($service));
        }
    )+}};
}

/// The layers that see a whole call, around those that see its `attempts`.
pub(super) fn around_call<P, Req: Send + 'static, Res: Send + 'static, Err: Send + 'static>(
    settings: &Settings,
    scope: &Scope,
    protocol: &P,
    attempts: Attempts<P, Req, Res, Err>,
) -> Boxed<Req, Res, Err>
where
    P: Stackable<Req, Res, Err>,
{
    let sections = &scope.sections;
    let protocol = specific::protocol(settings, sections, protocol.clone());
    let hosts = |per_host: bool| Hosts(per_host.then(|| protocol.clone()));
    let server_retry = sections.server_retry.as_ref().filter(|_| protocol.side() == Side::Server);
    let retry =
        RetryLayer::new(protocol.clone()).policy(server_retry.unwrap_or(&sections.retry).clone());
    let (mut service, budget) = (Boxed::new(retry.layer(attempts)), sections.budget.layer.as_ref());
    wrap!(service:
        budget.map(|it| RetryBudgetLayer::new(it.state.clone()).per_host(hosts(it.per_host))),
        sections.deadlines.call.map(|limit| DeadlineLayer::new(protocol.clone(), limit)),
    );
    specific::resume(settings, sections, &protocol, service)
}

/// The layers beneath the retry, for the `part` of one `scope`.
pub(super) fn around_attempt<P, Req: Send + 'static, Res: Send + 'static, Err: Send + 'static>(
    settings: &Settings,
    scope: &Scope,
    protocol: &P,
    part: &Part<P, Req, Res, Err>,
) -> Boxed<Req, Res, Err>
where
    P: Stackable<Req, Res, Err>,
{
    let Scope { targets, sections } = scope;
    let protocol = specific::protocol(settings, sections, protocol.clone());
    let protocol = || protocol.clone();
    let hosts = |per_host: bool| Hosts(per_host.then(protocol));
    let deadline = |limit| DeadlineLayer::new(protocol(), limit);
    let attempt_deadline = sections.deadlines.attempt.or(settings.attempt_deadline).map(deadline);
    let head_limit =
        attempt_deadline.is_none().then(|| HeadLimit { protocol: protocol(), limit: None });
    let hedge = sections
        .hedge
        .as_ref()
        .filter(|_| !sections.is_sent_once)
        .map(|hedge| hedge.share(protocol()));
    let (breaker, cooldown) = (sections.breaker.layer.as_ref(), sections.cooldown.layer.as_ref());
    let listed = || {
        if let Some(Target::Route(route)) = targets.last() { Some(Arc::clone(route)) } else { None }
    };
    let per_route =
        |breaker: &Keyed<_>| breaker.per_route.unwrap_or(protocol().side() == Side::Server);
    macro_rules! guard {
        ($breaker:ident, $key:expr) => {
            CircuitBreakerLayer::of(protocol(), $key, $breaker.state.clone())
        };
        ($breaker:ident, $key:expr, and its route) => {
            guard!(
                $breaker,
                WithRoute {
                    key: $key,
                    protocol: per_route($breaker).then(protocol),
                    listed: listed()
                }
            )
        };
    }

    let mut service;
    match part {
        Part::Whole(inner) => {
            service = specific::read_ahead(settings, sections, inner.clone());
            wrap!(service: attempt_deadline, head_limit);
            match breaker {
                Some(it @ Keyed { not_ready_while_open: true, .. }) => {
                    wrap!(service: Some(guard!(it, Balanced::default())))
                }
                Some(it) if per_route(it) || it.per_host && P::HAS_HOSTS => {
                    if it.per_host && P::HAS_HOSTS {
                        it.state.note_hosts();
                    }
                    wrap!(service: Some(guard!(it, PerHost(hosts(it.per_host)), and its route)));
                }
                // Only a breaker with no keys can reject a call without waiting for the service to be ready.
                Some(it) => wrap!(service: Some(guard!(it, Unkeyed::default()))),
                None => {}
            }
            let cooldown = cooldown.filter(|_| !sections.cooldown_is_implied);
            wrap!(service: hedge, cooldown.map(|it| it.state.share(protocol(), PerHost(hosts(it.per_host)))));
        }
        Part::AroundMember(name, inner) => {
            let key = || OfMember(Arc::clone(name), PerHost(hosts(true)));
            service = specific::read_ahead(settings, sections, inner.clone());
            wrap!(service:
                attempt_deadline,
                head_limit,
                breaker.map(|it| guard!(it, key(), and its route)),
                cooldown.map(|it| it.state.share(protocol(), key())),
            );
        }
        Part::AboveFailover(failover) => {
            service = failover(protocol(), sections.is_sent_once);
            wrap!(service: hedge);
        }
    }
    service
}
