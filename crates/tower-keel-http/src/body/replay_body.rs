//! The two ends of a tape: the body that an attempt reads, and the handle that replays it.

use std::{
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Empty;
use tower_keel_core::{
    BoxError,
    internal::sync::{Mutex, lock},
};

use super::{
    Erased,
    tape::{ReaderId, Tape},
};

/// Makes any body [`Replayable`](crate::Replayable), such as hyper's `Incoming`.
///
/// Frames go out as they come, and beneath a retry they are recorded on the way, up to
/// the [request's limit](crate::Http::replay_limit) and the
/// [process's](crate::set_total_replay_limit). A retry sends the same bytes and trailers.
/// If the attempt before is still reading, its body fails.
///
/// ```
/// use tower_keel::http::ReplayBody;
///
/// # let request = http::Request::new(String::new());
/// let request: http::Request<ReplayBody> = request.map(ReplayBody::new);
/// ```
pub struct ReplayBody {
    tape: Arc<Mutex<Tape>>,
    reader: ReaderId,
    /// Without it, an upload of known length would go chunked.
    remaining: SizeHint,
    ended: bool,
}

impl ReplayBody {
    /// Wraps `body`.
    pub fn new<B>(body: B) -> Self
    where
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        Self::first_reader(body, None)
    }

    fn first_reader<B>(body: B, record_up_to: Option<usize>) -> Self
    where
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        let remaining = body.size_hint();
        let tape = Tape::new(Box::pin(Erased::new(body)), record_up_to);
        let ended = tape.has_ended();
        Self { tape: Arc::new(Mutex::new(tape)), reader: ReaderId::default(), remaining, ended }
    }
}

impl Body for ReplayBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if this.ended {
            return Poll::Ready(None);
        }
        let mut tape = lock(&this.tape);
        tape.check(this.reader)?;
        let frame = ready!(tape.poll_frame(cx)).transpose()?;
        this.ended = tape.is_played_out();
        let waiting = this.ended.then(|| tape.on_end.take()).flatten();
        drop(tape);
        waiting.into_iter().for_each(Waker::wake);
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            this.remaining = less(&this.remaining, data.len() as u64);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining
    }
}

fn less(size: &SizeHint, bytes: u64) -> SizeHint {
    let mut rest = SizeHint::new();
    rest.set_lower(size.lower().saturating_sub(bytes));
    if let Some(upper) = size.upper() {
        rest.set_upper(upper.saturating_sub(bytes));
    }
    rest
}

impl Drop for ReplayBody {
    fn drop(&mut self) {
        // Only a replay has a backlog.
        if !self.ended && self.reader != ReaderId::default() {
            lock(&self.tape).leave(self.reader);
        }
    }
}

impl Default for ReplayBody {
    fn default() -> Self {
        Self::new(Empty::<Bytes>::new())
    }
}

impl fmt::Debug for ReplayBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplayBody").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}

/// A body that is being recorded as it is sent. Dropping this ends the recording.
pub struct SavedBody {
    /// An empty body needs none.
    tape: Option<Arc<Mutex<Tape>>>,
    size: SizeHint,
}

impl SavedBody {
    /// Puts a recording reader, by way of `wrap`, in the place of `body`.
    pub fn record<B>(body: &mut B, limit: usize, wrap: impl FnOnce(ReplayBody) -> B) -> Self
    where
        B: Body<Error: Into<BoxError>> + Default + Send + 'static,
    {
        let size = body.size_hint();
        if body.is_end_stream() {
            return Self { tape: None, size };
        }
        let reader = ReplayBody::first_reader(mem::take(body), Some(limit));
        let tape = Some(Arc::clone(&reader.tape));
        *body = wrap(reader);
        Self { tape, size }
    }

    /// Whether all that has been read is still recorded.
    pub fn is_intact(&self) -> bool {
        self.tape.as_ref().is_none_or(|tape| lock(tape).is_intact())
    }

    /// Whether the body has been read to its end, also by the latest replay, which the next would cut off.
    pub fn is_complete(&self) -> bool {
        self.tape.as_ref().is_none_or(|tape| lock(tape).is_played_out())
    }

    /// Wakes `waker` once it has been.
    pub fn wake_when_complete(&self, waker: &Waker) {
        if let Some(tape) = &self.tape {
            lock(tape).on_end = Some(waker.clone());
        }
    }

    /// A body that starts from the beginning. The one before it fails from now on.
    pub fn replay<B: Default>(&self, wrap: impl FnOnce(ReplayBody) -> B) -> Option<B> {
        let Some(tape) = &self.tape else {
            return Some(B::default());
        };
        let (takeover, ended) = {
            let mut tape = lock(tape);
            (tape.take_over()?, tape.is_played_out())
        };
        if let Some(old_reader) = takeover.old_reader {
            old_reader.wake();
        }
        Some(wrap(ReplayBody {
            tape: Arc::clone(tape),
            reader: takeover.reader,
            ended,
            remaining: self.size,
        }))
    }
}

impl Drop for SavedBody {
    fn drop(&mut self) {
        if let Some(tape) = &self.tape {
            lock(tape).stop_recording();
        }
    }
}

impl fmt::Debug for SavedBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedBody").finish_non_exhaustive()
    }
}
