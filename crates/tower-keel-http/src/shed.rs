//! The mark by which a server says that it has shed a request without starting on it.

use http::{HeaderMap, HeaderName, HeaderValue};
use tower_keel_core::{Health, RejectReason, Retryable, Verdict, internal::protocol::Reach};

use crate::message::HttpResponse;

const NOT_PROCESSED: HeaderName = HeaderName::from_static("x-not-processed");
const OVERLOADED: HeaderValue = HeaderValue::from_static("overloaded");

/// Marks the answer to a request that was rejected for this `reason`, if that is shedding or a shutdown.
pub fn mark(headers: &mut HeaderMap, reason: RejectReason) {
    if matches!(reason, RejectReason::Overloaded | RejectReason::ShuttingDown) {
        headers.insert(NOT_PROCESSED, OVERLOADED);
    }
}

/// Whether `headers` have the mark.
pub fn is_marked(headers: &HeaderMap) -> bool {
    headers.get(NOT_PROCESSED).is_some_and(|value| value == OVERLOADED)
}

/// Takes any mark off `response`, and tells whether it had one. Handed on by a handler that has done other work, the
/// mark would have that repeated. That also goes for one from this process, which may be of another request.
pub fn unmark(response: &mut impl HttpResponse) -> bool {
    is_marked(response.head().headers) && response.headers_mut().remove(NOT_PROCESSED).is_some()
}

/// The verdict on a marked answer, from the `usual` one. The server is doing all that it can, so an open circuit
/// would only leave it idle. Retries are paid for from the budget, unlike those of a call that was throttled.
pub fn revise(usual: Verdict) -> Verdict {
    let retryable = match usual.retryable() {
        Retryable::IfIdempotent => Retryable::Always,
        other => other,
    };
    usual.with_retryable(retryable).with_reach(Reach::Unprocessed).with_health(Health::Unknown)
}
