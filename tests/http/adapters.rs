//! What users try first: tower-http's layers over reqwest, and Tower's timeout on an axum router.

use std::{error::Error, future::pending, sync::Arc};

use axum::{Router, body::Body, response::Redirect, routing::any};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use support::{server::*, *};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_http::{
    compression::CompressionLayer, decompression::DecompressionLayer, trace::TraceLayer,
};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, RetryBudgetLayer, find_error,
    http::{Http, IntoHttpLayer, IntoReqwestLayer, summary},
    presets,
};

const TEXT: &str = "long enough for the server to find it worth compressing";

async fn echo() -> (String, Notes<bool>) {
    let zipped = Notes::default();
    let notes = zipped.clone();
    let echo = async move |headers: http::HeaderMap, body: String| {
        let number = notes.add(headers.get("accept-encoding").is_some_and(|it| it == "gzip"));
        (status(if number == 1 { 503 } else { 200 }), body)
    };
    let app = Router::new().route("/echo", any(echo)).route("/", any(Redirect::temporary("/echo")));
    (serve(app.route("/hang", any(pending::<()>)).layer(CompressionLayer::new())).await, zipped)
}

#[tokio::test]
async fn reqwests_messages_pass_tower_https_layers_and_keep_all_that_they_had() {
    let ((url, zipped), http) = (echo().await, own_client());
    let client = ServiceBuilder::new()
        .layer(presets::client().policy(quick().max_attempts(2).build().unwrap()))
        .layer(IntoHttpLayer::new())
        .layer(TraceLayer::new_for_http())
        .layer(DecompressionLayer::new())
        .layer(IntoReqwestLayer::new())
        .service(http.clone());
    let response = tokio::spawn(client.clone().oneshot(http.put(&url).body(TEXT).build().unwrap()));
    let response = response.await.unwrap().unwrap();
    assert_eq!((response.url().path(), summary(&response).attempts()), ("/echo", 2));
    assert_eq!((response.text().await.unwrap(), zipped.all()), (TEXT.into(), vec![true; 2]));

    let hasty = http.get(format!("{url}/hang")).timeout(ms(20)).build().unwrap();
    let error = soon(send(&client, hasty)).await.unwrap_err();
    assert!(find_error::<reqwest::Error>(&*error).unwrap().is_timeout());
}

#[tokio::test]
async fn a_post_that_was_never_sent_is_still_retried() {
    let ((_port, url), (policy, reasons)) = (closed_port(), with_reasons(quick()));
    let client = (presets::client().policy(policy), IntoHttpLayer::new(), IntoReqwestLayer::new())
        .layer(own_client());
    client.oneshot(own_client().post(url).body("pay").build().unwrap()).await.unwrap_err();
    assert_eq!(reasons.all(), [tower_keel::StopReason::Exhausted]);
}

#[tokio::test]
async fn an_http_request_reaches_reqwest_with_any_body_and_a_bad_url_is_an_error() {
    fn client<B>() -> tower_keel::http::adapter::IntoReqwest<tower_keel::http::ReqwestClient, B> {
        IntoReqwestLayer::new().layer(own_client())
    }
    let (url, _) = echo().await;
    let text = async |response: Result<Response<reqwest::Body>, _>| {
        BodyExt::collect(Result::<_, tower::BoxError>::unwrap(response).into_body())
            .await
            .unwrap()
            .to_bytes()
    };
    assert_eq!(
        text(send(&client(), request(Method::PUT, &url, Full::<bytes::Bytes>::from(TEXT))).await)
            .await,
        TEXT
    );
    assert_eq!(
        text(send(&client(), request(Method::PUT, &(url + "/echo"), Body::from(TEXT))).await).await,
        TEXT
    );
    let error = send(&client(), request(Method::GET, "/no/host", String::new())).await.unwrap_err();
    assert!(find_error::<reqwest::Error>(&*error).unwrap().is_builder());
}

#[tokio::test(start_paused = true)]
async fn towers_timeout_goes_among_our_layers_on_a_router() {
    let breaker = CircuitBreaker::classic(1, secs(600), 1).unwrap();
    let layers = ServiceBuilder::new()
        .layer(presets::server())
        .layer(RetryBudgetLayer::default())
        .layer(CircuitBreakerLayer::new(Http::server()).breaker(breaker.clone()))
        .timeout(secs(1));
    let app = Router::new().route("/", any(pending::<()>)).layer(layers);
    let answer = async || app.clone().oneshot(Request::new(Body::empty())).await.unwrap().status();
    assert_eq!((answer().await, breaker.state()), (status(504), CircuitState::Open));
    assert_eq!(answer().await, status(503));
}

#[tokio::test]
async fn any_other_error_beneath_the_server_preset_is_a_500_that_does_not_show_it() {
    let failing = service_fn(async |_: Request<()>| {
        Err::<Response<String>, _>(std::io::Error::other("secret"))
    });
    let response = presets::server().layer(failing).oneshot(Request::new(())).await.unwrap();
    assert_eq!(
        response.extensions().get::<Arc<dyn Error + Send + Sync>>().unwrap().to_string(),
        "secret"
    );
    assert_eq!(response.status(), 500);
    assert!(response.into_body().collect().await.unwrap().to_bytes().is_empty());

    let (closed, worker) = tower::buffer::Buffer::pair(failing, 1);
    drop(worker);
    assert_eq!(
        presets::server().layer(closed).oneshot(Request::new(())).await.unwrap().status(),
        500
    );
}
