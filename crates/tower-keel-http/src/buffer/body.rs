use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tower_keel_core::BoxError;

use crate::{body::Erased, silence::Silence};

/// A response body whose start has been read ahead. It yields the whole body.
pub struct BufferedBody<B> {
    start: Bytes,
    rest: Rest<B>,
    silence: Option<Silence>,
}

enum Rest<B> {
    Unread(Pin<Box<Erased<B>>>),
    Trailers(HeaderMap),
    Failed(BoxError),
    Nothing,
}

impl<B: Body<Error: Into<BoxError>>> BufferedBody<B> {
    pub(super) fn new(body: B, silence: Option<Silence>) -> Self {
        Self { start: Bytes::new(), rest: Rest::Unread(Box::pin(Erased::new(body))), silence }
    }

    /// Moves data into `read`, until the body ends or fails or that `is_enough`.
    pub(super) fn poll_read_ahead(
        &mut self,
        cx: &mut Context<'_>,
        read: &mut BytesMut,
        mut is_enough: impl FnMut(&[u8]) -> bool,
    ) -> Poll<()> {
        while matches!(self.rest, Rest::Unread(_)) && !is_enough(read) {
            match ready!(self.poll_rest(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => read.put(data),
                Some(Ok(Err(frame))) => {
                    self.rest = frame.into_trailers().map_or(Rest::Nothing, Rest::Trailers)
                }
                Some(Err(error)) => self.rest = Rest::Failed(error),
                None => self.rest = Rest::Nothing,
            }
        }
        Poll::Ready(())
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Rest::Unread(body) = &mut self.rest {
            let frame = body.as_mut().poll_frame(cx);
            let Some(silence) = &mut self.silence else { return frame };
            match ready!(silence.watch(frame, cx)) {
                Ok(frame) => return Poll::Ready(frame),
                Err(error) => self.rest = Rest::Failed(error.into()),
            }
        }
        Poll::Ready(match mem::replace(&mut self.rest, Rest::Nothing) {
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(trailers))),
            Rest::Failed(error) => Some(Err(error)),
            Rest::Unread(_) | Rest::Nothing => None,
        })
    }

    /// Whether all of it has been read, with no error.
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.rest, Rest::Nothing | Rest::Trailers(_))
    }

    pub(super) fn put_back(&mut self, read: Bytes) {
        self.start = read;
    }

    pub(super) fn take_error(&mut self) -> Option<BoxError> {
        match mem::replace(&mut self.rest, Rest::Nothing) {
            Rest::Failed(error) => Some(error),
            other => {
                self.rest = other;
                None
            }
        }
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for BufferedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if !this.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut this.start)))));
        }
        this.poll_rest(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty()
            && match &self.rest {
                Rest::Unread(body) => body.is_end_stream(),
                Rest::Trailers(_) | Rest::Failed(_) => false,
                Rest::Nothing => true,
            }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Unread(body) => body.size_hint(),
            Rest::Nothing => SizeHint::with_exact(0),
            // With an exact size, a server would stop at the data and drop what follows.
            Rest::Trailers(_) | Rest::Failed(_) => SizeHint::new(),
        };
        let (mut size, start) = (SizeHint::new(), self.start.len() as u64);
        size.set_lower(rest.lower().saturating_add(start));
        if let Some(upper) = rest.upper() {
            size.set_upper(upper.saturating_add(start));
        }
        size
    }
}

impl<B> Default for BufferedBody<B> {
    fn default() -> Self {
        Self { start: Bytes::new(), rest: Rest::Nothing, silence: None }
    }
}

impl<B> fmt::Debug for BufferedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferedBody").field("buffered", &self.start.len()).finish_non_exhaustive()
    }
}
