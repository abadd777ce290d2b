//! Response bodies: buffered, cut and discarded.

use std::future::pending;

use http::Method;
use http_body_util::BodyExt;
use support::{server::*, *};
use tokio::{io::AsyncReadExt, sync::mpsc};
use tower::{Layer, ServiceExt};
use tower_keel::{
    Verdict,
    http::{BufferResponseLayer, Http, summary},
};

/// A server that answers its first connection with `first` and closes it.
async fn cut_once(first: &'static str) -> (String, Notes<()>) {
    serve_raw(move |number, mut socket| async move {
        answer(&mut socket, if number == 1 { first } else { RAW_OK }).await
    })
    .await
}

/// A server that answers with `start` and then stalls.
async fn stalling(start: &'static str) -> String {
    let stall = move |_, mut socket| async move {
        answer(&mut socket, start).await.unwrap();
        pending::<()>().await;
    };
    serve_raw(stall).await.0
}

const HALF: &str = "HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\nhalf";

#[tokio::test]
async fn a_cut_download_is_retried_only_with_the_layer_and_only_if_idempotent() {
    let buffered = (retry(Http::client()), BufferResponseLayer::new(4)).layer(reqwest_client());
    let response =
        send(&buffered, reqwest_request(Method::GET, &cut_once(HALF).await.0)).await.unwrap();
    assert_eq!(response.text().await.unwrap(), "ok");

    let (url, connections) = cut_once(HALF).await;
    send(&buffered, reqwest_request(Method::POST, &url)).await.unwrap_err();
    assert_eq!(connections.count(), 1);

    let (url, connections) = cut_once(HALF).await;
    let response = retry(Http::client())
        .layer(reqwest_client())
        .oneshot(reqwest_request(Method::GET, &url))
        .await;
    assert!(response.unwrap().text().await.is_err() && connections.count() == 1);
}

#[tokio::test]
async fn a_cut_above_the_limit_or_in_an_errors_body_reaches_the_caller() {
    let not_found = "HTTP/1.1 404 Not Found\r\ncontent-length: 8\r\n\r\nhalf";
    for (limit, first) in [(3, HALF), (100, not_found)] {
        let client = (retry(Http::client()), BufferResponseLayer::new(limit)).layer(hyper_client());
        let response = client
            .oneshot(request(Method::GET, &cut_once(first).await.0, String::new()))
            .await
            .unwrap();
        let mut body = response.into_body();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "half");
        assert!(body.frame().await.unwrap().is_err());
    }
}

#[tokio::test]
async fn the_caller_gets_the_whole_body_its_length_and_its_url() {
    let text = "0123456789".repeat(300_000);
    let served = text.clone();
    let url = Upstream::start(move |_| served.clone()).await.url + "/file";
    for limit in [0, 1000, 3_000_000, usize::MAX] {
        let client = BufferResponseLayer::new(limit).layer(reqwest_client());
        let response = client.oneshot(reqwest_request(Method::GET, &url)).await.unwrap();
        assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(3_000_000)));
        assert!(response.text().await.unwrap() == text);
    }
}

#[tokio::test]
async fn trailers_survive_buffering() {
    let raw =
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\netag: 7\r\n\r\n";
    let client = BufferResponseLayer::new(100).layer(hyper_client());
    let response =
        client.oneshot(request(Method::GET, &cut_once(raw).await.0, String::new())).await.unwrap();
    assert_eq!(response.into_body().collect().await.unwrap().trailers().unwrap()["etag"], "7");
}

#[tokio::test]
async fn a_classifier_reads_the_body() {
    let upstream =
        Upstream::start(|n| (status(400), if n == 1 { "try again" } else { "no" })).await;
    let protocol = Http::client().classify_response(|response, verdict| match response.body() {
        Some(b"try again") => Verdict::throttled(),
        _ => verdict,
    });
    let client = (retry(protocol), BufferResponseLayer::new(100)).layer(reqwest_client());
    let response = client.oneshot(reqwest_request(Method::POST, &upstream.url)).await.unwrap();
    assert_eq!((response.text().await.unwrap().as_str(), upstream.seen.count()), ("no", 2));
}

#[tokio::test]
async fn an_event_stream_is_not_waited_for_and_a_stalled_error_only_briefly() {
    let client = (retry(Http::client()), BufferResponseLayer::new(100).error_wait(ms(5)))
        .layer(reqwest_client());
    let events =
        stalling("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\n\r\n").await;
    assert_eq!(
        soon(send(&client, reqwest_request(Method::GET, &events))).await.unwrap().status(),
        200
    );

    let error = stalling("HTTP/1.1 503 No\r\ncontent-length: 8\r\n\r\nhalf").await;
    assert_eq!(
        summary(&soon(send(&client, reqwest_request(Method::GET, &error))).await.unwrap())
            .attempts(),
        4
    );
}

#[tokio::test]
async fn a_discarded_response_that_stalls_delays_nothing_and_its_connection_is_closed() {
    let (closed, mut closings) = mpsc::unbounded_channel();
    let (url, _) = serve_raw(move |number, mut socket| {
        let closed = closed.clone();
        async move {
            let stalled = "HTTP/1.1 503 No\r\ncontent-length: 8\r\n\r\nhalf";
            answer(&mut socket, if number < 4 { stalled } else { RAW_OK }).await.unwrap();
            let _ = socket.read_u8().await;
            closed.send(number)
        }
    })
    .await;
    let client = retry(Http::client()).layer(hyper_client());

    let response = soon(send(&client, request(Method::GET, &url, String::new()))).await.unwrap();
    assert_eq!(response.status(), 200);
    for _ in 1..4 {
        assert!(soon(closings.recv()).await.unwrap() < 4);
    }
}
