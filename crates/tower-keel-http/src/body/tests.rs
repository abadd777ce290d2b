use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
};

use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

#[derive(Clone, Debug)]
enum Event {
    Data(Vec<u8>),
    Pending,
    Trailers,
    Fail,
}

#[derive(Clone, Debug)]
struct Source {
    events: VecDeque<Event>,
    /// Whether it knows its size and its end in advance.
    sized: bool,
}

impl Source {
    fn data(&self) -> Vec<u8> {
        let data = |event| if let Event::Data(data) = event { data } else { Vec::new() };
        self.events.iter().cloned().flat_map(data).collect()
    }

    fn has(&self, last: fn(&Event) -> bool) -> bool {
        self.events.back().is_some_and(last)
    }

    fn saved(&self, limit: usize) -> (ReplayBody, SavedBody) {
        let mut body = ReplayBody::new(self.clone());
        let saved = body.save(limit).unwrap();
        (body, saved)
    }
}

impl Body for Source {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Poll::Ready(match self.events.pop_front() {
            Some(Event::Pending) => return Poll::Pending,
            Some(Event::Data(data)) => Some(Ok(Frame::data(data.into()))),
            Some(Event::Trailers) => Some(Ok(Frame::trailers(trailers()))),
            Some(Event::Fail) => Some(Err("cut")),
            None => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.sized && self.events.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        if self.sized { SizeHint::with_exact(self.data().len() as u64) } else { SizeHint::new() }
    }
}

fn trailers() -> HeaderMap {
    HeaderMap::from_iter([(http::header::ETAG, 7.into())])
}

/// What a reader got.
#[derive(Debug, Default, PartialEq)]
struct Read {
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
    ended: bool,
    failed: bool,
}

/// Polls as hyper does: up to the first error, and not past `is_end_stream`.
fn read(body: &mut ReplayBody, polls: usize, waker: &Waker) -> Read {
    let mut read = Read::default();
    for _ in 0..polls {
        let size = body.size_hint().exact();
        match Pin::new(&mut *body).poll_frame(&mut Context::from_waker(waker)) {
            Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                Ok(data) => {
                    assert_eq!(body.size_hint().exact(), size.map(|size| size - data.len() as u64));
                    read.data.extend(data);
                }
                Err(frame) => read.trailers = frame.into_trailers().ok(),
            },
            Poll::Ready(Some(Err(_))) => read.failed = true,
            Poll::Ready(None) => read.ended = true,
            Poll::Pending => {}
        }
        read.ended |= body.is_end_stream();
        if read.ended || read.failed {
            break;
        }
    }
    read
}

fn read_all(body: &mut ReplayBody) -> Read {
    read(body, usize::MAX, Waker::noop())
}

fn sources() -> impl Strategy<Value = Source> {
    let event = prop_oneof![vec(any::<u8>(), 0..12).prop_map(Event::Data), Just(Event::Pending)];
    let last = prop_oneof![Just(None), Just(Some(Event::Trailers)), Just(Some(Event::Fail))];
    (vec(event, 0..12), last, any::<bool>()).prop_map(|(events, last, sized)| Source {
        events: events.into_iter().chain(last).collect(),
        sized,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_last_attempt_reads_exactly_the_source(source in sources(), limit in 0..80_usize, takeovers in vec(0..16_usize, 0..4)) {
        let (data, fails) = (source.data(), source.has(|event| matches!(event, Event::Fail)));
        let (mut body, saved) = source.saved(limit);
        let mut so_far = Read::default();
        for polls in takeovers {
            so_far = read(&mut body, polls, Waker::noop());
            prop_assert!(data.starts_with(&so_far.data));
            let intact = saved.is_intact();
            prop_assert!(intact || so_far.failed || data.len() > limit);
            let next = ReplayBody::replay(&saved);
            prop_assert_eq!(next.is_some(), intact);
            let Some(next) = next else { break };
            prop_assert!(!so_far.failed, "a cut body was replayed");
            prop_assert_eq!(next.size_hint().exact(), source.size_hint().exact());

            let had_ended = body.is_end_stream();
            prop_assert_eq!(read_all(&mut body), Read { ended: had_ended, failed: !had_ended, ..Read::default() });
            (body, so_far) = (next, Read::default());
        }

        let rest = read_all(&mut body);
        prop_assert_eq!([so_far.data, rest.data].concat(), data);
        prop_assert_eq!((rest.failed, rest.ended), (fails, !fails));
        let expected = source.has(|event| matches!(event, Event::Trailers)).then(trailers);
        prop_assert_eq!(so_far.trailers.or(rest.trailers), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn stacked_layers_each_replay_what_they_read_though_one_between_changes_it(
        source in sources(),
        limits in (0..160_usize, 0..160_usize),
        polls in (0..16_usize, 0..16_usize),
        changed_from in 0..80_usize,
        is_last_attempt in any::<bool>(),
    ) {
        let (mut body, outer) = source.saved(limits.0);
        read(&mut body, polls.0, Waker::noop());
        let Some(body) = ReplayBody::replay(&outer) else { return Ok(()) };
        let outer = (!is_last_attempt).then_some(outer);

        let change = move |(at, byte): (usize, u8)| if at < changed_from { byte } else { !byte };
        let mut passed = 0;
        let between = move |frame: Frame<Bytes>| frame.map_data(|data| {
            let changed: Bytes = (passed..).zip(data.iter().copied()).map(change).collect();
            passed += data.len();
            if changed == data { data } else { changed }
        });
        let mut body = ReplayBody::new(http_body_util::BodyExt::map_frame(body, between));
        let inner = body.save(limits.1).unwrap();
        let so_far = read(&mut body, polls.1, Waker::noop());
        let data = source.data();
        prop_assert!(inner.is_intact() || so_far.failed || data.len() > limits.1);

        if let Some(mut again) = ReplayBody::replay(&inner) {
            let changed: Vec<_> = data.iter().copied().enumerate().map(change).collect();
            prop_assert_eq!(read_all(&mut again).data, changed);
        }
        if let Some(mut again) = outer.as_ref().and_then(ReplayBody::replay) {
            prop_assert_eq!(read_all(&mut again).data, data);
        }
    }
}

fn stream(frames: usize, length: usize, sized: bool) -> Source {
    Source { events: vec![Event::Data(vec![0; length]); frames].into(), sized }
}

#[test]
fn a_stream_is_kept_up_to_exactly_the_limit_however_small_its_frames() {
    for (limit, intact) in [(50_000, true), (49_999, false)] {
        let (mut body, saved) = stream(50_000, 1, false).saved(limit);
        assert_eq!((read_all(&mut body).data.len(), saved.is_intact()), (50_000, intact));
        if let Some(mut again) = ReplayBody::replay(&saved) {
            assert_eq!(
                read(&mut again, 2, Waker::noop()).data.len(),
                50_000,
                "kept in many chunks"
            );
        }
    }
}

#[test]
fn a_body_in_one_piece_is_kept_at_any_size() {
    let (mut body, saved) = stream(1, 1000, true).saved(10);
    read_all(&mut body);
    assert_eq!(read_all(&mut ReplayBody::replay(&saved).unwrap()).data.len(), 1000);
}

#[test]
fn a_body_known_to_be_too_long_is_not_kept_but_can_be_replayed_while_unread() {
    let (_, saved) = stream(10, 10, true).saved(99);
    read(&mut ReplayBody::replay(&saved).unwrap(), 1, Waker::noop());
    assert!(!saved.is_intact());
}

#[test]
fn a_takeover_wakes_the_reader_that_waits() {
    #[derive(Default)]
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }
    let woken = Arc::new(Flag::default());
    let (mut body, saved) = Source { events: [Event::Pending].into(), sized: false }.saved(10);
    read(&mut body, 1, &Arc::clone(&woken).into());
    assert!(!woken.0.load(Relaxed));
    ReplayBody::replay(&saved).unwrap();
    assert!(woken.0.load(Relaxed));
}

#[test]
fn a_source_that_panics_is_not_replayed_or_passed_off_as_whole() {
    let source = Source { events: [Event::Data(vec![1])].into(), sized: false };
    let lose_a_frame = |_| -> Frame<Bytes> { std::panic::resume_unwind(Box::new(())) };
    let mut body = ReplayBody::new(http_body_util::BodyExt::map_frame(source, lose_a_frame));
    let saved = body.save(100).unwrap();
    let mut poll = || Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop()));

    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut poll)).is_err());
    assert!(matches!(poll(), Poll::Ready(Some(Err(_)))));
    assert!(ReplayBody::replay(&saved).is_none());
}
