//! The bytes that arrive of a download that is cut.

use std::sync::Arc;

use http::{HeaderMap, Method, Request, Response};
use http_body_util::BodyExt;
use proptest::{prelude::*, sample::Index};
use support::{server::*, *};
use tokio::{io::AsyncWriteExt, time::Instant};
use tower::Layer;
use tower_keel::{
    http::{Http, ResumeLayer, resume::ResumeError},
    presets,
};

use crate::{
    events::{Beat, Body, read},
    file_server::*,
};

pub fn layer() -> ResumeLayer {
    ResumeLayer::new(Http::client()).policy(quick().build().unwrap())
}

/// The bytes that arrive, the error if there is one, and how many requests that took.
async fn download(turns: impl Into<Arc<[Turn]>>) -> (usize, String, usize) {
    let (server, asked) = server(turns);
    let (bytes, error) =
        read(send(&layer().layer(server), Request::new(())).await.unwrap().into_body()).await;
    assert_eq!(bytes, file(0)[..bytes.len()], "a wrong byte was delivered");
    let error = error.map(|error| error.downcast::<ResumeError>().unwrap());
    assert!(
        error
            .as_ref()
            .is_none_or(|error| error.has_changed() == error.to_string().contains("changed"))
    );
    let reason = error.map(|error| error.to_string().split_once(": ").unwrap().1.to_owned());
    (bytes.len(), reason.unwrap_or_default(), asked.count())
}

#[tokio::test(start_paused = true)]
async fn it_copes_with_what_servers_do_to_a_range() {
    let unknown_size = |bytes| Turn { tells_size: false, ..cut_after(bytes) };
    for (turns, requests) in [
        (vec![cut_after(400), WHOLE], 2),
        (vec![cut_after(0), WHOLE], 2),
        (vec![cut_after(SIZE)], 1),
        (vec![cut_after(10)], 100),
        (vec![Turn { ending: Some((400, Beat::Wait(secs(31)))), ..WHOLE }], 3),
        (vec![Turn { ending: Some((400, Beat::Wait(ms(1)))), ..WHOLE }], 3),
        (vec![cut_after(400), Turn { ignores_range: true, ..WHOLE }], 2),
        (vec![cut_after(400), Turn { starts_earlier: 150, ..WHOLE }], 2),
        (vec![cut_after(400), Turn { starts_later: 1, ..WHOLE }, WHOLE], 3),
        (vec![cut_after(400), Turn { at_most: 100, ..WHOLE }], 7),
        (vec![cut_after(400), Turn { status: Some(503), ..WHOLE }, WHOLE], 3),
        (vec![Turn { tells_size: false, ..WHOLE }], 1),
        (vec![unknown_size(400), WHOLE], 2),
        (vec![unknown_size(SIZE), WHOLE], 2),
    ] {
        assert_eq!(download(turns.clone()).await, (SIZE, String::new(), requests), "{turns:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_that_cant_go_on_says_why() {
    const NO_VALIDATOR: &str = "the server gave no strong validator";
    const NOW: &str = "Sat, 26 Dec 2026 10:00:01 GMT";
    const BEFORE: &str = "Sat, 26 Dec 2026 10:00:00 GMT";
    let with = |validator| vec![Turn { validator, ..cut_after(400) }];
    let then = |next| vec![cut_after(400), next];
    for (turns, reason, requests) in [
        (with(&[]), NO_VALIDATOR, 1),
        (with(&[("etag", "W/\"0\""), ("last-modified", BEFORE), ("date", NOW)]), NO_VALIDATOR, 1),
        (with(&[("last-modified", NOW), ("date", NOW)]), NO_VALIDATOR, 1),
        (then(Turn { validator: &[], ignores_if_range: true, ..changed() }), NO_VALIDATOR, 2),
        (then(changed()), "the file has changed", 2),
        (then(Turn { validator: &[], ..changed() }), "the file has changed", 2),
        (
            then(Turn { starts_earlier: 100, at_most: 0, ..WHOLE }),
            "attempts exhausted, after response body cut",
            4,
        ),
        (then(Turn { ignores_if_range: true, ..changed() }), "the file has changed", 2),
        (
            then(Turn {
                validator: &[("etag", "\"0\""), ("content-encoding", "gzip")],
                ..changed()
            }),
            "the file has changed",
            2,
        ),
        (then(Turn { status: Some(416), ..WHOLE }), "the file has changed", 2),
        (then(Turn { status: Some(403), ..WHOLE }), "not retryable, after status 403", 2),
        (then(Turn { status: Some(304), ..WHOLE }), "not retryable, after status 304", 2),
        (
            then(Turn { ignores_range: true, ..cut_after(400) }),
            "attempts exhausted, after response body cut",
            4,
        ),
    ] {
        assert_eq!(download(turns).await, (400, reason.into(), requests));
    }
    assert_eq!(
        download(with(&[("last-modified", BEFORE), ("date", NOW)])).await,
        (SIZE, String::new(), 3)
    );
}

fn any_turn() -> impl Strategy<Value = Turn> {
    let ending = prop::option::weighted(
        0.8,
        (0..SIZE, prop_oneof![Just(Beat::Cut), Just(Beat::Wait(secs(99)))]),
    );
    let habits = (any::<[bool; 3]>(), prop_oneof![Just(0), 0..SIZE], 1..2 * SIZE);
    (prop::bool::weighted(0.05), habits, ending, any::<[Index; 3]>()).prop_map(
        |(
            has_changed,
            ([ignores_range, ignores_if_range, tells_size], starts_earlier, at_most),
            ending,
            splits,
        )| {
            let base = if has_changed { changed() } else { WHOLE };
            Turn {
                ignores_range,
                ignores_if_range,
                tells_size,
                starts_earlier,
                at_most,
                ending,
                splits: splits.into(),
                ..base
            }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_the_server_does_the_caller_gets_the_right_bytes_or_an_error(
        mut turns in prop::collection::vec(any_turn(), 1..8),
        own in prop::option::of((0..SIZE / 2, SIZE / 2..SIZE)),
    ) {
        turns.push(WHOLE);
        let (version, has_changed) = (turns[0].version, turns.iter().any(|turn| turn.version == 1));
        let wanted = own.filter(|_| !turns[0].ignores_range).map_or(0..SIZE, |(first, last)| {
            first.saturating_sub(turns[0].starts_earlier)..(last + 1).min(first + turns[0].at_most)
        });
        let mut request = Request::new(());
        request.headers_mut().extend(own.map(|(first, last)| (http::header::RANGE, format!("bytes={first}-{last}").parse().unwrap())));
        let client = layer().policy(quick().max_attempts(10).build().unwrap()).layer(server(turns).0);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (bytes, error) = runtime.block_on(async { read(send(&client, request).await.unwrap().into_body()).await });

        let expected = file(version).slice(wanted);
        prop_assert!(expected.starts_with(&bytes));
        prop_assert!(if error.is_some() { has_changed } else { bytes == expected }, "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn trailers_are_passed_on_only_if_they_are_of_the_whole_body() {
    let chunked = Turn { tells_size: false, ignores_range: true, ..WHOLE };
    for (turns, has_trailers) in [
        (vec![WHOLE], true),
        (vec![chunked.clone()], true),
        (vec![Turn { ending: Some((400, Beat::Wait(secs(0)))), ..WHOLE }, WHOLE], false),
        (vec![Turn { tells_size: false, ..cut_after(400) }, chunked], false),
    ] {
        let trailed =
            tower::util::MapResponse::new(server(turns.clone()).0, |it: Response<Body>| {
                it.map(|body| {
                    body.with_trailers(async { Some(Ok(HeaderMap::new())) }).boxed_unsync()
                })
            });
        let response = send(&layer().layer(trailed), Request::new(())).await.unwrap();
        let body = response.into_body().collect().await.unwrap();
        assert_eq!(
            (body.trailers().is_some(), body.to_bytes()),
            (has_trailers, file(0)),
            "{turns:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_get_is_resumed() {
    let (server, asked) = server([cut_after(400), WHOLE]);
    let response = send(&layer().layer(server), request(Method::POST, "/", ())).await.unwrap();
    assert!(read(response.into_body()).await.1.is_some());
    assert_eq!(asked.all(), [HeaderMap::new()]);
}

#[tokio::test]
async fn over_reqwest_the_further_request_has_the_first_ones_headers() {
    let heads = Notes::default();
    let notes = heads.clone();
    let (url, _) = serve_raw(move |number, mut socket| {
        let notes = notes.clone();
        async move {
            notes.add(read_head(&mut socket).await.unwrap());
            let rest = if number == 1 {
                "200 OK\r\netag: \"7\"\r\ncontent-length: 8\r\n\r\nhalf"
            } else {
                "206 Partial\r\netag: \"7\"\r\ncontent-range: bytes 4-7/8\r\ncontent-length: 4\r\n\r\n way"
            };
            socket.write_all(format!("HTTP/1.1 {rest}").as_bytes()).await
        }
    })
    .await;
    let request = reqwest_client()
        .get(&url)
        .bearer_auth("token")
        .header("if-none-match", "\"6\"")
        .build()
        .unwrap();
    let client = (layer(), presets::client()).layer(reqwest_client());
    let response =
        tokio::spawn(async move { send(&client, request).await }).await.unwrap().unwrap();
    assert_eq!(
        (response.content_length(), response.url().as_str()),
        (Some(8), &*format!("{url}/"))
    );
    assert_eq!(response.text().await.unwrap(), "half way");
    let second = &heads.all()[1];
    for line in [
        "authorization: Bearer token",
        "range: bytes=4-7",
        "if-range: \"7\"",
        "accept-encoding: identity",
    ] {
        assert!(second.contains(line) && !second.contains("if-none-match"), "{second}");
    }
}

#[tokio::test(start_paused = true)]
async fn beneath_a_client_that_decompresses_it_starts_over_and_skips() {
    // Such a client removes the length and the encoding, and makes garbage of a range.
    let decoding =
        server([Turn { tells_size: false, ..cut_after(400) }, Turn { version: 1, ..WHOLE }, WHOLE]);
    let strip = tower::util::MapResponse::new(decoding.0, |mut response: Response<Body>| {
        response.headers_mut().remove("content-length");
        *response.version_mut() = http::Version::HTTP_2;
        response
    });
    assert_eq!(
        read(send(&layer().layer(strip), Request::new(())).await.unwrap().into_body()).await.0,
        file(0)
    );
    assert!(!decoding.1.all()[2].contains_key("range"));
}

/// Of unknown size, and cut after four bytes.
const CHUNKED: &str = "200 OK\r\netag: \"7\"\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n";

/// What a client gets from a server that gives these raw answers, each on a connection of its own.
async fn from_raw(answers: &'static [&'static str]) -> Result<String, String> {
    let (url, _) = serve_raw(move |number, mut socket| async move {
        answer(&mut socket, &format!("HTTP/1.1 {}", answers[number.min(answers.len()) - 1])).await
    })
    .await;
    let response =
        send(&layer().layer(reqwest_client()), reqwest_request(Method::GET, &url)).await.unwrap();
    response.text().await.map_err(|error| format!("{error:?}"))
}

#[tokio::test]
async fn an_answer_that_contradicts_itself_or_is_of_another_file_is_not_joined() {
    const SIZED: &str =
        "200 OK\r\netag: \"7\"\r\nlast-modified: a\r\ncontent-length: 8\r\n\r\nhalf";
    const REST: &str =
        "206 OK\r\netag: \"7\"\r\ncontent-range: bytes 4-7/8\r\ncontent-length: 4\r\n\r\n way";
    const MOVED: &str =
        "302 Found\r\nlocation: /v2\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let cases: [(&[&str], &str); 4] = [
        (&[SIZED, MOVED, REST], "Changed"),
        (
            &[
                SIZED,
                "200 OK\r\netag: \"7\"\r\nlast-modified: b\r\ncontent-length: 8\r\n\r\nnew text",
            ],
            "Changed",
        ),
        (
            &[
                SIZED,
                "206 OK\r\netag: \"7\"\r\ncontent-range: bytes 4-7/8\r\ncontent-length: 8\r\n\r\nhalf way",
            ],
            "wrong range",
        ),
        (&[CHUNKED, "200 OK\r\netag: \"7\"\r\n\r\nhalf w"], "wrong range"),
    ];
    for (answers, reason) in cases {
        let result = from_raw(answers).await;
        assert!(
            result.as_ref().is_err_and(|error| error.contains(reason)),
            "{answers:?}: {result:?}"
        );
    }
    let tail = &[
        CHUNKED,
        "200 OK\r\netag: \"7\"\r\ncontent-range: bytes 3-7/8\r\ncontent-length: 5\r\n\r\nf way",
    ];
    assert_eq!(from_raw(tail).await.unwrap(), "half way");
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_ignored_the_range_is_left_once_the_wanted_part_is_whole() {
    let stalling = Turn { ignores_range: true, ending: Some((600, Beat::Wait(secs(20)))), ..WHOLE };
    let client = layer().layer(server([cut_after(100), stalling]).0);
    let request = Request::get("/").header("range", "bytes=0-499").body(()).unwrap();
    let start = Instant::now();
    let (bytes, error) = read(send(&client, request).await.unwrap().into_body()).await;
    assert!(bytes == file(0)[..500] && error.is_none(), "{error:?}");
    assert!(start.elapsed() < secs(1));
}

#[tokio::test]
async fn a_short_part_of_a_file_of_unknown_size_is_not_taken_for_its_end() {
    let answers = &[
        CHUNKED,
        "206 OK\r\netag: \"7\"\r\ncontent-range: bytes 4-5/*\r\nconnection: close\r\ncontent-length: 2\r\n\r\n w",
        "206 OK\r\netag: \"7\"\r\ncontent-range: bytes 6-7/8\r\ncontent-length: 2\r\n\r\nay",
    ];
    assert_eq!(from_raw(answers).await.unwrap(), "half way");
}
