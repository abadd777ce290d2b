use http::Method;
use support::{log::Log, server::*, *};
use tower::{Layer, ServiceBuilder};
use tower_keel::{CircuitBreaker, CircuitBreakerLayer, RetryLayer, http::Http};

#[tokio::test]
async fn retries_give_ups_and_transitions_are_logged_without_secrets() {
    let (log, (_port, url)) = (Log::capture(), closed_port());
    let breaker = CircuitBreaker::classic(2, secs(600), 1).unwrap();
    let client = ServiceBuilder::new()
        .layer(RetryLayer::new(Http::client()).policy(quick().build().unwrap()))
        .layer(CircuitBreakerLayer::new(Http::client()).breaker(breaker.clone()).per_host())
        .service(reqwest_client());
    let secret_url = url.replace("://", "://user:secret@") + "/secret?key=secret";
    let mut request = reqwest_request(Method::PUT, &secret_url);
    request.headers_mut().insert("authorization", "secret".parse().unwrap());
    *request.body_mut() = Some("secret".into());

    send(&client, request).await.unwrap_err();

    let port = url.rsplit(':').next().unwrap();
    let span = format!(
        r#"attempt{{otel.kind="client" otel.name="PUT" http.request.method="PUT" http.request.resend_count=1 url.scheme="http" server.address="127.0.0.1" server.port={port}}}"#
    );
    let starts = [
        r#"DEBUG tower_keel::retry: retrying layer="default" attempt=1 cause=connect delay_ms=1"#.to_owned(),
        format!(r#"WARN {span}: tower_keel::breaker: circuit changed state layer="default" key="{url}" from=closed to=open open_for_ms=600000"#),
        r#"DEBUG tower_keel::retry: giving up layer="default" attempts=2 reason=circuit open cause=connect waited_ms="#.to_owned(),
    ];
    let lines = log.lines();
    assert!(
        lines.len() == 3 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(&start)),
        "{lines:#?}"
    );
    assert!(
        lines[2].contains(&format!(" at {url}: connect failed after "))
            && !lines.concat().contains("secret")
    );
}

#[tokio::test]
async fn a_key_of_the_users_is_not_logged() {
    let (log, breaker) = (Log::capture(), CircuitBreaker::classic(1, secs(600), 1).unwrap());
    let service = CircuitBreakerLayer::new(as_told())
        .breaker(breaker.clone())
        .per_key(|_| "secret")
        .layer(puppet());
    send(&service, FAIL).await.unwrap_err();
    send(&service, FAIL).await.unwrap_err();
    assert_eq!(log.lines().len(), 2);
    assert!(
        !format!("{:?} {service:?} {:?}", log.lines(), breaker.circuit("secret"))
            .contains("secret")
    );
}
