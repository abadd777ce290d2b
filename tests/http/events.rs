//! Event streams, judged by their first output.

use std::{convert::Infallible, io, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use proptest::prelude::*;
use support::{server::*, *};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, service_fn};
use tower_keel::{
    BoxClient, CircuitBreaker, CircuitState, Health, Retryable, VerdictKind,
    http::{BufferResponseLayer, Http, buffer::EventKind, summary},
    presets,
    protocol::Classify,
};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Clone, Debug)]
pub enum Beat {
    Send(Bytes),
    Wait(Duration),
    Cut,
}
use Beat::{Cut, Wait};

fn text(text: &str) -> Beat {
    Beat::Send(Bytes::copy_from_slice(text.as_bytes()))
}

pub fn body(beats: Vec<Beat>) -> Body {
    let frames = stream::iter(beats).filter_map(async |beat| match beat {
        Beat::Send(data) => Some(Ok(Frame::data(data))),
        Wait(time) => {
            sleep(time).await;
            None
        }
        Cut => Some(Err(io::ErrorKind::ConnectionReset.into())),
    });
    StreamBody::new(frames).boxed_unsync()
}

/// Answers with these streams in order, and then with the last one.
fn server(streams: Vec<Vec<Beat>>) -> (BoxClient<Request<()>, Response<Body>>, Notes<()>) {
    let attempts = Notes::default();
    let notes = attempts.clone();
    let answer = move |_| {
        let beats = streams[notes.add(()).min(streams.len()) - 1].clone();
        let response =
            Response::builder().header("content-type", "text/event-stream").body(body(beats));
        std::future::ready(Ok::<_, Infallible>(response.unwrap()))
    };
    (BoxClient::new(service_fn(answer)), attempts)
}

fn post() -> Request<()> {
    request(Method::POST, "http://llm/v1/messages", ())
}

/// The bytes up to the body's end, and its error if it has one.
pub async fn read(
    mut body: impl http_body::Body<Data = Bytes, Error = BoxError> + Unpin,
) -> (Vec<u8>, Option<BoxError>) {
    let mut bytes = Vec::new();
    loop {
        match body.frame().await {
            Some(Ok(frame)) => bytes.extend(frame.into_data().unwrap_or_default()),
            end => return (bytes, end.and_then(Result::err)),
        }
    }
}

const START: &str = "event: message_start\ndata: {\"type\":\"message_start\"}\n\n";
const OVERLOADED: &str =
    "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";
const WORD: &str = "event: content_block_delta\ndata: {\"delta\":{\"text\":\"h\u{e9}\"}}\n\n";

/// Each vendor's way to fail before any output, and the cause that it is given.
const FAILURES: [(&str, &str); 13] = [
    (
        "\u{feff}event: ping\r\ndata: {}\r\n\r\nevent: error\r\ndata: {\"error\":{\"type\":\"api_error\"}}\r\n\r\n",
        "stream error 500",
    ),
    (
        "event: error\rdata: {\"error\":\rdata: {\"type\":\"rate_limit_error\"}}\r\r",
        "stream error 429",
    ),
    (
        "data: {\"choices\":[]}\n\ndata: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\ndata: {\"error\":{\"type\":\"server_error\",\"code\":null}}\n\n",
        "stream error 500",
    ),
    (
        "data: {\"type\":\"response.created\"}\n\ndata: {\"type\":\"error\",\"code\":\"rate_limit_exceeded\"}\n\n",
        "stream error 429",
    ),
    (
        "event: keepalive\ndata: {}\n\ndata: {\"type\":\"error\",\"error\":{\"code\":\"timeout_error\"}}\n\n",
        "stream error 504",
    ),
    (
        "event: response.failed\ndata: {\"response\":{\"error\":{\"code\":\"server_error\"}}}\n\n",
        "stream error 500",
    ),
    (
        ": PROCESSING\n\ndata: {\"choices\":[{\"delta\":{}}],\"error\":{\"code\":502}}\n\n",
        "stream error 502",
    ),
    ("data: {\"error\":{\"code\":\"503\"}}", "stream error 503"),
    (
        "{\n  \"error\": {\n    \"code\": 503,\n    \"status\": \"UNAVAILABLE\"\n  }\n}\n",
        "stream error 503",
    ),
    ("data: {\"error\":{\"code\":\"insufficient_quota\"}}\n\n", "quota exhausted"),
    ("data: {\"error\":{\"type\":\"invalid_request_error\"}}\n\n", "stream error 400"),
    ("event: error\ndata: no JSON\n\n", "stream error 500"),
    ("data: {\"choices\":[]}\n\ndata: [DONE]\n\n", "empty stream"),
];

/// Streams whose output has begun, whatever follows.
const ANSWERS: [&str; 3] = [
    WORD,
    "data: {\"error\":null,\"choices\":[{\"delta\":{\"content\":\"error\"}}]}\n\n",
    "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"tool_calls\":[{}]}}]}\n\n",
];

fn run<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(future)
}

pub fn split(bytes: &[u8], places: &[prop::sample::Index]) -> Vec<Beat> {
    let mut ends: Vec<_> =
        places.iter().map(|place| place.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
    ends.sort_unstable();
    ends.windows(2)
        .map(|part| Beat::Send(Bytes::copy_from_slice(&bytes[part[0]..part[1]])))
        .collect()
}

#[test]
fn a_stream_is_judged_alike_and_read_whole_wherever_it_is_split() {
    let answers = ANSWERS.map(|answer| (format!("{START}{answer}{OVERLOADED}"), "status 200"));
    for (stream, cause) in
        FAILURES.map(|(stream, cause)| (stream.to_owned(), cause)).into_iter().chain(answers)
    {
        let bytes = Bytes::from(stream.clone());
        let halves = (0..bytes.len()).map(|at| vec![bytes.slice(..at), bytes.slice(at..)]);
        for chunks in halves.chain([(0..bytes.len()).map(|at| bytes.slice(at..=at)).collect()]) {
            run(async {
                let (server, _) = server(vec![chunks.into_iter().map(Beat::Send).collect()]);
                let outcome = send(
                    &BufferResponseLayer::new(1000).event_streams(secs(3)).layer(server),
                    post(),
                )
                .await;
                assert_eq!(Http::llm().classify(&outcome).cause().to_string(), cause, "{stream}");
                assert_eq!(read(outcome.unwrap().into_body()).await.0, bytes);
            });
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_stream_that_is_cut_anywhere_gives_the_bytes_of_one_answer(cut: prop::sample::Index, places: [prop::sample::Index; 4]) {
        let (first, second) = (format!("{START}{WORD}{WORD}"), format!(": second\n{WORD}"));
        let cut = cut.index(first.len());
        let mut beats = split(&first.as_bytes()[..cut], &places);
        beats.push(Cut);
        let (bytes, error) = run(async {
            let client = presets::llm().layer(server(vec![beats, split(second.as_bytes(), &places)]).0);
            read(send(&client, post()).await.unwrap().into_body()).await
        });
        let has_begun = cut >= START.len() + WORD.len();
        prop_assert_eq!(error.is_some(), has_begun);
        prop_assert_eq!(bytes, if has_begun { &first.as_bytes()[..cut] } else { second.as_bytes() });
    }
}

#[tokio::test]
async fn an_error_before_the_output_is_retried_over_a_socket_and_the_last_one_reaches_the_caller() {
    for (failures, expected, attempts) in [(2, WORD, 3), (9, OVERLOADED, 4)] {
        let stream = move |n| format!("{START}{}", if n <= failures { OVERLOADED } else { WORD });
        let upstream =
            Upstream::start(move |n| ([("content-type", "text/event-stream")], stream(n))).await;
        let client = presets::llm().policy(quick().build().unwrap()).layer(reqwest_client());
        let response =
            send(&client, reqwest_request(Method::POST, &upstream.chat())).await.unwrap();
        assert_eq!((response.status().as_u16(), summary(&response).attempts()), (200, attempts));
        assert_eq!(response.text().await.unwrap(), format!("{START}{expected}"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_in_a_stream_counts_for_the_breaker_and_moves_to_another_member() {
    let ((bad, tries), (good, _)) =
        (server(vec![vec![text(OVERLOADED)]]), server(vec![vec![text(WORD)]]));
    let breaker = CircuitBreaker::classic(2, secs(60), 1).unwrap();
    let members =
        [tower_keel::Member::new("bad", bad), tower_keel::Member::new("good", good).priority(1)];
    let client = presets::llm().breaker(breaker.clone()).failover(members).unwrap();
    for _ in 0..3 {
        assert_eq!(read(client.send(post()).await.unwrap().into_body()).await.0, WORD.as_bytes());
    }
    assert_eq!((tries.count(), breaker.circuit("bad").state()), (2, CircuitState::Open));
}

#[tokio::test(start_paused = true)]
async fn a_post_that_got_its_200_was_processed_whatever_the_error_says() {
    let layer = BufferResponseLayer::new(1000).event_streams(secs(3));
    let outcome = send(&layer.layer(server(vec![vec![text(FAILURES[1].0)]]).0), post()).await;
    let verdict = Http::client().classify(&outcome);
    assert_eq!(
        (verdict.kind(), verdict.retryable(), verdict.health()),
        (VerdictKind::Throttled, Retryable::IfIdempotent, Health::Unknown)
    );
}

#[tokio::test(start_paused = true)]
async fn the_preset_holds_the_head_until_the_output_for_at_most_3_s_and_a_mebibyte() {
    let pings = text(&"event: ping\ndata: {}\n\n".repeat(50_000));
    for (preamble, wait, held) in [(text(START), 1, 1), (text(START), 600, 3), (pings, 2, 0)] {
        let (server, attempts) = server(vec![vec![preamble, Wait(secs(wait)), text(WORD)]]);
        let start = Instant::now();
        let response = send(&presets::llm().layer(server), post()).await.unwrap();
        assert_eq!(start.elapsed(), secs(held));
        let (bytes, error) = read(response.into_body()).await;
        assert!(bytes.ends_with(WORD.as_bytes()) && error.is_none() && attempts.count() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_the_first_output_fails_the_attempt_in_spite_of_pings() {
    let pinging = (0..100).flat_map(|_| [text(": ping\n\n"), Wait(secs(1))]).collect();
    let (server, start) =
        (server(vec![pinging, vec![Wait(secs(9)), text(WORD)]]).0, Instant::now());
    let preset = presets::llm()
        .policy(quick().build().unwrap())
        .buffer(|it| it.first_output_within(secs(10)));
    let response = send(&preset.layer(server), post()).await.unwrap();
    assert_eq!((summary(&response).attempts(), start.elapsed()), (2, ms(19_001)));
}

#[tokio::test(start_paused = true)]
async fn silence_ends_the_body_but_a_slow_reader_does_not() {
    let beats = vec![
        text(WORD),
        Wait(secs(4)),
        text(WORD),
        Wait(secs(4)),
        text(WORD),
        Wait(secs(6)),
        text(WORD),
    ];
    let client = presets::llm().buffer(|it| it.max_silence(secs(5))).layer(server(vec![beats]).0);
    let response = send(&client, post()).await.unwrap();
    sleep(secs(60)).await;
    let (bytes, error) = read(response.into_body()).await;
    assert_eq!(bytes, WORD.repeat(3).as_bytes());
    assert_eq!(error.unwrap().downcast::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn a_judge_of_the_users_knows_other_events() {
    let layer = BufferResponseLayer::new(1000).judge_events(|event, usual| match event.data() {
        "queued" => EventKind::Preamble,
        "busy" => EventKind::Error(StatusCode::SERVICE_UNAVAILABLE),
        _ => usual,
    });
    let (server, attempts) = server(vec![
        vec![text("data: queued\n\ndata: busy\n\n")],
        vec![text("data: 1\n\ndata: busy\n\n")],
    ]);
    send(&(retry(Http::client()), layer).layer(server), Request::new(())).await.unwrap();
    assert_eq!(attempts.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_head_is_not_held_for_a_stream_that_is_compressed_or_no_success() {
    for (status, encoding, held) in [(200, "identity", 2), (200, "gzip", 0), (302, "identity", 0)] {
        let slow = server(vec![vec![Wait(secs(2)), text(WORD)]]).0;
        let server = tower::util::MapResponse::new(slow, move |mut response: Response<Body>| {
            *response.status_mut() = StatusCode::from_u16(status).unwrap();
            response.headers_mut().insert("content-encoding", encoding.parse().unwrap());
            response
        });
        let start = Instant::now();
        send(&presets::llm().layer(server), post()).await.unwrap();
        assert_eq!(start.elapsed(), secs(held), "{status} {encoding}");
    }
}

#[tokio::test(start_paused = true)]
async fn before_the_output_a_cut_fails_the_attempt_up_to_the_limit_and_an_end_does_not() {
    for (limit, last, fails) in
        [(START.len(), Cut, true), (START.len() - 1, Cut, false), (1000, Wait(secs(1)), false)]
    {
        let layer = BufferResponseLayer::new(limit).first_output_within(secs(10));
        let result = send(&layer.layer(server(vec![vec![text(START), last]]).0), post()).await;
        assert_eq!(result.is_err(), fails, "{limit}");
    }
}
