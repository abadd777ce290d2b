use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::Response;
use http_body::{Body, Frame, SizeHint};
use tower_keel_core::{
    internal::protocol::{CarriedPermit, Carry},
    protocol::Side,
};

use crate::{Http, protocol::Role, shed};

/// A body of a known length up to this fits a socket's buffer, so its sender is done whether or not it is read.
const SMALL: u64 = 64 * 1024;

pin_project_lite::pin_project! {
    /// The body of a response that has passed a `ConcurrencyLayer`. It holds the call's permit until it ends or
    /// is dropped, unless it is known to be 64 KiB at most.
    #[derive(Default)]
    pub struct PermitBody<B> {
        #[pin]
        body: B,
        permit: Option<CarriedPermit>,
    }
}

impl<B: Body> PermitBody<B> {
    #[doc(hidden)]
    pub fn new(body: B, permit: impl FnOnce() -> Option<CarriedPermit>) -> Self {
        let is_done =
            body.is_end_stream() || body.size_hint().upper().is_some_and(|it| it <= SMALL);
        Self { permit: (!is_done).then(permit).flatten(), body }
    }

    /// The body itself. This gives the permit back.
    pub fn into_inner(self) -> B {
        self.body
    }
}

impl<B: Body> Body for PermitBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.body.as_mut().poll_frame(cx));
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) || this.body.is_end_stream() {
            *this.permit = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B: fmt::Debug> fmt::Debug for PermitBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.body.fmt(f)
    }
}

impl<B: Body, S: Role, Bodies> Carry<Response<B>> for Http<S, Bodies> {
    type Carrier = Response<PermitBody<B>>;

    fn carry(
        response: Response<B>,
        permit: impl FnOnce() -> Option<CarriedPermit>,
    ) -> Self::Carrier {
        response.map(|body| PermitBody::new(body, permit))
    }

    fn mark_started(response: &mut Response<B>) {
        if S::SIDE == Side::Server {
            shed::unmark(response);
        }
    }
}
