//! The limits in time that a call has of its own, besides those of the layers above.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::internal::{
    scope::Limits,
    time::{Instant, after, earliest},
};

#[derive(Debug)]
pub(super) struct OwnLimits {
    pub(super) limits: Limits,
    timer: Option<Pin<Box<Sleep>>>,
}

impl OwnLimits {
    /// The request's `timeout` cuts the call off. The policy's `max_elapsed` only ends the waiting.
    #[inline]
    pub(super) fn of(
        timeout: Option<Duration>,
        max_elapsed: Option<Duration>,
    ) -> Option<Box<Self>> {
        timeout.or(max_elapsed).map(|_| {
            let now = Instant::now();
            let [expiry, last_wait] = [timeout, max_elapsed].map(|limit| Some(after(now, limit?)));
            let limits = Limits { deadline: earliest(expiry, last_wait), expiry };
            Box::new(Self { limits, timer: None })
        })
    }

    pub(super) fn poll_expiry(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(expiry) = self.limits.expiry else { return Poll::Pending };
        self.timer.get_or_insert_with(|| Box::pin(sleep_until(expiry))).as_mut().poll(cx)
    }
}
