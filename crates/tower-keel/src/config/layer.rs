//! Stacking what a config says.

use std::{fmt, marker::PhantomData, sync::Arc};

use tower::{Layer, Service, ServiceExt, service_fn, util::BoxCloneSyncService as Boxed};
use tower_keel_core::{
    internal::protocol::Locate,
    key::PerHost,
    protocol::{Classify, Host, Reject, Replay, RequestHost},
};

use super::{
    Config, ConfigService,
    overrides::Target,
    sections::{Cooldown, Keyed, Sections},
};
use crate::{
    CircuitBreakerLayer, CooldownLayer, DeadlineLayer, HedgeLayer, RetryBudgetLayer, RetryLayer,
};

/// The layer that [`Config::to_layer`] returns.
///
/// From the outside in: the call's deadline, budget, retry, cooldown, hedge, breaker, and
/// the attempt's deadline. With overrides the stack depends on the request, so the service
/// is always ready, and each call waits for the inner one.
#[must_use]
pub struct ConfigLayer<P, Req> {
    base: Arc<Stack<P>>,
    overrides: Arc<[(Target, Stack<P>)]>,
    request: PhantomData<fn(Req)>,
}

struct Stack<P> {
    protocol: P,
    sections: Sections,
    cooldown: Option<CooldownLayer<P, PerHost<Hosts<P>>>>,
    hedge: Option<HedgeLayer<P>>,
}

/// A request's host, if state is to be kept for each.
#[derive(Clone)]
struct Hosts<P>(Option<P>);

impl<P: Locate<Req>, Req> RequestHost<Req> for Hosts<P> {
    fn host<'r>(&self, request: &'r Req) -> Option<Host<'r>> {
        self.0.as_ref()?.locate(request).0
    }

    fn write_model_key(&self, request: &Req, key: &mut String) {
        self.0.iter().for_each(|protocol| protocol.write_model_key(request, key));
    }
}

fn hosts<P: Clone>(protocol: &P, per_host: bool) -> Hosts<P> {
    Hosts(per_host.then(|| protocol.clone()))
}

impl<P: Clone, Req> ConfigLayer<P, Req> {
    pub(super) fn new(config: &Config, protocol: P) -> Self {
        let base = Stack::new(&config.base, &protocol, None);
        let overrides = config.overrides.iter().map(|(target, sections)| {
            (target.clone(), Stack::new(sections, &protocol, Some(&base)))
        });
        Self { overrides: overrides.collect(), base: Arc::new(base), request: PhantomData }
    }
}

impl<P: Clone> Stack<P> {
    fn new(sections: &Sections, protocol: &P, base: Option<&Self>) -> Self {
        let own_cooldown = |Keyed { settings, per_host }: &Keyed<Cooldown>| {
            let mut layer = CooldownLayer::new(protocol.clone())
                .name(&settings.name)
                .label_keys(settings.label_keys);
            if let Some(limit) = settings.max_wait {
                layer = layer.max_wait(limit);
            }
            if let Some(keys) = settings.max_keys {
                layer = layer.max_keys(keys).expect("checked as the file was read");
            }
            if let Some(rate) = settings.rate {
                layer = layer.rate(rate);
            }
            if let Some(calls) = settings.max_queue {
                layer = layer.max_queue(calls);
            }
            let layer = if settings.learn_rate { layer.learn_rate() } else { layer };
            let layer = layer.keyed_by(PerHost(hosts(protocol, *per_host)));
            if settings.per_model { layer.per_model() } else { layer }
        };
        let cooldown = match base {
            Some(base) if !sections.has_own_cooldown => base.cooldown.clone(),
            _ => sections.cooldown.as_ref().map(own_cooldown),
        };
        let hedge = sections
            .hedge
            .as_ref()
            .map(|(name, delay)| HedgeLayer::new(protocol.clone(), *delay).name(name));
        Self { protocol: protocol.clone(), sections: sections.clone(), cooldown, hedge }
    }

    fn around<Req, Res, Err>(&self, mut service: Boxed<Req, Res, Err>) -> Boxed<Req, Res, Err>
    where
        P: Stackable<Req, Res, Err>,
        Req: Send + 'static,
        Res: Send + 'static,
        Err: Send + 'static,
    {
        let Sections { retry, breaker, budget, deadlines, .. } = &self.sections;
        let protocol = || self.protocol.clone();
        macro_rules! wrap {
            ($($layer:expr),+ $(,)?) => {$(
                if let Some(layer) = $layer {
                    service = Boxed::new(layer.layer(service));
                }
            )+};
        }
        // Only a breaker with no keys can reject a call without waiting for the service to be ready.
        let per_host = P::HAS_HOSTS && breaker.as_ref().is_some_and(|breaker| breaker.per_host);
        let guard = breaker
            .as_ref()
            .map(|breaker| CircuitBreakerLayer::new(protocol()).breaker(breaker.settings.clone()));
        // From the inside out.
        wrap!(
            deadlines.attempt.map(|limit| DeadlineLayer::new(protocol(), limit)),
            guard.clone().filter(|_| !per_host),
            guard
                .filter(|_| per_host)
                .map(|layer| layer.keyed_by(PerHost(hosts(&self.protocol, true)))),
            &self.hedge,
            &self.cooldown,
            Some(RetryLayer::new(protocol()).policy(retry.clone())),
            budget.clone().map(|Keyed { settings, per_host }| RetryBudgetLayer::new(settings)
                .per_host(hosts(&self.protocol, per_host))),
            deadlines.call.map(|limit| DeadlineLayer::new(protocol(), limit)),
        );
        service
    }
}

/// A protocol that serves every layer, and keeps the error type through them.
pub trait Stackable<Req, Res, Err>:
    Classify<Res, Err>
    + Replay<Req, Res, Saved: Send + 'static>
    + Reject<Res, Err, Error = Err>
    + Locate<Req>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<P, Req, Res, Err> Stackable<Req, Res, Err> for P where
    P: Classify<Res, Err>
        + Replay<Req, Res, Saved: Send + 'static>
        + Reject<Res, Err, Error = Err>
        + Locate<Req>
        + Clone
        + Send
        + Sync
        + 'static
{
}

impl<P, S, Req, Res, Err> Layer<S> for ConfigLayer<P, Req>
where
    S: Service<Req, Response = Res, Future: Send + 'static> + Clone + Send + Sync + 'static,
    P: Reject<Res, S::Error, Error = Err> + Stackable<Req, Res, Err>,
    Req: Send + 'static,
    Res: Send + 'static,
    Err: Send + 'static,
{
    type Service = ConfigService<S, P, Req>;

    fn layer(&self, inner: S) -> Self::Service {
        let (protocol, locator) = (self.base.protocol.clone(), self.base.protocol.clone());
        let inner = Boxed::new(
            inner.map_err(move |error| Reject::<Res, S::Error>::pass_error(&protocol, error)),
        );
        let base = self.base.around(inner.clone());
        if self.overrides.is_empty() {
            return ConfigService(base);
        }
        let overrides: Arc<[_]> = self
            .overrides
            .iter()
            .map(|(target, stack)| (target.clone(), stack.around(inner.clone())))
            .collect();
        ConfigService(Boxed::new(service_fn(move |request: Req| {
            let (host, path) = locator.locate(&request);
            let stack = overrides
                .iter()
                .find(|(target, _)| target.matches(host, path))
                .map_or(&base, |(_, stack)| stack);
            stack.clone().oneshot(request)
        })))
    }
}

impl<P, Req> Clone for ConfigLayer<P, Req> {
    fn clone(&self) -> Self {
        Self {
            base: Arc::clone(&self.base),
            overrides: Arc::clone(&self.overrides),
            request: PhantomData,
        }
    }
}

impl<P, Req> fmt::Debug for ConfigLayer<P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigLayer").finish_non_exhaustive()
    }
}
