//! A deadline in a header.

use std::time::Duration;

use http::{HeaderMap, HeaderName, Request};
use tower_keel_core::internal::protocol::RequestTimeout;

use crate::{Http, hint, message::HttpRequest, protocol::Settings};

impl<S, Bodies, B> RequestTimeout<Request<B>> for Http<S, Bodies> {
    fn timeout(&self, request: &Request<B>) -> Option<Duration> {
        hint::milliseconds_in(request.headers(), self.settings().deadline_header.as_ref()?)
    }
}

/// The header in which a retry or a hedge has written the time left, as an extension of the request. A
/// cooldown beneath may have a protocol that names none.
#[derive(Clone)]
struct DeadlineHeader(HeaderName);

impl Settings {
    pub(crate) fn write_deadline(&self, request: &mut impl HttpRequest, time_left: Duration) {
        if let Some(name) = &self.deadline_header {
            lower(request.headers_mut(), name, time_left);
            request.with_extensions(|extensions| extensions.insert(DeadlineHeader(name.clone())));
        }
    }

    pub(crate) fn refresh_deadline(&self, request: &mut impl HttpRequest, time_left: Duration) {
        let written =
            request.with_extensions(|it| it.get().map(|DeadlineHeader(name)| name.clone()));
        for name in written.iter().chain(&self.deadline_header) {
            if request.headers_mut().contains_key(name) {
                lower(request.headers_mut(), name, time_left);
            }
        }
    }
}

fn lower(headers: &mut HeaderMap, name: &HeaderName, time_left: Duration) {
    // The request may have come with less.
    let time_left =
        hint::milliseconds_in(headers, name).map_or(time_left, |own| own.min(time_left));
    let millis = u64::try_from(time_left.as_millis()).unwrap_or(u64::MAX);
    // `insert` would panic on a map that is full.
    let _ = headers.try_insert(name, millis.into());
}
