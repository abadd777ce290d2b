//! The service that follows a layer's settings.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower::{Service, ServiceExt, util::BoxCloneSyncService as Boxed};
use tower_keel_core::{internal::scope::Caller, protocol::Target};

use super::{
    protocols::{Configurable, misfits},
    running::Running,
    scopes::Scopes,
};
use crate::Stack;

/// Puts a scope's stack around the inner service, or a part of the stack around a failover or a member.
type Wrap<P, Req, Res, Err> = dyn Fn(&Scopes<P>, &Stack<P>) -> Boxed<Req, Res, Err> + Send + Sync;

/// The stack is made for each clone, which costs what cloning it would.
pub(super) struct Live<P, Req, Res, Err> {
    site: Arc<Site<P, Wrap<P, Req, Res, Err>>>,
    /// There if the settings that it was made for have no overrides.
    stacked: Option<Stacked<P, Req, Res, Err>>,
}

type Stacked<P, Req, Res, Err> = (Arc<Scopes<P>>, Boxed<Req, Res, Err>);

/// What no reload changes.
struct Site<P, W: ?Sized> {
    running: Arc<Running<P>>,
    wrap: W,
}

impl<P: Configurable, Req, Res, Err> Live<P, Req, Res, Err> {
    pub(super) fn new(
        running: Arc<Running<P>>,
        wrap: impl Fn(&Scopes<P>, &Stack<P>) -> Boxed<Req, Res, Err> + Send + Sync + 'static,
    ) -> Self {
        let wrap = move |scopes: &Scopes<P>, stack: &Stack<P>| {
            misfits::<P>(&stack.parts).for_each(|fault| scopes.warn(fault));
            wrap(scopes, stack)
        };
        Self { site: Arc::new(Site { running, wrap }), stacked: None }
    }
}

impl<P, Req: Send + 'static, Res: 'static, Err: 'static> Service<Req> for Live<P, Req, Res, Err>
where
    P: Configurable + Target<Req>,
{
    type Response = Res;
    type Error = Err;
    type Future = <Boxed<Req, Res, Err> as Service<Req>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Err>> {
        let scopes = self.site.running.scopes.load();
        self.stacked.take_if(|(made_for, _)| !Arc::ptr_eq(made_for, &scopes));
        let [only] = &scopes.listed[..] else { return Poll::Ready(Ok(())) };
        let stack = || (Arc::clone(&scopes), (self.site.wrap)(&scopes, &only.stack));
        self.stacked.get_or_insert_with(stack).1.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        if let Some((_, stacked)) = &mut self.stacked {
            return stacked.call(request);
        }
        let scopes = self.site.running.scopes.load();
        let key = scopes
            .plan
            .overrides
            .find(scopes.protocol.host(&request), scopes.protocol.path(&request));
        let mut stacked = (self.site.wrap)(&scopes, &self.site.running.scope(&scopes, &key).stack);
        let caller = Caller::note_call();
        Box::pin(async move {
            stacked.ready().await?;
            // It is the same request, so the layers above and these are one stack.
            caller.call(|| stacked.call(request)).await
        })
    }
}

impl<P, Req, Res, Err> Clone for Live<P, Req, Res, Err> {
    fn clone(&self) -> Self {
        Self { site: Arc::clone(&self.site), stacked: None }
    }
}
