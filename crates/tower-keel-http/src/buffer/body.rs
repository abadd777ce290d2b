use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tower_keel_core::BoxError;

use crate::body::Erased;

/// A response body whose start has been read ahead. It yields the whole body.
pub struct BufferedBody<B> {
    start: Bytes,
    rest: Rest<B>,
}

enum Rest<B> {
    Unread(Pin<Box<Erased<B>>>),
    Trailers(HeaderMap),
    Failed(BoxError),
    Nothing,
}

impl<B: Body<Error: Into<BoxError>>> BufferedBody<B> {
    pub(super) fn new(body: B) -> Self {
        Self { start: Bytes::new(), rest: Rest::Unread(Box::pin(Erased::new(body))) }
    }

    /// Moves data into `read`, until the body ends or fails or `read` is over `limit`.
    pub(super) fn poll_read_ahead(
        &mut self,
        cx: &mut Context<'_>,
        read: &mut BytesMut,
        limit: usize,
    ) -> Poll<()> {
        while let Rest::Unread(body) = &mut self.rest
            && read.len() <= limit
        {
            match ready!(body.as_mut().poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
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
        if let Rest::Unread(body) = &mut this.rest {
            return body.as_mut().poll_frame(cx);
        }
        Poll::Ready(match mem::replace(&mut this.rest, Rest::Nothing) {
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(trailers))),
            Rest::Failed(error) => Some(Err(error)),
            Rest::Unread(_) | Rest::Nothing => None,
        })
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
        Self { start: Bytes::new(), rest: Rest::Nothing }
    }
}

impl<B> fmt::Debug for BufferedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferedBody").field("buffered", &self.start.len()).finish_non_exhaustive()
    }
}
