use std::time::Duration;

use tower_keel_retry::RetryPolicy;

use crate::Http;

/// Resumes a GET whose body is cut or stalls, while the caller goes on reading one body.
///
/// It asks for the rest with `Range` and `If-Range`, and checks each answer. If the file has changed, or
/// the first answer has no strong `ETag` or `Last-Modified`, the body ends with a
/// [`ResumeError`](super::ResumeError). No wrong byte is delivered.
///
/// Stack it above the budget and the retry, and beneath any decompression. A GET with no
/// `Accept-Encoding` is given `identity`, since ranges count encoded bytes.
///
/// ```
/// use std::time::Duration;
/// use tower_keel::http::{Http, ResumeLayer};
///
/// let layer = ResumeLayer::new(Http::client()).max_silence(Duration::from_secs(10));
/// ```
///
/// The error type becomes `BoxError`. The service beneath is called while the body is read, so it must be
/// `Send` and `'static`.
///
#[doc = include_str!("../../reference/resume.md")]
#[derive(Clone, Debug)]
#[must_use]
pub struct ResumeLayer<P = Http> {
    pub(super) protocol: P,
    pub(super) policy: RetryPolicy,
    pub(super) max_silence: Duration,
}

impl<P> ResumeLayer<P> {
    /// Resumes under the default [`RetryPolicy`]. `protocol` judges the answers to the further requests.
    pub fn new(protocol: P) -> Self {
        Self { protocol, policy: RetryPolicy::default(), max_silence: Duration::from_secs(30) }
    }

    /// Takes the backoff, the hints, the number of attempts and `on_retry` from `policy`. New bytes
    /// restore the attempts, and earn the next request. The stack's budget pays for any further one.
    pub fn policy(self, policy: RetryPolicy) -> Self {
        Self { policy, ..self }
    }

    /// How long the reader waits for more, or for the head of a further request, before it counts as a
    /// cut. 30 s by default. A body that can't be resumed is waited for with no limit.
    pub fn max_silence(self, limit: Duration) -> Self {
        Self { max_silence: limit, ..self }
    }
}
