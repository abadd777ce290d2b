use std::{fmt, sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode};

use super::{
    event::{Event, EventKind, Judge},
    plan::Plan,
};

const DEFAULT_HOLD: Duration = Duration::from_secs(3);

/// Reads response bodies ahead, up to a limit. Stack it beneath the retry and the breaker.
///
/// A [classifier](crate::ResponseHead::body) can then read an error's body, and a download
/// that is cut within the limit is an error that can be retried. The caller still gets
/// the whole body, also above the limit. An event stream is held back only
/// [on request](Self::event_streams).
///
/// The error type becomes `BoxError`.
///
/// ```
/// use tower_keel::http::BufferResponseLayer;
///
/// let downloads = BufferResponseLayer::new(8 << 20);
/// let error_bodies = BufferResponseLayer::new(16 << 10).only(|status| status.as_u16() >= 400);
/// ```
///
#[doc = include_str!("../../reference/events.md")]
#[derive(Clone)]
#[must_use]
pub struct BufferResponseLayer {
    pub(super) limit: usize,
    pub(super) error_wait: Duration,
    only: Option<Arc<dyn Fn(StatusCode) -> bool + Send + Sync>>,
    pub(super) events: EventSettings,
}

#[derive(Clone, Default)]
pub(super) struct EventSettings {
    pub(super) hold: Option<OutputWait>,
    pub(super) max_silence: Option<Duration>,
    pub(super) judge: Option<Judge>,
}

/// How long the head of an event stream waits for the first output.
#[derive(Clone, Copy)]
pub(super) enum OutputWait {
    ThenPass(Duration),
    ThenFail(Duration),
}

impl OutputWait {
    pub(super) fn time(self) -> Duration {
        let (Self::ThenPass(time) | Self::ThenFail(time)) = self;
        time
    }
}

impl BufferResponseLayer {
    /// Stops reading ahead once more than `limit` bytes have come.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            error_wait: Duration::from_secs(1),
            only: None,
            events: EventSettings::default(),
        }
    }

    /// Reads ahead only for the statuses that `filter` accepts.
    pub fn only(mut self, filter: impl Fn(StatusCode) -> bool + Send + Sync + 'static) -> Self {
        self.only = Some(Arc::new(filter));
        self
    }

    /// How long to wait for the body of a 4xx or 5xx, so that one that stalls does not
    /// hold up its retry. 1 s by default.
    pub fn error_wait(mut self, wait: Duration) -> Self {
        self.error_wait = wait;
        self
    }

    /// Reads a successful `text/event-stream` up to its first output, past comments, pings and preambles,
    /// whatever [`only`](Self::only) says. An error before that is judged like a status. After `hold`, or
    /// past the limit in bytes, the response is passed on as it is.
    ///
    /// It knows the events of OpenAI, Anthropic, Gemini and OpenRouter. A compressed stream is not read.
    ///
    /// Beneath a retry with [`Http::llm`](crate::Http::llm), it also reads a stream that has another content type, and
    /// the start of any other answer, in case that is only an error.
    pub fn event_streams(mut self, hold: Duration) -> Self {
        self.events.hold = Some(OutputWait::ThenPass(hold));
        self
    }

    /// As [`event_streams`](Self::event_streams), and in its place. But an attempt with no output within
    /// `limit` of its head fails, with an `io::Error` of the kind `TimedOut`.
    pub fn first_output_within(mut self, limit: Duration) -> Self {
        self.events.hold = Some(OutputWait::ThenFail(limit));
        self
    }

    /// Ends an event stream with such an error once its reader has waited `limit` for the next chunk. A
    /// ping or a comment counts as one.
    pub fn max_silence(mut self, limit: Duration) -> Self {
        self.events.max_silence = Some(limit);
        self
    }

    /// Lets `judge` revise what each event up to the first output means. This turns on
    /// [`event_streams`](Self::event_streams) with 3 s, unless a time is set.
    ///
    /// ```
    /// use http::StatusCode;
    /// use tower_keel::http::{BufferResponseLayer, buffer::EventKind};
    ///
    /// let layer = BufferResponseLayer::new(64 << 10).judge_events(|event, usual| match event.name() {
    ///     "queued" => EventKind::Preamble,
    ///     "busy" => EventKind::Error(StatusCode::SERVICE_UNAVAILABLE),
    ///     _ => usual,
    /// });
    /// ```
    pub fn judge_events(
        mut self,
        judge: impl Fn(&Event<'_>, EventKind) -> EventKind + Send + Sync + 'static,
    ) -> Self {
        self.events.hold.get_or_insert(OutputWait::ThenPass(DEFAULT_HOLD));
        self.events.judge = Some(Arc::new(judge));
        self
    }

    /// Whether a response with this head passes untouched.
    pub fn ignores(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        Plan::new(self, status, headers).leaves_it_alone()
    }

    pub(super) fn reads(&self, status: StatusCode) -> bool {
        self.only.as_ref().is_none_or(|only| only(status))
    }
}

impl fmt::Debug for BufferResponseLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferResponseLayer").field("limit", &self.limit).finish_non_exhaustive()
    }
}
