//! A limit on the wait for a body's next frame.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Sleep, sleep};

pub(crate) struct Silence {
    limit: Duration,
    /// It runs only while somebody waits, since a slow reader is no fault of the server's.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Silence {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, timer: None }
    }

    /// `frame`, or an error once that has been pending for too long.
    pub(crate) fn watch<T>(&mut self, frame: Poll<T>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        if frame.is_ready() {
            self.timer = None;
            return frame.map(Ok);
        }
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(self.limit))).as_mut().poll(cx));
        Poll::Ready(Err(timed_out("the response body was silent", self.limit)))
    }
}

pub(crate) fn timed_out(what: &str, limit: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("{what} for {limit:?}"))
}
