//! Downloads from servers on loopback that have the habits of real ones.

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method};
use support::{server::*, *};
use tokio::{task::yield_now, time::sleep};
use tower::{Layer, service_fn};

use crate::{
    events::read,
    file_server::{SIZE, file},
    resuming::layer,
};

type Headers = &'static [(&'static str, &'static str)];

const TAG: (&str, &str) = ("etag", "\"7\"");
const DATE: (&str, &str) = ("last-modified", "Sat, 26 Dec 2020 10:00:00 GMT");
const DATED: Headers = &[DATE, ("content-type", "text/plain")];
const GZIP: (&str, &str) = ("content-encoding", "gzip");
const STORED_GZIP: (&str, &str) = ("x-goog-stored-content-encoding", "gzip");
const SIZED: (&str, &str) = ("content-length", "1000");
const CUT: usize = 400;

fn with(status: u16, headers: &[(&str, &str)], body: Body) -> Response {
    let head =
        headers.iter().fold(Response::builder(), |head, (name, value)| head.header(*name, *value));
    head.status(status).body(body).unwrap()
}

/// It is sent in chunks unless the headers have a length. After [`CUT`] bytes it pauses, and then `goes_on` or is cut.
fn halting(headers: &[(&str, &str)], goes_on: bool) -> Response {
    let rest = stream::once(async move {
        // Either lets the server send what it has.
        if goes_on {
            sleep(secs(600)).await
        } else {
            yield_now().await
        }
        goes_on.then(|| file(0).slice(CUT..)).ok_or("cut")
    });
    with(200, headers, Body::from_stream(stream::iter([Ok(file(0).slice(..CUT))]).chain(rest)))
}

/// The range of `whole` that is `asked` for, whatever `If-Range` says.
fn part(asked: &HeaderMap, headers: &[(&str, &str)], whole: Bytes) -> Response {
    let range = asked["range"].to_str().unwrap().strip_prefix("bytes=").unwrap();
    let from: usize = range.split_once('-').unwrap().0.parse().unwrap();
    let range = format!("bytes {from}-{}/{}", whole.len() - 1, whole.len());
    with(206, &[headers, &[("content-range", &range)]].concat(), whole.slice(from..).into())
}

/// How many bytes arrive, why no more do, and the number of requests. Each is redirected to a path with a fresh token, if
/// it `is_signed`. `script` is given its number.
async fn download(
    is_signed: bool,
    script: impl Fn(usize, &HeaderMap) -> Response + Clone + Send + Sync + 'static,
) -> (usize, String, usize) {
    let (asked, tokens) = (Notes::default(), Notes::default());
    let notes = asked.clone();
    let sign =
        async move || Redirect::temporary(&format!("/blob/t{}", tokens.add(()))).into_response();
    let app = Router::new().route("/signed", get(sign));
    let url =
        serve(app.fallback(async move |it: Request| script(notes.add(()), it.headers()))).await;
    let call = reqwest_request(
        Method::GET,
        &format!("{url}/{}", if is_signed { "signed" } else { "file" }),
    );

    let client = layer().layer(own_client());
    let (mut response, mut bytes) = (send(&client, call).await.unwrap(), Vec::new());
    let error = loop {
        match soon(response.chunk()).await {
            Ok(Some(chunk)) => bytes.extend(chunk),
            end => break end.err(),
        }
    };
    assert_eq!(bytes, file(0)[..bytes.len()], "a wrong byte was delivered");
    let sources =
        std::iter::successors(error.as_ref().map(|it| it as &dyn std::error::Error), |it| {
            it.source()
        });
    let reason =
        sources.filter_map(|it| Some(it.to_string().split_once("resumed: ")?.1.to_owned())).next();
    (bytes.len(), reason.unwrap_or_default(), asked.count())
}

fn whole_after(requests: usize) -> (usize, String, usize) {
    (SIZE, String::new(), requests)
}

fn changed_after(requests: usize) -> (usize, String, usize) {
    (CUT, "the file has changed".into(), requests)
}

#[tokio::test]
async fn a_part_may_leave_out_what_the_first_answer_has_told() {
    let cases: [(Headers, Headers); 4] = [
        (DATED, &[]),
        (&[TAG, GZIP, DATE], &[TAG]),
        (&[TAG, ("content-encoding", "identity")], &[TAG]),
        (&[TAG], &[TAG, ("content-encoding", "identity")]),
    ];
    for (first, later) in cases {
        let found = download(false, move |number, asked| match number {
            1 => halting(&[first, &[SIZED]].concat(), false),
            _ => part(asked, later, file(0)),
        });
        assert_eq!(found.await, whole_after(2), "{first:?}");
    }
}

#[tokio::test]
async fn another_file_is_not_joined_where_a_server_ignores_if_range() {
    let cases: [(Headers, Headers); 3] = [
        (&[TAG], &[("etag", "\"8\"")]),
        (DATED, &[("last-modified", "Sun, 27 Dec 2020 10:00:00 GMT")]),
        (DATED, &[]),
    ];
    for (first, later) in cases {
        let found = download(false, move |number, asked| match number {
            1 => halting(&[first, &[SIZED]].concat(), false),
            _ => part(asked, later, file(1)),
        });
        assert_eq!(found.await, changed_after(2), "{later:?}");
    }
}

#[tokio::test]
async fn a_change_that_neither_a_part_nor_the_overlap_would_show_is_asked_about() {
    let edited = Bytes::from([&file(0)[..CUT], &file(1)[CUT..]].concat());
    let found = download(false, move |number, asked| match asked.get("if-unmodified-since") {
        _ if number == 1 => halting(&[DATE, SIZED], false),
        Some(date) if date == DATE.1 => with(412, &[], Body::empty()),
        _ => part(asked, &[], edited.clone()),
    });
    assert_eq!(found.await, changed_after(2));
}

#[tokio::test]
async fn ranges_that_count_other_bytes_than_those_sent_are_not_used() {
    // Cloud Storage unpacks an object, and other servers pack one, only for a request with no range.
    let cases: [Headers; 3] = [
        &[TAG, STORED_GZIP],
        &[TAG, ("x-guploader-response-body-transformations", "gunzipped")],
        &[TAG, GZIP],
    ];
    for first in cases {
        let found = download(false, move |number, asked| match number {
            1 => halting(first, false),
            _ if asked.contains_key("range") => part(asked, &[TAG], file(1)),
            _ => with(200, first, file(0).into()),
        });
        assert_eq!(found.await.0, SIZE, "{first:?}");
    }
    let stored = download(false, |number, _| match number {
        1 => halting(&[TAG, STORED_GZIP], false),
        _ => with(200, &[TAG, STORED_GZIP, GZIP], file(1).into()),
    });
    assert_eq!(stored.await, changed_after(2));
    let weak = download(false, |_, _| halting(&[("etag", "W/\"7\""), STORED_GZIP, DATE], false));
    assert_eq!(weak.await, (CUT, "the server gave no strong validator".into(), 1));
}

#[tokio::test]
async fn bytes_that_come_again_must_be_the_same() {
    // As beneath a client that decompresses, and does not know that a 206 with no encoding is packed.
    let packed = download(false, |number, asked| match number {
        1 => halting(&[TAG], false),
        _ if asked.contains_key("range") => part(asked, &[TAG], file(1).slice(..900)),
        _ => with(200, &[TAG], file(0).into()),
    });
    assert_eq!(packed.await, whole_after(3));

    let only_the_rest = download(false, |number, _| match number {
        1 => halting(&[TAG, SIZED], false),
        _ => with(
            200,
            &[TAG],
            Body::from_stream(stream::iter([Ok::<_, Failure>(file(0).slice(CUT..))])),
        ),
    });
    assert_eq!(only_the_rest.await, changed_after(2));
}

#[tokio::test]
async fn a_signed_url_with_a_fresh_token_is_the_same_file_if_the_validator_and_the_bytes_say_so() {
    let cases: [(Headers, Headers, _, _); 4] = [
        (&[TAG], &[TAG], 0, whole_after(2)),
        (DATED, DATED, 0, whole_after(2)),
        (&[TAG], &[("etag", "\"8\"")], 0, changed_after(2)),
        // nginx makes the same tag for two files of one size and date.
        (&[TAG], &[TAG], 1, changed_after(2)),
    ];
    for (first, later, version, expected) in cases {
        let found = download(true, move |number, asked| match number {
            1 => halting(&[first, &[SIZED]].concat(), false),
            _ => part(asked, later, file(version)),
        });
        assert_eq!(found.await, expected, "{later:?} {version}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_body_that_cant_be_resumed_is_waited_for() {
    let cases: [(Headers, _, _); 6] = [
        (&[], 4, 1),
        (&[("etag", "W/\"7\"")], 4, 1),
        (&[TAG, ("accept-ranges", "none")], 4, 1),
        (&[TAG, STORED_GZIP], 4, 1),
        (&[TAG], 1, 1),
        // Only a second answer shows that this one knows no ranges.
        (&[TAG], 4, 2),
    ];
    for (headers, attempts, requests) in cases {
        let asked = Notes::default();
        let notes = asked.clone();
        let server = service_fn(move |_: http::Request<()>| {
            notes.add(());
            std::future::ready(Ok::<_, Failure>(halting(&[headers, &[SIZED]].concat(), true)))
        });
        let client = layer().policy(quick().max_attempts(attempts).build().unwrap()).layer(server);
        let (bytes, error) =
            read(send(&client, http::Request::new(())).await.unwrap().into_body()).await;
        assert!(bytes == file(0) && error.is_none(), "{headers:?}: {error:?}");
        assert_eq!(asked.count(), requests, "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_body_is_waited_for_if_the_next_answer_shows_that_there_can_be_no_other() {
    // A URL that is good for one request, a file that has changed, and a part that names no version.
    let cases: [(u16, Headers); 3] = [(403, &[]), (200, &[("etag", "\"8\"")]), (206, &[])];
    for (status, headers) in cases {
        let asked = Notes::default();
        let notes = asked.clone();
        let server = service_fn(move |_: http::Request<()>| {
            let first = (notes.add(()) == 1).then(|| halting(&[TAG, SIZED], true));
            std::future::ready(Ok::<_, Failure>(
                first.unwrap_or_else(|| with(status, headers, Body::empty())),
            ))
        });
        let response = send(&layer().layer(server), http::Request::new(())).await.unwrap();
        let (bytes, error) = read(response.into_body()).await;
        assert!(bytes == file(0) && error.is_none(), "{status}: {error:?}");
        assert_eq!(asked.count(), 2);
    }
}
