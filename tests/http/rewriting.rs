//! What an endpoint changes for another provider: the model, and the root of the path.

use bytes::Bytes;
use futures_util::stream;
use http::Method;
use http_body_util::{BodyExt, Full};
use support::{server::*, *};
use tower::{BoxError, Layer, service_fn};
use tower_keel::{
    Member,
    http::{EndpointLayer, ReplayBody},
    presets,
};

const ASKED: &str = r#"{ "n": 1.50, "model" :"large", "user": {"model": "large"} }"#;
const SENT: &str = r#"{ "n": 1.50, "model" :"their-large", "user": {"model": "large"} }"#;

fn endpoint(upstream: &Upstream) -> EndpointLayer {
    EndpointLayer::new(&upstream.url).unwrap().model([("large", "their-large")]).unwrap()
}

fn in_chunks() -> impl futures_util::Stream<Item = std::io::Result<&'static [u8]>> {
    stream::iter(ASKED.as_bytes().chunks(7).map(Ok))
}

#[tokio::test]
async fn each_kind_of_body_gets_the_model_and_its_new_length() {
    let upstream = Upstream::statuses(&[200]).await;
    macro_rules! over_hyper {
        ($($body:expr),+) => {$(
            let head = http::Request::post("/").header("content-length", ASKED.len()).header("content-digest", "old");
            send(&endpoint(&upstream).layer(hyper_client()), head.body($body).unwrap()).await.unwrap();
        )+};
    }
    let full = || Full::new(Bytes::from(ASKED));
    over_hyper!(
        ASKED.to_owned(),
        full(),
        ReplayBody::new(full()),
        full().map_err(BoxError::from).boxed(),
        axum::body::Body::from_stream(in_chunks())
    );
    for body in [ASKED.into(), reqwest::Body::wrap_stream(in_chunks())] {
        let request = reqwest_client().post("http://any/").body(body).build().unwrap();
        send(&endpoint(&upstream).layer(own_client()), request).await.unwrap();
    }
    assert_eq!(upstream.seen.count(), 7);
    for Seen { body, headers, .. } in upstream.seen.all() {
        assert_eq!(body, SENT);
        assert!(
            headers["content-length"] == SENT.len().to_string()
                && !headers.contains_key("content-digest")
        );
    }
}

#[tokio::test]
async fn each_member_gets_its_own_model_from_the_callers_body() {
    let (first, second) = (Upstream::statuses(&[429]).await, Upstream::statuses(&[200]).await);
    let plain = EndpointLayer::new(&second.url).unwrap();
    // Over another's client, a body that is dropped early would pass for a redirect, and keep the POST from moving.
    let members = [
        Member::new("a", endpoint(&first).layer(reqwest_client())),
        Member::new("b", plain.layer(reqwest_client())).priority(1),
    ];
    let request = reqwest_client().post("http://any/jobs").body(ASKED).build().unwrap();
    presets::client().failover(members).unwrap().send(request).await.unwrap();
    assert!(first.seen.all()[0].body == SENT && second.seen.all()[0].body == ASKED);
}

#[tokio::test]
async fn a_stream_that_is_no_json_is_not_read_and_a_body_that_cannot_be_changed_is_an_error() {
    let echo = service_fn(async |_: http::Request<_>| Ok::<_, BoxError>(http::Response::new(())));
    let layer = EndpointLayer::new("http://a").unwrap().model("m").unwrap();
    let endless = axum::body::Body::from_stream(stream::pending::<std::io::Result<Bytes>>());
    let upload = http::Request::post("/").header("content-type", "multipart/form-data; boundary=x");
    soon(send(&layer.layer(echo), upload.body(endless).unwrap())).await.unwrap();

    let echo = service_fn(async |_: http::Request<u8>| Ok::<_, BoxError>(http::Response::new(())));
    let error = send(&layer.layer(echo), request(Method::POST, "/", 7)).await.unwrap_err();
    assert!(error.to_string().contains("ReplayBody::new"), "{error}");
    assert_eq!(layer.model(" ").unwrap_err().setting(), "model");
}

#[tokio::test]
async fn a_root_that_both_the_sdk_and_the_base_have_is_not_repeated() {
    for (base, path, expected) in [
        ("/v1", "/v1/chat?a=1", "/v1/chat?a=1"),
        ("/v1/", "/chat", "/v1/chat"),
        ("/openai/v1", "/v1/chat", "/openai/v1/chat"),
        ("/v1", "/openai/v1/chat", "/v1/chat"),
        ("/team/v1beta", "/team/v1beta/models", "/team/v1beta/models"),
        ("/v1beta/openai", "/v1/chat", "/v1beta/openai/chat"),
        ("", "/v1/chat", "/v1/chat"),
        ("/v1", "/v10/chat", "/v1/v10/chat"),
        ("/v1", "/packages/v1/file", "/v1/packages/v1/file"),
        ("/files", "/files/7", "/files/files/7"),
    ] {
        let upstream = Upstream::statuses(&[200]).await;
        let layer = EndpointLayer::new(&format!("{}{base}", upstream.url)).unwrap();
        send(
            &layer.layer(own_client()),
            reqwest_request(Method::GET, &format!("http://any{path}")),
        )
        .await
        .unwrap();
        send(&layer.layer(hyper_client()), request(Method::GET, path, String::new()))
            .await
            .unwrap();
        assert!(upstream.seen.all().iter().all(|seen| seen.uri == expected), "{base} {path}");
    }
}
