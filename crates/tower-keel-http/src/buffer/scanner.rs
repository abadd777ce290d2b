//! Finding the first output of a successful response, or the failure that comes in its place.

use std::num::NonZeroUsize;

use http::StatusCode;
use sse_core::{SseDecoder, SseEvent};

use super::event::{Event, EventKind, Judge};
use crate::vendor::{END_OF_STREAM, ERROR_OPENINGS, ErrorBody, read_event, read_lone_error};

/// The fields of an event, and a comment. The HTML standard, 9.2.6.
const EVENT_OPENINGS: [&str; 5] = ["data:", "event:", "id:", "retry:", ":"];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The extension that shows a classifier why a successful response has no output.
#[derive(Clone, Copy)]
pub(crate) enum HiddenFailure {
    Event(StatusCode, ErrorBody),
    /// The whole body is an error.
    Body(StatusCode, ErrorBody),
    /// The stream has ended.
    Empty,
}

pub(super) enum Finding {
    Output,
    Failure(HiddenFailure),
}

/// What the body is.
pub(super) enum Form {
    Events,
    LoneError,
    /// Its `opening` is to tell. That is its first bytes, without spaces.
    Unknown {
        opening: Vec<u8>,
        may_be_events: bool,
    },
}

pub(super) struct Scanner {
    form: Form,
    decoder: SseDecoder,
    judge: Option<Judge>,
    scanned: usize,
    last_event_end: usize,
}

impl Scanner {
    pub(super) fn new(form: Form, judge: Option<Judge>) -> Self {
        // The layer's own limit bounds what the decoder is given.
        let decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
        Self { form, decoder, judge, scanned: 0, last_event_end: 0 }
    }

    pub(super) fn has_events(&self) -> bool {
        matches!(self.form, Form::Events)
    }

    /// Goes through the part of `read` that is new.
    pub(super) fn scan(&mut self, read: &[u8]) -> Option<Finding> {
        let mut new = &read[self.scanned..];
        self.scanned = read.len();
        match self.form {
            Form::Events => {}
            Form::LoneError => return None,
            Form::Unknown { .. } => {
                let finding = self.sniff(new);
                if !self.has_events() {
                    return finding;
                }
                new = read;
            }
        }
        while let Some(event) = self.decoder.next(&mut new) {
            self.last_event_end = read.len() - new.len();
            if let Some(finding) = event.ok().and_then(|event| self.judge_decoded(&event)) {
                return Some(finding);
            }
        }
        None
    }

    /// Judges what is left when no more is waited for. Gemini sends an error as bare JSON, and
    /// a server may close the stream without the blank line that ends an event.
    pub(super) fn finish(&mut self, read: &[u8]) -> Option<Finding> {
        let read = &read[self.last_event_end..];
        let read = read.strip_prefix(BYTE_ORDER_MARK).unwrap_or(read);
        match self.form {
            Form::Events => {}
            Form::LoneError => {
                let error =
                    read_lone_error(read).map(|(status, body)| HiddenFailure::Body(status, body));
                return Some(error.map_or(Finding::Output, Finding::Failure));
            }
            Form::Unknown { .. } => {
                return (!read.trim_ascii().is_empty()).then_some(Finding::Output);
            }
        }
        let rest = String::from_utf8_lossy(read);
        let is_field = |line: &str| {
            line.trim().is_empty() || EVENT_OPENINGS.iter().any(|it| line.starts_with(it))
        };
        let starts_json = |&(at, _): &(usize, &str)| at == 0 || rest[..at].ends_with(['\r', '\n']);
        match rest.match_indices(['{', '[']).find(starts_json) {
            Some((at, _)) => self.judge(&Event { name: "message", data: &rest[at..] }),
            // Some servers give plain text a stream's type.
            None if !rest.split(['\r', '\n']).all(is_field) => Some(Finding::Output),
            None => {
                self.decoder.next(&mut &b"\n\n"[..])?.ok().and_then(|it| self.judge_decoded(&it))
            }
        }
    }

    /// Tells the form from as few of the `new` bytes as it takes. Any but those two is output.
    fn sniff(&mut self, new: &[u8]) -> Option<Finding> {
        let Form::Unknown { opening, may_be_events } = &mut self.form else { return None };
        let of_events = if *may_be_events { &EVENT_OPENINGS[..] } else { &[] };
        for byte in new.iter().filter(|byte| !byte.is_ascii_whitespace()) {
            // Gemini wraps an error in an array.
            if opening.is_empty() && (*byte == b'[' || BYTE_ORDER_MARK.contains(byte)) {
                continue;
            }
            opening.push(*byte);
            let mut known = of_events.iter().chain(&ERROR_OPENINGS);
            match known.find(|known| known.as_bytes().starts_with(opening)) {
                None => return Some(Finding::Output),
                Some(known) if known.len() == opening.len() => {
                    self.form =
                        if of_events.contains(known) { Form::Events } else { Form::LoneError };
                    break;
                }
                Some(_) => {}
            }
        }
        None
    }

    fn judge_decoded(&self, event: &SseEvent) -> Option<Finding> {
        let SseEvent::Message(message) = event else { return None };
        self.judge(&Event { name: &message.event, data: &message.data })
    }

    fn judge(&self, event: &Event<'_>) -> Option<Finding> {
        let (kind, body) = read_event(event);
        match self.judge.as_ref().map_or(kind, |judge| judge(event, kind)) {
            EventKind::Preamble => (event.data.trim() == END_OF_STREAM)
                .then_some(Finding::Failure(HiddenFailure::Empty)),
            EventKind::Output => Some(Finding::Output),
            EventKind::Error(status) => Some(Finding::Failure(HiddenFailure::Event(status, body))),
        }
    }
}
