//! The events of a stream, as a judge sees them.

use std::{fmt, sync::Arc};

use http::{HeaderValue, StatusCode};

/// One event of a `text/event-stream`.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(super) name: &'a str,
    pub(super) data: &'a str,
}

impl<'a> Event<'a> {
    /// Its `event` field, or else `message`.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Its `data` lines.
    pub fn data(&self) -> &'a str {
        self.data
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What an [`Event`] before the first output means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// Nothing yet, as with a ping. The next event is read.
    Preamble,
    /// The answer has begun, so nothing is retried from here on.
    Output,
    /// The attempt has failed, and is judged as if it had this status.
    Error(StatusCode),
}

pub(super) type Judge = Arc<dyn Fn(&Event<'_>, EventKind) -> EventKind + Send + Sync>;

pub(crate) fn is_event_stream(media_type: Option<&HeaderValue>) -> bool {
    const EVENT_STREAM: &[u8] = b"text/event-stream";
    let kind = media_type.and_then(|kind| kind.as_bytes().get(..EVENT_STREAM.len()));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(EVENT_STREAM))
}
