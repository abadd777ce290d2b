//! What a call keeps while it waits, in a cooldown or under a limit on concurrency.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::{
    internal::{
        scope::{self, Caller},
        time::Instant,
    },
    protocol::Target,
};
use tower_service::Service;

/// A request that has not been sent yet, and its wait `W`.
pub(crate) struct Held<S, Req, W> {
    pub(crate) service: S,
    request: Req,
    caller: Caller,
    pub(crate) wait: W,
}

impl<S: Service<Req> + Clone, Req, W> Held<S, Req, W> {
    /// Takes the instance that is `ready`, and leaves a clone.
    pub(crate) fn new(ready: &mut S, request: Req, caller: Caller, wait: W) -> Box<Self> {
        let unready = ready.clone();
        Box::new(Self { service: mem::replace(ready, unready), request, caller, wait })
    }

    /// The service may hold capacity, or be queued for it, which it must not keep while the call waits.
    pub(crate) fn give_capacity_back(&mut self) {
        self.service = self.service.clone();
    }

    /// Calls the service, which must be ready, right after `end_wait`.
    pub(crate) fn send(self, protocol: &impl Target<Req>, end_wait: impl FnOnce(W)) -> S::Future {
        let Self { mut service, mut request, caller, wait } = self;
        if let Some(time_left) = scope::time_left() {
            protocol.refresh_deadline(&mut request, time_left);
        }
        end_wait(wait);
        caller.call(|| service.call(request))
    }
}

/// Sleeps `until` then. The `timer` is made when a call first has to.
pub(crate) fn poll_sleep(
    timer: &mut Option<Pin<Box<Sleep>>>,
    until: Instant,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(until)));
    timer.as_mut().reset(until);
    timer.as_mut().poll(cx)
}
