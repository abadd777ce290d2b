//! A write that may have been processed is not sent again.

use std::future::pending;

use axum::{
    Router,
    response::Redirect,
    routing::{any, post},
};
use futures_util::FutureExt;
use http::{Method, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use support::{h2::*, server::*, *};
use tokio::net::TcpStream;
use tower::{Layer, ServiceExt};
use tower_http::timeout::TimeoutLayer;
use tower_keel::{
    HedgeLayer, KeelMiddleware, Retryable, StopReason,
    http::{Http, RetryOptions, summary},
    presets,
    protocol::Classify,
};

#[tokio::test]
async fn a_handler_that_commits_and_then_times_out_takes_one_order() {
    let orders = Notes::default();
    let notes = orders.clone();
    let handler = async move |method: Method| {
        notes.add(method);
        pending::<()>().await;
    };
    let timeout = TimeoutLayer::with_status_code(status(408), ms(10));
    let url = serve(Router::new().route("/", any(handler)).layer(timeout)).await;
    let preset = || presets::client().policy(quick().build().unwrap());

    let hypers = request(Method::POST, &url, String::new());
    assert_eq!(preset().layer(hyper_client()).oneshot(hypers).await.unwrap().status(), 408);
    preset().layer(reqwest_client()).oneshot(reqwest_request(Method::POST, &url)).await.unwrap();
    let middleware = reqwest_middleware::ClientBuilder::new(reqwest_client());
    middleware.with(KeelMiddleware::new(preset())).build().post(&url).send().await.unwrap();
    assert_eq!(orders.count(), 3);

    preset().layer(reqwest_client()).oneshot(reqwest_request(Method::GET, &url)).await.unwrap();
    assert_eq!(orders.count(), 3 + 4);
}

const PRECONDITIONS: [(&str, &str); 7] = [
    ("if-none-match", "*"),
    ("if-match", "\"7\""),
    ("if-unmodified-since", "Sun, 06 Nov 1994 08:49:37 GMT"),
    ("if", "([\"7\"])"),
    ("x-ms-if-tags", "a = 'b'"),
    ("x-goog-if-generation-match", "0"),
    ("x-goog-if-metageneration-match", "3"),
];

fn conditional(method: Method, url: &str, (name, value): (&str, &str)) -> Request<String> {
    Request::builder().method(method).uri(url).header(name, value).body(String::new()).unwrap()
}

#[tokio::test]
async fn a_stored_write_whose_connection_drops_gets_no_412_for_its_own_change() {
    let stores_once = |number, mut socket| async move {
        let exists = "HTTP/1.1 412 Precondition Failed\r\ncontent-length: 0\r\n\r\n";
        answer(&mut socket, if number == 1 { "" } else { exists }).await
    };
    for precondition in PRECONDITIONS {
        for (method, attempts) in [(Method::PUT, 1), (Method::DELETE, 1), (Method::GET, 2)] {
            let (url, connections) = serve_raw(stores_once).await;
            let request = conditional(method.clone(), &url, precondition);
            _ = retry(Http::client()).layer(hyper_client()).oneshot(request).await;
            assert_eq!(connections.count(), attempts, "{method} {precondition:?}");

            let (url, connections) = serve_raw(stores_once).await;
            let request = conditional(method, &url, precondition).try_into().unwrap();
            _ = send::<_, reqwest::Request>(
                &retry(Http::client()).layer(reqwest_client()),
                request,
            )
            .await;
            assert_eq!(connections.count(), attempts);
        }
    }
}

#[tokio::test]
async fn a_conditional_write_is_repeated_if_it_was_not_processed_or_is_declared_safe() {
    type Change = fn(&mut Request<String>);
    let cases: [(u16, Change, usize); 4] = [
        (429, |_| (), 4),
        (503, |_| (), 1),
        (503, |put| _ = put.extensions_mut().insert(RetryOptions::new().idempotent()), 4),
        (503, |put| _ = put.headers_mut().insert("idempotency-key", 7.into()), 4),
    ];
    for (code, change, attempts) in cases {
        let upstream = Upstream::statuses(&[code]).await;
        let mut put = conditional(Method::PUT, &upstream.url, PRECONDITIONS[0]);
        change(&mut put);
        retry(Http::client()).layer(hyper_client()).oneshot(put).await.unwrap();
        assert_eq!(upstream.seen.count(), attempts);
    }
}

#[tokio::test]
async fn a_write_is_hedged_only_if_it_is_declared_idempotent() {
    let keyed: fn(&mut Request<String>) =
        |it| _ = it.headers_mut().insert("idempotency-key", 7.into());
    let declared: fn(&mut Request<String>) =
        |it| _ = it.extensions_mut().insert(RetryOptions::new().idempotent());
    let plain: fn(&mut Request<String>) = |_| ();
    for (protocol, method, change, expected) in [
        (Http::client(), Method::DELETE, plain, (204, 1)),
        (Http::client(), Method::PUT, plain, (204, 1)),
        (Http::client(), Method::POST, keyed, (204, 1)),
        (Http::llm(), Method::POST, plain, (204, 1)),
        (Http::client(), Method::POST, declared, (404, 2)),
        (Http::llm().repeat_any_method(), Method::POST, plain, (404, 2)),
        (Http::client(), Method::GET, plain, (404, 2)),
    ] {
        let seen = Notes::default();
        let notes = seen.clone();
        let is_copied = expected.1 > 1;
        let slow_at_first = async move || match notes.add(()) {
            1 if is_copied => pending().await,
            1 => tokio::time::sleep(ms(60)).map(|()| status(204)).await,
            _ => status(404),
        };
        let url = serve(Router::new().fallback(slow_at_first)).await + "/v1/messages";
        let mut request = request(method.clone(), &url, String::new());
        change(&mut request);
        let response =
            soon(HedgeLayer::new(protocol, ms(10)).layer(hyper_client()).oneshot(request)).await;
        assert_eq!((response.unwrap().status().as_u16(), seen.count()), expected, "{method}");
    }
}

#[tokio::test]
async fn a_post_that_was_redirected_to_another_query_is_not_repeated() {
    for (asked, location) in [
        ("/orders", "/orders?created=7"),
        ("/orders?shop=1", "/orders?shop=1&created=7"),
        ("/orders?shop=1", "/orders?shop=2"),
        ("/orders?shop=1", "/orders"),
        ("/orders", "/orders?signature=a"),
        ("/orders?shop=1", "/orders?created=7&signature=a"),
        ("/orders?signature=a", "/orders?signature=a&created=7"),
    ] {
        let orders = Notes::default();
        let notes = orders.clone();
        let create = async move || {
            notes.add(());
            Redirect::to(location)
        };
        let url = serve(Router::new().route("/orders", post(create).get(status(429)))).await;
        let call = retry(Http::client())
            .layer(reqwest_client())
            .oneshot(reqwest_request(Method::POST, &(url + asked)));
        let reason = summary(&call.await.unwrap()).reason();
        assert_eq!((orders.count(), reason), (1, StopReason::UnsafeToRepeat), "{location}");
    }
}

#[tokio::test]
async fn a_request_that_hyper_cancels_at_the_stream_limit_may_have_been_seen() {
    let (listener, address) = listen().await;
    let socket = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let mut builder = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    let (mut sender, mut connection) =
        builder.initial_max_send_streams(1).handshake(socket).await.unwrap();
    let response = sender.send_request(request(Method::POST, "http://a.test/", String::new()));
    // hyper sets the request aside until its stream opens, which h2's own task sees to.
    assert!((&mut connection).now_or_never().is_none());

    let seen = Notes::default();
    let closes = |stream| {
        seen.add(stream);
        Some(Fault::GoAway { last_stream: stream, code: NO_ERROR })
    };
    _ = soon(speak(listener.accept().await.unwrap().0, closes)).await;
    _ = soon(connection).await;

    let outcome = response.await;
    assert!(outcome.as_ref().is_err_and(hyper::Error::is_canceled), "{outcome:?}");
    assert_eq!(seen.all(), [1]);
    assert_eq!(
        Http::client().no_redirects().classify(&outcome).retryable(),
        Retryable::IfIdempotent
    );
}
