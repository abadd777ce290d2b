//! Transport faults: each is retried for a GET, and for a POST only if the server can't have seen it.

use std::{io, sync::Arc};

use http::Method;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use support::{h2::*, server::*, *};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs},
};
use tower::{Layer, ServiceExt};
use tower_keel::{StopReason, Verdict, http::Http, protocol::Classify};

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Http1,
    Http2,
}

/// Whether a GET and a POST succeed against `script`. hyper-util and reqwest must agree.
async fn survives<F>(
    version: Version,
    script: impl Fn(usize, TcpStream) -> F + Clone + Send + 'static,
) -> [bool; 2]
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut survived = [false; 2];
    for (method, survived) in [Method::GET, Method::POST].into_iter().zip(&mut survived) {
        let hypers = Client::builder(TokioExecutor::new())
            .http2_only(version == Version::Http2)
            .build_http();
        let (url, _) = serve_raw(script.clone()).await;
        let call = retry(Http::client().no_redirects()).layer(hypers).oneshot(request(
            method.clone(),
            &url,
            String::new(),
        ));
        *survived = soon(call).await.is_ok();

        let reqwests = if version == Version::Http2 {
            reqwest_builder().http2_prior_knowledge()
        } else {
            reqwest_builder()
        };
        let (url, _) = serve_raw(script.clone()).await;
        let call = retry(Http::client())
            .layer(tower_keel::http::ReqwestClient::from_builder(reqwests).unwrap())
            .oneshot(reqwest_request(method, &url));
        assert_eq!(soon(call).await.is_ok(), *survived);
    }
    survived
}

#[tokio::test]
async fn a_connection_that_is_reset_or_closed_may_have_been_seen() {
    for reset in [true, false] {
        let script = move |number, mut socket: TcpStream| async move {
            if reset && number == 1 {
                socket.set_zero_linger()?;
            }
            answer(&mut socket, if number == 1 { "" } else { RAW_OK }).await
        };
        assert_eq!(survives(Version::Http1, script).await, [true, false]);
    }
}

#[tokio::test]
async fn an_answer_that_is_not_http_is_not_retried() {
    let script = |number, mut socket| async move {
        answer(&mut socket, if number == 1 { "SSH-2.0\r\n\r\n" } else { RAW_OK }).await
    };
    assert_eq!(survives(Version::Http1, script).await, [false, false]);
}

#[tokio::test]
async fn a_kept_alive_connection_that_the_server_drops_may_have_been_seen() {
    for (method, reason) in
        [(Method::GET, StopReason::Succeeded), (Method::POST, StopReason::UnsafeToRepeat)]
    {
        let (url, _) = serve_raw(|_, mut socket| async move {
            answer(&mut socket, RAW_OK).await?;
            answer(&mut socket, "").await
        })
        .await;
        let (policy, reasons) = with_reasons(quick());
        let client = retry(Http::client()).policy(policy).layer(reqwest_client());
        send(&client, reqwest_request(Method::GET, &url)).await.unwrap().text().await.unwrap();
        // The connection goes back to the pool in a task of its own.
        tokio::time::sleep(ms(5)).await;
        let _ = send(&client, reqwest_request(method, &url)).await;
        assert_eq!(reasons.all()[1], reason);
    }
}

#[tokio::test]
async fn a_request_that_was_never_dispatched_is_unsent() {
    let (_listener, address) = listen().await;
    let socket = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
    drop(connection);
    let outcome = sender.send_request(request(Method::POST, "/", String::new())).await;
    assert_eq!(
        Failure(Http::client().no_redirects().classify(&outcome)),
        Failure(Verdict::unsent().with_cause("closed before dispatch"))
    );
}

#[tokio::test]
async fn only_a_refused_stream_and_one_past_goaway_were_not_seen() {
    for (fault, post_survives) in [
        (Fault::Reset(REFUSED_STREAM), true),
        (Fault::Reset(INTERNAL_ERROR), false),
        (Fault::GoAway { last_stream: 0, code: NO_ERROR }, true),
        (Fault::GoAway { last_stream: 0, code: INTERNAL_ERROR }, true),
        (Fault::GoAway { last_stream: 1, code: NO_ERROR }, false),
        (Fault::GoAway { last_stream: 1, code: INTERNAL_ERROR }, false),
        (Fault::GoAway { last_stream: 1, code: REFUSED_STREAM }, false),
    ] {
        let script = move |number, socket| {
            speak(socket, move |stream| (number == 1 && stream == 1).then_some(fault))
        };
        assert_eq!(survives(Version::Http2, script).await, [true, post_survives], "{fault:?}");
    }
}

#[tokio::test]
async fn an_untrusted_certificate_gets_one_attempt() {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![own.cert.der().clone()],
            own.signing_key.serialize_der().try_into().unwrap(),
        );
    let tls = TlsAcceptor::from(Arc::new(config.unwrap()));
    let (url, connections) = serve_raw(move |_, socket| {
        let handshake = tls.accept(socket);
        async move { handshake.await?.write_all(RAW_OK.as_bytes()).await }
    })
    .await;

    let request = reqwest_request(Method::GET, &url.replace("http:", "https:"));
    let error = retry(Http::client()).layer(reqwest_client()).oneshot(request).await.unwrap_err();
    assert!(format!("{error:?}").contains("UnknownIssuer"));
    assert_eq!(connections.count(), 1);
}

#[tokio::test]
async fn a_classifier_can_revise_the_verdict_on_an_error() {
    let (_port, url) = closed_port();
    let protocol = Http::client().classify_error(|error, verdict| {
        match error.downcast_ref::<reqwest::Error>() {
            Some(error) if error.is_connect() => Verdict::broken(),
            _ => verdict,
        }
    });
    let call = retry(protocol)
        .detailed_errors()
        .layer(reqwest_client())
        .oneshot(reqwest_request(Method::GET, &url));
    assert_eq!(call.await.unwrap_err().summary().attempts(), 1);
}

#[tokio::test]
async fn a_status_that_reqwest_turned_into_an_error_is_judged_as_the_status() {
    let upstream = Upstream::statuses(&[503, 404]).await;
    let strict = reqwest_client().map_result(|result| result?.error_for_status());
    let error: reqwest::Error = retry(Http::client())
        .layer(strict)
        .oneshot(reqwest_request(Method::GET, &upstream.url))
        .await
        .unwrap_err();
    assert_eq!((error.status(), upstream.seen.count()), (Some(status(404)), 2));
}

#[tokio::test]
async fn a_hook_finds_the_clients_own_error() {
    let ((_port, url), found) = (closed_port(), Notes::default());
    let notes = found.clone();
    let policy = quick().max_attempts(2).on_retry_error(move |_, error| {
        notes.add(error.find().map(reqwest::Error::is_connect));
    });
    let client = retry(Http::client()).policy(policy.build().unwrap()).layer(reqwest_client());
    send(&client, reqwest_request(Method::GET, &url)).await.unwrap_err();
    assert_eq!(found.all(), [Some(true)]);
}

#[tokio::test]
async fn the_read_timeout_of_our_client_ends_a_body_that_stalls() {
    let (url, _) = serve_raw(|_, mut socket| async move {
        answer(&mut socket, "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf").await.unwrap();
        std::future::pending::<()>().await
    })
    .await;
    let client =
        tower_keel::http::ReqwestClient::from_builder(reqwest_builder().read_timeout(ms(200)));
    let call =
        retry(Http::client()).layer(client.unwrap()).oneshot(reqwest_request(Method::GET, &url));
    assert!(soon(call.await.unwrap().text()).await.unwrap_err().is_timeout());
}
