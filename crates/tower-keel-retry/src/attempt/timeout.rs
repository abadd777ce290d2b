//! The times that a call has of its own, besides those of the layers above.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::internal::{
    scope::Times,
    time::{Instant, after, earliest},
};

#[derive(Debug, Default)]
pub(super) struct OwnTimes {
    pub(super) times: Times,
    timer: Option<Pin<Box<Sleep>>>,
}

impl OwnTimes {
    /// The request's `timeout` cuts the call off. The policy's `max_elapsed` only ends the waiting.
    #[inline]
    pub(super) fn of(
        timeout: Option<Duration>,
        max_elapsed: Option<Duration>,
    ) -> Option<Box<Self>> {
        timeout.or(max_elapsed).map(|_| {
            let now = Instant::now();
            let [expiry, last_wait] = [timeout, max_elapsed].map(|limit| Some(after(now, limit?)));
            let times = Times { queued_since: None, deadline: earliest(expiry, last_wait), expiry };
            Box::new(Self { times, timer: None })
        })
    }

    pub(super) fn poll_expiry(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(expiry) = self.times.expiry else { return Poll::Pending };
        self.timer.get_or_insert_with(|| Box::pin(sleep_until(expiry))).as_mut().poll(cx)
    }
}
