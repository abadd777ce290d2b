//! When a hedge's next copy goes.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_keel_core::{
    internal::{budget::RetryKind, scope, shutdown::Listener},
    protocol::{Repeatable, Replay},
};
use tower_service::Service;

use crate::attempt::{Attempt, Sender};

/// A protocol of the user's wakes nobody when its request has gone out, so it is asked this often.
const RECHECK: Duration = Duration::from_millis(25);

pin_project! {
    /// An attempt that is out.
    pub(super) struct InFlight<F> {
        #[pin]
        pub(super) future: Option<F>,
        pub(super) attempt: Attempt,
    }
}

/// The copies that are still to be sent.
pub(super) struct Copies<S> {
    service: S,
    /// Like the attempt that was sent last.
    latest: Attempt,
    pub(super) left: u32,
    delay: Duration,
    /// Until the next. Zero once that is due.
    wait: Duration,
    timer: Option<Pin<Box<Sleep>>>,
    shutdown: Listener,
}

impl<S> Copies<S> {
    pub(super) fn new(service: S, first: &Attempt, left: u32, delay: Duration) -> Self {
        Self {
            service,
            latest: first.twin(),
            left,
            delay,
            wait: delay,
            timer: None,
            shutdown: Listener::default(),
        }
    }

    pub(super) fn send_next_in(&mut self, wait: Duration) {
        (self.wait, self.timer) = (wait, None);
    }

    /// The next copy, once it has been sent. `None` if there will be no more.
    pub(super) fn poll_send<P: Replay<Req, Res>, Req, Res>(
        &mut self,
        sender: &mut Sender<P, P::Saved>,
        any_is_out: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Option<InFlight<S::Future>>>
    where
        S: Service<Req>,
    {
        // With an attempt out, the call is not waiting, and a shutdown need not wake it.
        let is_shutting_down =
            if any_is_out { scope::is_shutting_down() } else { self.shutdown.is_shutting_down(cx) };
        let may_go =
            self.left > 0 && !is_shutting_down && ready!(self.poll_due(sender, any_is_out, cx));
        let mut attempt = self.latest.twin();
        if !may_go || !sender.pay(&mut attempt, RetryKind::Hedge) {
            return Poll::Ready(None);
        }
        self.left -= 1;
        Poll::Ready(sender.replay(attempt.next(self.left == 0)).map(|request| {
            attempt.advance();
            self.latest = attempt.twin();
            self.send_next_in(self.delay);
            let future = Some(sender.send(&mut attempt, None, &mut self.service, request));
            InFlight { future, attempt }
        }))
    }

    /// Whether the next copy may go, once that is known.
    fn poll_due<P: Replay<Req, Res>, Req, Res>(
        &mut self,
        sender: &Sender<P, P::Saved>,
        any_is_out: bool,
        cx: &mut Context<'_>,
    ) -> Poll<bool>
    where
        S: Service<Req>,
    {
        let _times = sender.impose_times();
        if !any_is_out
            && self.timer.is_none()
            && scope::time_left().is_some_and(|left| left <= self.wait)
        {
            return Poll::Ready(false);
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.wait)));
        if !self.wait.is_zero() {
            ready!(timer.as_mut().poll(cx));
            self.wait = Duration::ZERO;
        }
        loop {
            let expired = scope::time_left() == Some(Duration::ZERO);
            if expired || sender.repeatable() != Repeatable::Idempotent {
                return Poll::Ready(false);
            }
            if !any_is_out || sender.can_overlap(cx.waker()) {
                return self.service.poll_ready(cx).map(|ready| ready.is_ok());
            }
            ready!(timer.as_mut().poll(cx));
            timer.set(sleep(RECHECK));
        }
    }
}
