//! A deadline in a header.

use std::time::Duration;

use http::{HeaderMap, Request};
use tower_keel_core::internal::protocol::RequestTimeout;

use crate::{Http, hint, protocol::Settings};

impl<S, Bodies, B> RequestTimeout<Request<B>> for Http<S, Bodies> {
    fn timeout(&self, request: &Request<B>) -> Option<Duration> {
        hint::milliseconds_in(request.headers(), self.settings().deadline_header.as_ref()?)
    }
}

impl Settings {
    pub(crate) fn write_deadline(&self, headers: &mut HeaderMap, time_left: Duration) {
        if let Some(name) = &self.deadline_header {
            // The request may have come with less.
            let time_left =
                hint::milliseconds_in(headers, name).map_or(time_left, |own| own.min(time_left));
            let millis = u64::try_from(time_left.as_millis()).unwrap_or(u64::MAX);
            // `insert` would panic on a map that is full.
            let _ = headers.try_insert(name, millis.into());
        }
    }
}
