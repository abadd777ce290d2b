//! Telling a layer how a response ends, as its frames go by.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http_body::{Body as HttpBody, Frame, SizeHint};
use tonic::{Code, Status, body::Body};
use tower_keel_core::{Health, Verdict, internal::scope, protocol::EndListener};

use crate::{
    code::CodeSet,
    status::{decide, judge_body_error, judge_trailers, no_status, noted_code, of_code},
};

pub(crate) fn wrap(body: &mut Body, listener: EndListener) {
    *body = Body::new(WatchedBody {
        inner: mem::take(body),
        listener: Some(listener),
        has_message: false,
    });
}

struct WatchedBody {
    inner: Body,
    listener: Option<EndListener>,
    has_message: bool,
}

impl WatchedBody {
    fn tell(&mut self, end: Verdict) {
        let Some(listener) = self.listener.take() else { return };
        // Many a healthy stream runs until its deadline.
        let ran_its_time = self.has_message && noted_code(&end) == Code::DeadlineExceeded;
        let end = if ran_its_time { end.with_health(Health::Unknown) } else { end };
        let codes = CodeSet::from_note(listener.head().note());
        listener.tell(decide(end, codes));
    }
}

impl Drop for WatchedBody {
    fn drop(&mut self) {
        if self.listener.is_some()
            && scope::time_left() == Some(Duration::ZERO)
            && !std::thread::panicking()
        {
            self.tell(of_code(Code::DeadlineExceeded));
        }
    }
}

impl HttpBody for WatchedBody {
    type Data = <Body as HttpBody>::Data;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Status>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        match frame.as_ref().map(|frame| frame.as_ref().map(Frame::trailers_ref)) {
            Some(Ok(None)) => self.has_message = true,
            Some(Ok(Some(trailers))) => self.tell(judge_trailers(trailers)),
            Some(Err(status)) => self.tell(judge_body_error(status)),
            None => self.tell(no_status()),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
