//! How much of a response is read ahead, by its head and by what its request asked for.

use std::sync::Arc;

use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use tower_keel_core::internal::{
    protocol::{AsksForStream, Expected},
    scope,
};

use super::{event::is_event_stream, layer::OutputWait, scanner::Form};
use crate::{
    BufferResponseLayer,
    message::{content_encoding, content_length},
};

/// An answer that is longer is more than an error.
const LONGEST_ERROR: u64 = 64 << 10;

pub(super) struct Plan {
    /// It says so, or its request asked for one.
    pub(super) is_stream: bool,
    /// The request's body, if that has not been read. It then matters only where the search finds no output.
    pub(super) unread: Option<Arc<dyn AsksForStream>>,
    /// There if its first output is waited for.
    pub(super) search: Option<(Form, OutputWait)>,
    pub(super) rest: Rest,
}

/// What is read after any search.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    Unread,
    /// A cut fails the attempt.
    Whole,
    /// The body of an error status, which says more than a fault in its body could.
    ErrorBody,
}

impl Plan {
    pub(super) fn new(
        layer: &BufferResponseLayer,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Self {
        let is_labelled = is_event_stream(headers.get(CONTENT_TYPE));
        let is_compressed = content_encoding(headers).is_some();
        let hold = layer.events.hold.filter(|_| status.is_success() && !is_compressed);
        let expected = hold.filter(|_| !is_labelled).and_then(|_| scope::expected());
        let is_searched_alike = || {
            may_be_an_error(headers) && layer.events.max_silence.is_none() && !layer.reads(status)
        };
        let (expected, unread) = match expected {
            Some(Expected::InBody(body)) if is_searched_alike() => {
                (Some(Expected::Either), Some(body))
            }
            Some(Expected::InBody(body)) if body.asks_for_stream() => {
                (Some(Expected::Stream), None)
            }
            Some(Expected::InBody(_)) => (Some(Expected::Whole), None),
            known => (known, None),
        };
        let unknown = |may_be_events| Some(Form::Unknown { opening: Vec::new(), may_be_events });
        let form = match expected {
            _ if is_labelled => Some(Form::Events),
            Some(Expected::Stream | Expected::Either) => unknown(true),
            Some(Expected::Whole) if may_be_an_error(headers) => unknown(false),
            _ => None,
        };

        let (is_stream, is_error) =
            (is_labelled || matches!(expected, Some(Expected::Stream)), status.as_u16() >= 400);
        let rest = match layer.reads(status) {
            // Gemini gives the JSON of an error status a stream's type.
            true if is_error && (!is_stream || layer.events.hold.is_some()) => Rest::ErrorBody,
            true if !is_stream => Rest::Whole,
            _ => Rest::Unread,
        };
        Self { is_stream, unread, search: form.zip(hold), rest }
    }

    pub(super) fn leaves_it_alone(&self) -> bool {
        !self.is_stream && self.search.is_none() && self.rest == Rest::Unread
    }
}

fn may_be_an_error(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    content_length(headers).is_none_or(|length| (1..=LONGEST_ERROR).contains(&length))
        && kind.is_none_or(|kind| {
            kind.starts_with("application/json")
                || kind.contains("json")
                || kind.starts_with("text/")
        })
}
