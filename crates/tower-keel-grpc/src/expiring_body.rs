//! The deadline, after the response headers. tonic enforces it on neither side from there.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep};
use tonic::{Status, body::Body};
use tower_keel_core::internal::scope;

pub(crate) fn wrap(body: &mut Body, time_left: Duration) {
    *body = Body::new(ExpiringBody { inner: mem::take(body), timer: Box::pin(sleep(time_left)) });
}

struct ExpiringBody {
    inner: Body,
    timer: Pin<Box<Sleep>>,
}

impl HttpBody for ExpiringBody {
    type Data = <Body as HttpBody>::Data;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Status>>> {
        match Pin::new(&mut self.inner).poll_frame(cx) {
            Poll::Pending => ready!(self.timer.as_mut().poll(cx)),
            // A server that was told the deadline resets the stream at it.
            Poll::Ready(Some(Err(_))) if self.timer.deadline() <= Instant::now() => {}
            frame => return frame,
        }
        // Dropped in scope, so that the layers beneath know it for a timeout.
        scope::expiring(self.timer.deadline(), || self.inner = Body::empty());
        Poll::Ready(Some(Err(crate::timeout::expired())))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
