//! Streamed request bodies.

use std::{convert::Infallible, io, sync::Arc};

use axum::{Router, body::Body, extract::Request, response::IntoResponse};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, Method};
use http_body::Frame;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use support::{server::*, *};
use tokio::sync::Notify;
use tower::{Layer, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, StopReason,
    http::{Http, ReplayBody, summary},
};

const MIB: usize = 1 << 20;

fn pattern(length: usize) -> Bytes {
    (0..length).map(|at| (at % 251) as u8).collect()
}

fn in_pieces(data: &Bytes) -> impl Stream<Item = Result<Bytes, Infallible>> + use<> {
    stream::iter(data.chunks(10_000).map(|piece| Ok(data.slice_ref(piece))).collect::<Vec<_>>())
}

/// HTTP/1.1 and HTTP/2.
fn both_versions() -> [Client<hyper_util::client::legacy::connect::HttpConnector, Body>; 2] {
    [false, true].map(|http2| Client::builder(TokioExecutor::new()).http2_only(http2).build_http())
}

#[tokio::test]
async fn a_stream_is_sent_again_with_its_trailers() {
    let (data, trailers) = (pattern(MIB), HeaderMap::from_iter([(http::header::ETAG, 7.into())]));
    for client in both_versions() {
        let upstream = Upstream::statuses(&[503, 503, 200]).await;
        let frames = in_pieces(&data).map(|piece| piece.map(Frame::data));
        let frames = frames.chain(stream::iter([Ok(Frame::trailers(trailers.clone()))]));
        let mut request = request(Method::PUT, &upstream.url, Body::new(StreamBody::new(frames)));
        request.headers_mut().insert("trailer", "etag".parse().unwrap());

        assert_eq!(
            retry(Http::client()).layer(client).oneshot(request).await.unwrap().status(),
            200
        );
        assert!(
            upstream
                .seen
                .all()
                .iter()
                .all(|seen| seen.body == data && seen.trailers.as_ref() == Some(&trailers))
        );
    }
}

#[tokio::test]
async fn a_stream_past_the_limit_is_sent_once_and_whole() {
    for (protocol, length) in
        [(Http::client(), MIB + 1), (Http::client().replay_limit(10_000), 10_001)]
    {
        let (upstream, data) = (Upstream::statuses(&[503]).await, pattern(length));
        let request =
            reqwest_client().put(&upstream.url).body(reqwest::Body::wrap_stream(in_pieces(&data)));
        let response = retry(protocol)
            .layer(reqwest_client())
            .oneshot(request.build().unwrap())
            .await
            .unwrap();
        assert_eq!(
            (response.status(), summary(&response).reason()),
            (status(503), StopReason::NotReplayable)
        );
        assert!(upstream.seen.count() == 1 && upstream.seen.all()[0].body == data);
    }
}

#[tokio::test]
async fn a_body_in_memory_is_sent_again_at_any_size_with_its_length() {
    let (upstream, data) =
        (Upstream::start(|n| status(if n % 2 == 1 { 503 } else { 200 })).await, pattern(3 * MIB));
    let axums = request(Method::PUT, &upstream.url, Body::from(data.clone()));
    retry(Http::client()).layer(hyper_client()).oneshot(axums).await.unwrap();
    let any = request(Method::PUT, &upstream.url, ReplayBody::new(Full::new(data.clone())));
    retry(Http::client()).layer(hyper_client()).oneshot(any).await.unwrap();
    let cloned =
        request(Method::PUT, &upstream.url, Either::<_, String>::Left(Full::new(data.clone())));
    retry(Http::client().clone_bodies()).layer(hyper_client()).oneshot(cloned).await.unwrap();
    let reqwests = reqwest_client().put(&upstream.url).body(data.clone()).build().unwrap();
    retry(Http::client()).layer(reqwest_client()).oneshot(reqwests).await.unwrap();

    let seen = upstream.seen.all();
    assert_eq!(seen.len(), 8);
    assert!(
        seen.iter().all(|seen| seen.body == data && seen.headers["content-length"] == "3145728")
    );
}

#[tokio::test]
async fn a_multipart_form_is_sent_again() {
    let upstream = Upstream::statuses(&[429, 200]).await;
    let file =
        reqwest::multipart::Part::stream(reqwest::Body::wrap_stream(in_pieces(&pattern(50_000))));
    let form = reqwest::multipart::Form::new().text("name", "value").part("file", file);
    let request = own_client().post(&upstream.url).multipart(form).build().unwrap();
    retry(Http::client()).layer(own_client()).oneshot(request).await.unwrap();
    let seen = upstream.seen.all();
    assert!(
        seen[0].body.len() > 50_000
            && seen[0].body == seen[1].body
            && seen[0].headers == seen[1].headers
    );
}

#[tokio::test]
async fn a_retry_takes_over_from_an_attempt_that_is_still_reading() {
    for client in both_versions() {
        // The second half is held back until the second attempt has arrived.
        let (retried, attempts) = (Arc::new(Notify::new()), Notes::default());
        let second_half = Arc::clone(&retried);
        let url = serve(Router::new().fallback(async move |request: Request| {
            let mut body = request.into_body();
            if attempts.add(()) == 1 {
                body.frame().await;
                tokio::spawn(body.collect());
                return status(503).into_response();
            }
            retried.notify_one();
            body.collect().await.unwrap().to_bytes().into_response()
        }))
        .await;
        let halves =
            stream::iter([Ok::<_, Infallible>("first, ")]).chain(stream::once(async move {
                second_half.notified().await;
                Ok("second")
            }));

        let call = retry(Http::client()).layer(client).oneshot(request(
            Method::PUT,
            &url,
            Body::from_stream(halves),
        ));
        assert_eq!(
            soon(call).await.unwrap().into_body().collect().await.unwrap().to_bytes(),
            "first, second"
        );
    }
}

#[tokio::test]
async fn a_failing_source_is_neither_retried_nor_held_against_the_server() {
    for client in both_versions() {
        let (upstream, breaker) =
            (Upstream::statuses(&[200]).await, CircuitBreaker::classic(1, secs(9), 1).unwrap());
        let cut = stream::iter([Ok("start"), Err(io::Error::from(io::ErrorKind::ConnectionReset))]);
        let layers = (
            retry(Http::client()).detailed_errors(),
            CircuitBreakerLayer::new(Http::client()).breaker(breaker.clone()),
        );
        let error = layers
            .layer(client)
            .oneshot(request(Method::PUT, &upstream.url, Body::from_stream(cut)))
            .await
            .unwrap_err();
        assert_eq!(
            (error.summary().attempts(), breaker.state(), upstream.seen.count()),
            (1, CircuitState::Closed, 0),
            "{error:?}"
        );
    }
}
