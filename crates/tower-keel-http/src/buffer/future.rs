use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use http::{Response, response::Parts};
use http_body::Body;
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_keel_core::BoxError;

use super::{BodyCut, Bufferable, BufferedBody, BufferedBytes};
use crate::BufferResponseLayer;

pin_project! {
    /// The future of [`BufferResponse`](super::BufferResponse).
    pub struct ResponseFuture<F, B> {
        #[pin]
        inner: F,
        layer: BufferResponseLayer,
        reading: Option<Box<Reading<B>>>,
    }
}

struct Reading<B> {
    head: Parts,
    body: BufferedBody<B>,
    read: BytesMut,
    /// Set for an error status, which says more than a fault in its body could.
    error_wait: Option<Pin<Box<Sleep>>>,
}

impl<F, B> ResponseFuture<F, B> {
    pub(super) fn new(inner: F, layer: BufferResponseLayer) -> Self {
        Self { inner, layer, reading: None }
    }
}

impl<F, B, Res, Err> Future for ResponseFuture<F, B>
where
    F: Future<Output = Result<Res, Err>>,
    Res: Bufferable<Body = B>,
    Err: Into<BoxError>,
    B: Body<Error: Into<BoxError>>,
{
    type Output = Result<Res::Buffered, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut reading = match this.reading.take() {
            Some(reading) => reading,
            None => {
                let (head, body) =
                    ready!(this.inner.poll(cx)).map_err(Into::into)?.open().into_parts();
                let body = BufferedBody::new(body);
                if !this.layer.applies_to(&head) {
                    return Poll::Ready(Ok(Res::close(Response::from_parts(head, body))));
                }
                let error_wait =
                    (head.status.as_u16() >= 400).then(|| Box::pin(sleep(this.layer.error_wait)));
                Box::new(Reading { head, body, read: BytesMut::new(), error_wait })
            }
        };

        if reading.body.poll_read_ahead(cx, &mut reading.read, this.layer.limit).is_pending()
            && reading.error_wait.as_mut().is_none_or(|wait| wait.as_mut().poll(cx).is_pending())
        {
            *this.reading = Some(reading);
            return Poll::Pending;
        }

        let Reading { mut head, mut body, read, error_wait } = *reading;
        if error_wait.is_none()
            && let Some(error) = body.take_error()
        {
            return Poll::Ready(Err(BodyCut(error).into()));
        }
        let read = read.freeze();
        head.extensions.insert(BufferedBytes(read.clone()));
        body.put_back(read);
        Poll::Ready(Ok(Res::close(Response::from_parts(head, body))))
    }
}

impl<F, B> fmt::Debug for ResponseFuture<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
