//! What a call keeps while it waits, in a cooldown or under a limit on concurrency.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::{
    Rejected,
    internal::{
        scope::{self, Caller, Recipient},
        shutdown::Listener,
        time::Instant,
        timeline::Timeline,
    },
    protocol::Target,
    timeline::{Step, StepKind, WaitCause},
};
use tower_service::Service;

/// A request that has not been sent yet, and its wait `W`.
pub(crate) struct Held<S, Req, W> {
    service: S,
    request: Req,
    caller: Caller,
    wait: W,
    /// Since when it has been pending, unless that has been told.
    since: Since,
    shutdown: Listener,
}

/// A wait that is dropped is still a step of its call.
struct Since(Option<Instant>);

impl Since {
    fn take_step(&mut self) -> Timeline {
        let step = |since| Step::since(since, StepKind::Wait(WaitCause::Queue), None);
        self.0.take().map(step).map(Timeline::of).unwrap_or_default()
    }
}

impl Drop for Since {
    fn drop(&mut self) {
        scope::leave_steps(|| self.take_step());
    }
}

impl<S: Service<Req> + Clone, Req, W> Held<S, Req, W> {
    /// Takes the instance that is `ready`, and leaves a clone.
    pub(crate) fn new(ready: &mut S, request: Req, caller: Caller, wait: W) -> Box<Self> {
        let unready = ready.clone();
        Box::new(Self {
            service: mem::replace(ready, unready),
            request,
            caller,
            wait,
            since: Since(None),
            shutdown: Listener::default(),
        })
    }

    /// Waits for the `turn` that is polled from its wait, and then for the service to be ready. A shutdown ends both.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        turn: impl FnOnce(&mut W, &mut Context<'_>) -> Poll<Result<(), Rejected>>,
    ) -> Poll<Result<Result<(), S::Error>, Rejected>> {
        let polled = match turn(&mut self.wait, cx) {
            Poll::Ready(Ok(())) => self.service.poll_ready(cx).map(Ok),
            Poll::Ready(Err(rejected)) => Poll::Ready(Err(rejected)),
            Poll::Pending => {
                // The service may hold capacity, or be queued for it, which it must not keep while the call waits.
                self.service = self.service.clone();
                Poll::Pending
            }
        };
        if polled.is_pending() && !self.shutdown.is_shutting_down(cx) {
            self.since.0.get_or_insert_with(Instant::now);
            return Poll::Pending;
        }
        Recipient::Unlocated(self.caller).post_steps(self.since.take_step());
        if polled.is_ready() { polled } else { Poll::Ready(Err(Rejected::shutting_down())) }
    }

    /// Calls the service, which must be ready, right after `end_wait`.
    pub(crate) fn send(self, protocol: &impl Target<Req>, end_wait: impl FnOnce(W)) -> S::Future {
        let Self { mut service, mut request, caller, wait, .. } = self;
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
