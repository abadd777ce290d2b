use std::{fmt, sync::Arc, time::Duration};

use http::{StatusCode, header::CONTENT_TYPE, response::Parts};
use tower_layer::Layer;

use super::BufferResponse;

/// Reads response bodies ahead, up to a limit. Stack it beneath the retry and the breaker.
///
/// A [classifier](crate::ResponseHead::body) can then read an error's body, and a download
/// that is cut within the limit is an error that can be retried. The caller still gets
/// the whole body, also above the limit. An event stream is never held back.
///
/// The error type becomes `BoxError`.
///
/// ```
/// use tower_keel_http::BufferResponseLayer;
///
/// let downloads = BufferResponseLayer::new(8 << 20);
/// let error_bodies = BufferResponseLayer::new(16 << 10).only(|status| status.as_u16() >= 400);
/// ```
#[derive(Clone)]
#[must_use]
pub struct BufferResponseLayer {
    pub(super) limit: usize,
    pub(super) error_wait: Duration,
    only: Option<Arc<dyn Fn(StatusCode) -> bool + Send + Sync>>,
}

impl BufferResponseLayer {
    /// Stops reading ahead once more than `limit` bytes have come.
    pub fn new(limit: usize) -> Self {
        Self { limit, error_wait: Duration::from_secs(1), only: None }
    }

    /// Reads ahead only for the statuses that `filter` accepts.
    pub fn only(mut self, filter: impl Fn(StatusCode) -> bool + Send + Sync + 'static) -> Self {
        self.only = Some(Arc::new(filter));
        self
    }

    /// How long to wait for the body of a 4xx or 5xx, so that one that stalls does not
    /// hold up its retry. 1 s by default.
    pub fn error_wait(mut self, wait: Duration) -> Self {
        self.error_wait = wait;
        self
    }

    pub(super) fn applies_to(&self, head: &Parts) -> bool {
        const EVENT_STREAM: &[u8] = b"text/event-stream";
        let kind = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.as_bytes().get(..EVENT_STREAM.len()));
        self.only.as_ref().is_none_or(|only| only(head.status))
            && !kind.is_some_and(|kind| kind.eq_ignore_ascii_case(EVENT_STREAM))
    }
}

impl fmt::Debug for BufferResponseLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferResponseLayer").field("limit", &self.limit).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for BufferResponseLayer {
    type Service = BufferResponse<S>;

    fn layer(&self, inner: S) -> Self::Service {
        BufferResponse { inner, layer: self.clone() }
    }
}
