//! The service that follows a layer's settings.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower::{Service, ServiceExt, util::BoxCloneSyncService as Boxed};
use tower_keel_core::internal::scope::Caller;

use super::{
    attempts::Attempts,
    layer::Stackable,
    running::{Running, Scope, Settings},
    stack::{Part, around_attempt, around_call},
};

/// The layers are stacked for each clone, which costs what cloning them would. So no idle clone keeps the
/// state of old settings alive.
pub(super) struct Live<P, Req, Res, Err> {
    site: Arc<Site<P, Req, Res, Err>>,
    stacked: Option<Stacked<Req, Res, Err>>,
}

/// The stack of some settings that have no overrides.
type Stacked<Req, Res, Err> = (Arc<Settings>, Boxed<Req, Res, Err>);

/// Where the layers go, which no reload changes.
pub(super) struct Site<P, Req, Res, Err> {
    pub(super) running: Arc<Running>,
    pub(super) protocol: Arc<P>,
    pub(super) part: Part<P, Req, Res, Err>,
}

impl<P, Req, Res, Err> Live<P, Req, Res, Err> {
    pub(super) fn new(site: Arc<Site<P, Req, Res, Err>>) -> Self {
        Self { site, stacked: None }
    }
}

fn stack<P, Req: Send + 'static, Res: Send + 'static, Err: Send + 'static>(
    site: &Arc<Site<P, Req, Res, Err>>,
    settings: &Arc<Settings>,
    scope: &Arc<Scope>,
) -> Boxed<Req, Res, Err>
where
    P: Stackable<Req, Res, Err>,
{
    if let Part::AroundMember(..) = site.part {
        return around_attempt(settings, scope, &*site.protocol, &site.part);
    }
    let attempts = Attempts::new(Arc::clone(site), Arc::clone(settings), Arc::clone(scope));
    around_call(settings, scope, &*site.protocol, attempts)
}

impl<P, Req: Send + 'static, Res: Send + 'static, Err: Send + 'static> Service<Req>
    for Live<P, Req, Res, Err>
where
    P: Stackable<Req, Res, Err>,
{
    type Response = Res;
    type Error = Err;
    type Future = <Boxed<Req, Res, Err> as Service<Req>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Err>> {
        let settings = self.site.running.settings.load();
        self.stacked.take_if(|(stacked_for, _)| !Arc::ptr_eq(stacked_for, &settings));
        if settings.listed.len() > 1 {
            return Poll::Ready(Ok(()));
        }
        let (_, stacked) = self.stacked.get_or_insert_with(|| {
            (Arc::clone(&settings), stack(&self.site, &settings, &settings.listed[0]))
        });
        stacked.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        if let Some((_, stacked)) = &mut self.stacked {
            return stacked.call(request);
        }
        let (settings, (host, path)) =
            (self.site.running.settings.load(), self.site.protocol.locate(&request));
        let scope = self.site.running.scope(&settings, &settings.overrides.find(host, path));
        let (mut stacked, caller) = (stack(&self.site, &settings, &scope), Caller::current());
        Box::pin(async move {
            stacked.ready().await?;
            // It is the same request, so the layers above and these are one stack.
            caller.call(|| stacked.call(request)).await
        })
    }
}

impl<P, Req, Res, Err> Clone for Live<P, Req, Res, Err> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.site))
    }
}
