use std::{
    collections::VecDeque,
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use loom::{future::block_on, sync::Mutex};
use tower_keel::http::{ReplayBody, Replayable};

use crate::{model, race};

/// An upload that arrives as the test says. Like a socket, it wakes only its last reader.
#[derive(Clone, Default)]
struct Upload(Arc<Mutex<Arrivals>>);

#[derive(Default)]
struct Arrivals {
    /// `None` is the end.
    chunks: VecDeque<Option<&'static str>>,
    reader: Option<Waker>,
}

impl Upload {
    fn arrive(&self, chunk: Option<&'static str>) {
        let mut arrivals = self.0.lock().unwrap();
        arrivals.chunks.push_back(chunk);
        arrivals.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let mut arrivals = self.0.lock().unwrap();
        let Some(chunk) = arrivals.chunks.pop_front() else {
            arrivals.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(chunk.map(|text| Ok(Frame::data(text.into()))))
    }
}

fn saved(
    chunks: &[Option<&'static str>],
    limit: usize,
) -> (Upload, ReplayBody, <ReplayBody as Replayable>::Saved) {
    let upload = Upload::default();
    chunks.iter().for_each(|&chunk| upload.arrive(chunk));
    let mut body = ReplayBody::new(upload.clone());
    let saved = body.save(limit).unwrap();
    (upload, body, saved)
}

/// A reader that is never woken is a deadlock, which loom reports.
fn read(body: ReplayBody) -> Option<Bytes> {
    block_on(body.collect()).ok().map(|whole| whole.to_bytes())
}

#[test]
fn a_takeover_at_any_moment_reads_the_whole_body_and_the_old_reader_all_or_an_error() {
    model(|| {
        let (_, first, saved) = saved(&[Some("a"), Some("b"), Some("c"), None], 100);
        let (old, new) = race(|| read(first), || read(ReplayBody::replay(&saved).unwrap()));
        assert!(old.is_none_or(|old| old == "abc"));
        assert_eq!(new.unwrap(), "abc");
    });
}

#[test]
fn an_old_reader_that_waits_is_woken_to_fail() {
    model(|| {
        let (_, first, saved) = saved(&[Some("a")], 100);
        let (old, _new) = race(|| read(first), || ReplayBody::replay(&saved).unwrap());
        assert_eq!(old, None);
    });
}

#[test]
fn the_new_reader_is_woken_for_the_rest() {
    model(|| {
        let (upload, first, saved) = saved(&[Some("a")], 100);
        let old = loom::thread::spawn(|| read(first));
        let second = ReplayBody::replay(&saved).unwrap();
        let ((), new) = race(move || upload.arrive(None), || read(second));
        assert_eq!((old.join().unwrap(), new.unwrap()), (None, "a".into()));
    });
}

#[test]
fn a_body_over_the_limit_is_sent_whole_by_exactly_one_attempt() {
    model(|| {
        let (_, first, saved) = saved(&[Some("a"), Some("b"), Some("c"), None], 2);
        let (old, new) = race(|| read(first), || ReplayBody::replay(&saved).map(read));
        match new {
            Some(new) => assert_eq!((old, new.unwrap()), (None, "abc".into())),
            None => assert_eq!(old.unwrap(), "abc"),
        }
    });
}
