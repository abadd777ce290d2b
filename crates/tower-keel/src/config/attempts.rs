//! The layers beneath the retry, which follow a reload in the middle of a call.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower::{Service, util::BoxCloneSyncService as Boxed};

use super::{
    layer::Stackable,
    live::Site,
    running::{Scope, Settings},
    stack::around_attempt,
};

/// Without it, the retries of a call under way would get past a circuit that opened after a reload.
pub(super) struct Attempts<P, Req, Res, Err> {
    site: Arc<Site<P, Req, Res, Err>>,
    settings: Arc<Settings>,
    scope: Arc<Scope>,
    stacked: Boxed<Req, Res, Err>,
}

impl<P, Req: Send + 'static, Res: Send + 'static, Err: Send + 'static> Attempts<P, Req, Res, Err>
where
    P: Stackable<Req, Res, Err>,
{
    pub(super) fn new(
        site: Arc<Site<P, Req, Res, Err>>,
        settings: Arc<Settings>,
        scope: Arc<Scope>,
    ) -> Self {
        let stacked = around_attempt(&settings, &scope, &*site.protocol, &site.part);
        Self { site, settings, scope, stacked }
    }
}

impl<P, Req: Send + 'static, Res: Send + 'static, Err: Send + 'static> Service<Req>
    for Attempts<P, Req, Res, Err>
where
    P: Stackable<Req, Res, Err>,
{
    type Response = Res;
    type Error = Err;
    type Future = <Boxed<Req, Res, Err> as Service<Req>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Err>> {
        let present = self.site.running.settings.load();
        if !Arc::ptr_eq(&present, &self.settings) {
            let scope =
                self.site.running.scope(&present, &present.overrides.key_of(&self.scope.targets));
            *self = Self::new(Arc::clone(&self.site), Arc::clone(&present), scope);
        }
        self.stacked.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.stacked.call(request)
    }
}

impl<P, Req, Res, Err> Clone for Attempts<P, Req, Res, Err> {
    fn clone(&self) -> Self {
        Self {
            site: Arc::clone(&self.site),
            settings: Arc::clone(&self.settings),
            scope: Arc::clone(&self.scope),
            stacked: self.stacked.clone(),
        }
    }
}
