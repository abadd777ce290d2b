//! What an HTTP call says of itself: in its response, its error and its spans.

use std::{error::Error, fmt, future::pending};

use axum::Router;
use http::Method;
use support::{log::spans, server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{
    DeadlineLayer, KeelMiddleware, Member, Rejected, Summary, find_error,
    http::{EndpointLayer, Http, summary},
    presets,
    timeline::{Step, StepKind},
};

fn with_secrets(url: &str) -> reqwest::Request {
    let url = url.replace("://", "://user:secret@") + "/secret?key=secret";
    reqwest_client().get(url).bearer_auth("secret").build().unwrap()
}

fn outcomes(summary: &Summary) -> Vec<String> {
    let outcome = |step: &Step| match step.kind() {
        StepKind::Attempt(cause) | StepKind::Rejected(cause) => {
            format!("{}{cause}", step.member().map(|it| format!("{it} ")).unwrap_or_default())
        }
        _ => "wait".into(),
    };
    summary.timeline().iter().map(outcome).collect()
}

#[tokio::test]
async fn a_response_and_an_error_alike_have_the_host_and_the_timeline_and_no_secret() {
    let preset = presets::client().policy(quick().max_attempts(2).build().unwrap());
    let (client, upstream) =
        (preset.layer(reqwest_client()), Upstream::statuses(&[503, 200]).await);
    let retried = summary(&send(&client, with_secrets(&upstream.url)).await.unwrap());
    assert_eq!(outcomes(&retried), ["status 503", "wait", "status 200"]);
    assert_eq!(retried.host(), Some(&*upstream.url));

    let (_port, url) = closed_port();
    let mut request = with_secrets(&url);
    request.url_mut().set_path("/");
    let error = send(&client, request).await.unwrap_err();
    assert!(find_error::<reqwest::Error>(&*error).unwrap().is_connect());
    assert_eq!(outcomes(Summary::find(&*error).unwrap()), ["connect", "wait", "connect"]);
    assert!(error.to_string().contains(&format!(" at {url}: connect failed after ")), "{error}");

    preset.handle().force_open();
    let rejected = send(&client, with_secrets(&url)).await.unwrap_err();
    assert_eq!(Summary::find(&*rejected).unwrap().host(), Some(&*url));
    assert!(
        !format!("{retried} {retried:?} {error} {error:?} {rejected} {rejected:?}")
            .contains("secret")
    );
}

#[tokio::test]
async fn a_request_that_is_sent_once_names_its_host_and_a_bare_clients_error_has_no_query() {
    let (_port, url) = closed_port();
    let once = presets::client().policy(quick().max_attempts(1).build().unwrap());
    let error = once.layer(own_client()).oneshot(with_secrets(&url)).await.unwrap_err();
    assert_eq!(Summary::find(&*error).unwrap().host(), Some(&*url));

    let client = retry(Http::client()).detailed_errors().layer(reqwest_client());
    let error = client
        .oneshot(reqwest_request(Method::GET, &format!("{url}/?key=secret")))
        .await
        .unwrap_err();
    assert!(!format!("{error} {error:?}").contains("secret"));
}

#[tokio::test]
async fn a_member_that_is_named_by_its_url_shows_no_credential() {
    let (log, upstream) = (support::log::Log::capture(), Upstream::statuses(&[503, 200]).await);
    let name = upstream.url.replace("://", "://me:secret@") + "/a?key=secret";
    let member = Member::new(name, EndpointLayer::new(&upstream.url).unwrap().layer(own_client()));
    let client = presets::client().policy(quick().build().unwrap()).failover([member]).unwrap();
    let response = client.send(reqwest_request(Method::GET, "http://any")).await.unwrap();
    let summary = summary(&response);
    assert!(!format!("{summary} {summary:?} {:?}", summary.timeline()).contains("secret"));
    let log = log.lines().concat();
    assert!(
        log.contains(&format!(r#"member="{}/a""#, upstream.url)) && !log.contains("secret"),
        "{log}"
    );
}

#[tokio::test]
async fn a_deadline_names_the_host_that_did_not_answer() {
    let url = serve(Router::new().fallback(pending::<()>)).await;
    let client =
        (DeadlineLayer::new(Http::client(), ms(30)), presets::client()).layer(own_client());
    let error = client.oneshot(with_secrets(&url)).await.unwrap_err();
    let summary = Summary::find(&*error).unwrap();
    assert_eq!((summary.host(), outcomes(summary)), (Some(&*url), vec!["cut off".into()]));
}

/// As rig's `http_client::Error`, which boxes its client's error as its source.
#[derive(Debug)]
struct SdkError(Box<dyn Error + Send + Sync>);

impl fmt::Display for SdkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "client error: {}", self.0)
    }
}

impl Error for SdkError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

#[tokio::test]
async fn a_rejection_and_its_summary_are_found_through_reqwest_middleware_and_an_sdk() {
    let (preset, (_port, url)) =
        (presets::client().policy(quick().build().unwrap()), closed_port());
    let client = KeelMiddleware::new(preset.clone()).over(own_client()).build();
    let mut extensions = http::Extensions::new();
    let error =
        client.execute_with_extensions(with_secrets(&url), &mut extensions).await.unwrap_err();
    assert!(error.is_connect() && extensions.get::<Summary>().unwrap().attempts() == 4);

    preset.handle().force_open();
    let error = client.get(&url).send().await.unwrap_err();
    assert!(
        Rejected::find(&error).is_some() && error.to_string().starts_with("circuit forced open; ")
    );
    let wrapped = anyhow::Error::new(SdkError(error.into())).context("while chatting");
    assert!(Rejected::find(&*wrapped).is_some());
    assert_eq!(Summary::find(&*wrapped).unwrap().host(), Some(&*url));
}

#[tokio::test]
async fn each_request_is_one_span_with_opentelemetrys_fields() {
    let (upstream, spans) = (Upstream::statuses(&[503, 200]).await, spans());
    let preset = presets::client().policy(quick().build().unwrap());
    preset.layer(own_client()).oneshot(with_secrets(&upstream.url)).await.unwrap();
    let common = r#"otel.kind="client" otel.name="GET" http.request.method="GET""#;
    let server = |url: &str| {
        format!(
            r#"url.scheme="http" server.address="127.0.0.1" server.port={}"#,
            url.rsplit(':').next().unwrap()
        )
    };
    let failed = r#"http.response.status_code=503 error.type="503" otel.status_code="error""#;
    assert_eq!(
        spans.all(),
        [
            format!("{common} {} {failed}", server(&upstream.url)),
            format!(
                "{common} http.request.resend_count=1 {} http.response.status_code=200",
                server(&upstream.url)
            ),
        ]
    );

    let (upstream, (_port, closed), spans) =
        (Upstream::statuses(&[503, 200]).await, closed_port(), support::log::spans());
    let member = |name, url: &str| {
        Member::new(
            name,
            EndpointLayer::new(&format!("{url}/?key=secret")).unwrap().layer(own_client()),
        )
    };
    let client =
        preset.failover([member("a", &closed), member("b", &upstream.url).priority(1)]).unwrap();
    let response = client.send(reqwest_request(Method::GET, "http://any")).await.unwrap();
    assert_eq!(
        outcomes(&summary(&response)),
        ["a connect", "b status 503", "wait", "a connect", "b status 200"]
    );
    let (a, b) = (
        format!(r#"member="a" {}"#, server(&closed)),
        format!(r#"member="b" {}"#, server(&upstream.url)),
    );
    let refused = r#"error.type="connect" otel.status_code="error""#;
    assert_eq!(
        spans.all(),
        [
            format!("{common} {a} {refused}"),
            format!("{common} http.request.resend_count=1 {b} {failed}"),
            format!("{common} http.request.resend_count=2 {a} {refused}"),
            format!("{common} http.request.resend_count=3 {b} http.response.status_code=200"),
        ]
    );
}
