//! Finding the first output of an event stream.

use std::num::NonZeroUsize;

use http::StatusCode;
use sse_core::{SseDecoder, SseEvent};

use super::event::{Event, EventKind, Judge};
use crate::vendor::{ErrorBody, read_event};

/// The extension that shows a classifier an error which came before any output.
#[derive(Clone, Copy)]
pub(crate) struct StreamError {
    pub(crate) status: StatusCode,
    pub(crate) body: ErrorBody,
}

pub(super) enum Finding {
    Output,
    Error(StreamError),
}

pub(super) struct Scanner {
    decoder: SseDecoder,
    judge: Option<Judge>,
    scanned: usize,
    last_event_end: usize,
}

impl Scanner {
    pub(super) fn new(judge: Option<Judge>) -> Self {
        // The layer's own limit bounds what the decoder is given.
        let decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
        Self { decoder, judge, scanned: 0, last_event_end: 0 }
    }

    /// Goes through the part of `read` that is new.
    pub(super) fn scan(&mut self, read: &[u8]) -> Option<Finding> {
        let mut new = &read[self.scanned..];
        self.scanned = read.len();
        while let Some(event) = self.decoder.next(&mut new) {
            self.last_event_end = read.len() - new.len();
            if let Some(finding) = event.ok().and_then(|event| self.judge_decoded(&event)) {
                return Some(finding);
            }
        }
        None
    }

    /// Looks for an error in what is left when no more is waited for. Gemini sends one as bare JSON, and
    /// a server may close the stream without the blank line that ends an event.
    pub(super) fn finish(&mut self, read: &[u8]) -> Option<StreamError> {
        let rest = String::from_utf8_lossy(&read[self.last_event_end..]);
        let starts_json = |&(at, _): &(usize, &str)| at == 0 || rest[..at].ends_with(['\r', '\n']);
        let finding = match rest.match_indices(['{', '[']).find(starts_json) {
            Some((at, _)) => self.judge(&Event { name: "message", data: &rest[at..] }),
            None => {
                self.decoder.next(&mut &b"\n\n"[..])?.ok().and_then(|it| self.judge_decoded(&it))
            }
        };
        if let Some(Finding::Error(error)) = finding { Some(error) } else { None }
    }

    fn judge_decoded(&self, event: &SseEvent) -> Option<Finding> {
        let SseEvent::Message(message) = event else { return None };
        self.judge(&Event { name: &message.event, data: &message.data })
    }

    fn judge(&self, event: &Event<'_>) -> Option<Finding> {
        let (kind, body) = read_event(event);
        match self.judge.as_ref().map_or(kind, |judge| judge(event, kind)) {
            EventKind::Preamble => None,
            EventKind::Output => Some(Finding::Output),
            EventKind::Error(status) => Some(Finding::Error(StreamError { status, body })),
        }
    }
}
