//! A streamed body's source, and the record of what it has yielded.

use std::{
    error::Error,
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use tower_keel_core::BoxError;

use super::{
    receipt,
    record::{Backlog, Recording},
};

pub(super) type Source = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

/// Tells the bodies of a request's attempts apart. Only the latest may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ReaderId(u64);

pub(super) struct Tape {
    source: State,
    recording: Recording,
    /// Of the latest reader, so that one which was taken over holds no bytes.
    backlog: Backlog,
    reader: ReaderId,
    /// Of the latest reader, while it waits for the source.
    waker: Option<Waker>,
    /// Of a hedge that waits for the tape to be played out.
    pub(super) on_end: Option<Waker>,
}

enum State {
    Open(Source),
    Ended,
    /// Remembered, or a later read would pass a cut body off as whole.
    Failed,
}

/// What a new reader needs to start from the beginning.
pub(super) struct Takeover {
    pub(super) reader: ReaderId,
    /// To be woken outside the lock, so that the old reader learns of its end.
    pub(super) old_reader: Option<Waker>,
}

impl Tape {
    pub(super) fn new(source: Source, record_up_to: Option<usize>) -> Self {
        Self {
            source: if source.is_end_stream() { State::Ended } else { State::Open(source) },
            recording: record_up_to.map_or(Recording::Off, Recording::up_to),
            backlog: Backlog::default(),
            reader: ReaderId::default(),
            waker: None,
            on_end: None,
        }
    }

    pub(super) fn is_intact(&self) -> bool {
        matches!(self.recording, Recording::On(_))
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.source, State::Ended)
    }

    /// Whether the latest reader has had everything.
    pub(super) fn is_played_out(&self) -> bool {
        self.has_ended() && self.backlog.is_empty()
    }

    /// This `reader` is gone.
    pub(super) fn leave(&mut self, reader: ReaderId) {
        if reader == self.reader {
            self.backlog = Backlog::default();
        }
    }

    pub(super) fn stop_recording(&mut self) {
        if self.is_intact() {
            self.recording = Recording::Off;
        }
    }

    pub(super) fn take_over(&mut self) -> Option<Takeover> {
        self.backlog = self.recording.backlog()?;
        self.reader.0 += 1;
        Some(Takeover { reader: self.reader, old_reader: self.waker.take() })
    }

    pub(super) fn check(&self, reader: ReaderId) -> Result<(), BoxError> {
        if reader == self.reader { Ok(()) } else { Err(Unreadable::TakenOver.into()) }
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(frame) = self.backlog.pop() {
            return Poll::Ready(Some(Ok(frame)));
        }
        if self.has_ended() {
            return Poll::Ready(None);
        }
        // Both are out while the source runs, so one that panics has failed like any other.
        let (State::Open(mut source), mut recording) =
            (mem::replace(&mut self.source, State::Failed), mem::take(&mut self.recording))
        else {
            return Poll::Ready(Some(Err(Unreadable::SourceFailed.into())));
        };
        let (next, issued) = receipt::collect(|| source.as_mut().poll_frame(cx));
        let ended = match &next {
            Poll::Pending => {
                self.waker = Some(cx.waker().clone());
                false
            }
            Poll::Ready(Some(Ok(frame))) => {
                let to_come =
                    if source.is_end_stream() { Some(0) } else { source.size_hint().exact() };
                recording.add(frame, to_come, issued);
                frame.is_trailers() || source.is_end_stream()
            }
            Poll::Ready(Some(Err(_))) => return next,
            Poll::Ready(None) => true,
        };
        (self.source, self.recording) =
            (if ended { State::Ended } else { State::Open(source) }, recording);
        next
    }
}

#[derive(Debug)]
enum Unreadable {
    TakenOver,
    SourceFailed,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TakenOver => "a later attempt has taken over the request body",
            Self::SourceFailed => "the request body has failed before",
        })
    }
}

impl Error for Unreadable {}
