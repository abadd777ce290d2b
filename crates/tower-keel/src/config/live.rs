//! The service that follows a layer's settings.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
};

use tower::{Service, ServiceExt, util::BoxCloneSyncService as Boxed};
use tower_keel_core::{internal::scope::Caller, protocol::Target};

use super::{
    protocols::{Configurable, misfits},
    running::Running,
    scopes::{Scope, Scopes},
};
use crate::Stack;

/// Puts a scope's stack around the inner service, or a part of the stack around a failover or a member.
type Wrap<P, Req, Res, Err> = dyn Fn(&Scopes<P>, &Stack<P>) -> Boxed<Req, Res, Err> + Send + Sync;

/// The stack is made for each clone, which costs what cloning it would.
pub(super) struct Live<P, Req, Res, Err> {
    site: Arc<Site<P, Wrap<P, Req, Res, Err>>>,
    /// The one that was used last.
    stacked: Option<Stacked<P, Req, Res, Err>>,
    /// `poll_ready` has asked that. With overrides it can't, since the stack depends on the request.
    is_ready: bool,
}

type Stacked<P, Req, Res, Err> = (Arc<Scope<P>>, Boxed<Req, Res, Err>);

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
        Self { site: Arc::new(Site { running, wrap }), stacked: None, is_ready: false }
    }
}

impl<P, Req: Send + 'static, Res: 'static, Err: Send + 'static> Service<Req>
    for Live<P, Req, Res, Err>
where
    P: Configurable + Target<Req>,
{
    type Response = Res;
    type Error = Err;
    type Future = <Boxed<Req, Res, Err> as Service<Req>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Err>> {
        let Self { site, stacked, is_ready } = self;
        let scopes = site.running.scopes.load();
        *is_ready = scopes.listed.len() == 1;
        match &scopes.listed[..] {
            [only] => site.stack(stacked, &scopes, only).poll_ready(cx),
            _ => Poll::Ready(Ok(())),
        }
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let Self { site, stacked, is_ready } = self;
        if let Some((_, stacked)) = stacked.as_mut().filter(|_| *is_ready) {
            return stacked.call(request);
        }
        let scopes = site.running.scopes.load();
        let key = scopes
            .plan
            .overrides
            .find(scopes.protocol.host(&request), scopes.protocol.path(&request));
        let service = site.stack(stacked, &scopes, &site.running.scope(&scopes, &key));
        let readiness = service.poll_ready(&mut Context::from_waker(Waker::noop()));
        if let Poll::Ready(Ok(())) = readiness {
            return service.call(request);
        }
        let (caller, (_, mut service)) =
            (Caller::note_call(), stacked.take().expect("it was just made"));
        Box::pin(async move {
            match readiness {
                Poll::Ready(failure) => failure?,
                Poll::Pending => _ = service.ready().await?,
            }
            // It is the same request, so the layers above and these are one stack.
            caller.call(|| service.call(request)).await
        })
    }
}

impl<P, Req, Res, Err> Site<P, Wrap<P, Req, Res, Err>> {
    /// The stack of `scope`: the `last` one if it is that, or else a new one in its place.
    fn stack<'a>(
        &self,
        last: &'a mut Option<Stacked<P, Req, Res, Err>>,
        scopes: &Scopes<P>,
        scope: &Arc<Scope<P>>,
    ) -> &'a mut Boxed<Req, Res, Err> {
        last.take_if(|(made_for, _)| !Arc::ptr_eq(made_for, scope));
        &mut last.get_or_insert_with(|| (Arc::clone(scope), (self.wrap)(scopes, &scope.stack))).1
    }
}

impl<P, Req, Res, Err> Clone for Live<P, Req, Res, Err> {
    fn clone(&self) -> Self {
        Self { site: Arc::clone(&self.site), stacked: None, is_ready: false }
    }
}
