//! A streamed body's source, and the record of what it has yielded.

use std::{
    collections::VecDeque,
    error::Error,
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame};
use tower_keel_core::BoxError;

pub(super) type Source = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

/// Which attempt's body may read. Taking over begins the next turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Turn(u64);

pub(super) struct Tape {
    source: State,
    /// `None` once a byte has been lost, or nobody will ask for a replay.
    record: Option<Record>,
    turn: Turn,
    /// Of the reader whose turn it is, while it waits for the source.
    waker: Option<Waker>,
    /// Of a hedge that waits for the source to end.
    pub(super) on_end: Option<Waker>,
}

enum State {
    Open(Source),
    Ended,
    /// Remembered, or a later read would pass a cut body off as whole.
    Failed,
}

#[derive(Default)]
struct Record {
    limit: usize,
    length: usize,
    /// The first frame, then one chunk for each takeover.
    chunks: Vec<Bytes>,
    /// Later frames are copied together: many small ones would each pin a buffer.
    tail: BytesMut,
    trailers: Option<HeaderMap>,
}

/// What a new reader needs to start from the beginning.
pub(super) struct Takeover {
    pub(super) turn: Turn,
    pub(super) backlog: VecDeque<Frame<Bytes>>,
    /// To be woken outside the lock, so that the old reader learns of its end.
    pub(super) old_reader: Option<Waker>,
}

impl Tape {
    pub(super) fn new(source: Source, record_up_to: Option<usize>) -> Self {
        Self {
            source: if source.is_end_stream() { State::Ended } else { State::Open(source) },
            record: record_up_to.map(|limit| Record { limit, ..Record::default() }),
            turn: Turn::default(),
            waker: None,
            on_end: None,
        }
    }

    pub(super) fn is_intact(&self) -> bool {
        self.record.is_some()
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.source, State::Ended)
    }

    pub(super) fn stop_recording(&mut self) {
        self.record = None;
    }

    pub(super) fn take_over(&mut self) -> Option<Takeover> {
        let record = self.record.as_mut()?;
        if !record.tail.is_empty() {
            record.chunks.push(record.tail.split().freeze());
        }
        let data = record.chunks.iter().cloned().map(Frame::data);
        let backlog = data.chain(record.trailers.clone().map(Frame::trailers)).collect();
        self.turn.0 += 1;
        Some(Takeover { turn: self.turn, backlog, old_reader: self.waker.take() })
    }

    pub(super) fn check(&self, turn: Turn) -> Result<(), BoxError> {
        if turn == self.turn { Ok(()) } else { Err(Unreadable::TakenOver.into()) }
    }

    pub(super) fn poll_source(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.has_ended() {
            return Poll::Ready(None);
        }
        // Both are out while the source runs, so one that panics has failed like any other.
        let (State::Open(mut source), mut record) =
            (mem::replace(&mut self.source, State::Failed), self.record.take())
        else {
            return Poll::Ready(Some(Err(Unreadable::SourceFailed.into())));
        };
        let next = source.as_mut().poll_frame(cx);
        let ended = match &next {
            Poll::Pending => {
                self.waker = Some(cx.waker().clone());
                false
            }
            Poll::Ready(Some(Ok(frame))) => {
                let to_come =
                    if source.is_end_stream() { Some(0) } else { source.size_hint().exact() };
                record.take_if(|record| !record.add(frame, to_come));
                frame.is_trailers() || source.is_end_stream()
            }
            Poll::Ready(Some(Err(_))) => return next,
            Poll::Ready(None) => true,
        };
        (self.source, self.record) =
            (if ended { State::Ended } else { State::Open(source) }, record);
        next
    }
}

impl Record {
    /// Keeps `frame`, unless the body has turned out to be over the limit.
    fn add(&mut self, frame: &Frame<Bytes>, to_come: Option<u64>) -> bool {
        let Some(data) = frame.data_ref().filter(|data| !data.is_empty()) else {
            self.trailers = frame.trailers_ref().cloned();
            return true;
        };
        let is_first = self.length == 0;
        self.length += data.len();
        // A body that comes in one piece is in memory already, so keeping it costs nothing.
        let is_whole = is_first && to_come == Some(0);
        if !is_whole
            && (self.length as u64).saturating_add(to_come.unwrap_or(0)) > self.limit as u64
        {
            return false;
        }
        if is_first {
            self.chunks.push(data.clone());
        } else {
            self.tail.extend_from_slice(data);
        }
        true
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
