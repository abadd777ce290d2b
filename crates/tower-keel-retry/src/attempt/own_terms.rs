//! What few calls have: times of their own, besides those of the layers above, and an expected answer.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::internal::{
    protocol::{Expected, Terms},
    scope::{self, Times},
    time::{Instant, after, earliest},
};

#[derive(Debug, Default)]
pub(super) struct OwnTerms {
    pub(super) times: Option<Times>,
    expected: Option<Expected>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl OwnTerms {
    /// The request's `timeout` cuts the call off. The policy's `max_elapsed` only ends the waiting.
    #[inline(always)]
    pub(super) fn of(timeout: Option<Duration>, terms: &mut Terms) -> Option<Box<Self>> {
        (timeout.is_some() || terms.max_elapsed.is_some() || terms.expected.is_some())
            .then(|| Self::new(timeout, terms.max_elapsed, terms.expected.take()))
    }

    fn new(
        timeout: Option<Duration>,
        max_elapsed: Option<Duration>,
        expected: Option<Expected>,
    ) -> Box<Self> {
        let times = timeout.or(max_elapsed).map(|_| {
            let now = Instant::now();
            let [expiry, last_wait] = [timeout, max_elapsed].map(|limit| Some(after(now, limit?)));
            Times { queued_since: None, deadline: earliest(expiry, last_wait), expiry }
        });
        Box::new(Self { times, expected, timer: None })
    }

    /// They hold for the sender that is entered next, until the result is dropped.
    pub(super) fn impose(&self) -> impl Sized + use<> {
        (self.times.map(Times::impose), self.expected.clone().map(scope::expect))
    }

    pub(super) fn expiry(&self) -> Option<Instant> {
        self.times?.expiry
    }

    pub(super) fn poll_expiry(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(expiry) = self.expiry() else { return Poll::Pending };
        self.timer.get_or_insert_with(|| Box::pin(sleep_until(expiry))).as_mut().poll(cx)
    }
}
