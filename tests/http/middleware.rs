//! The stack inside reqwest-middleware.

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Middleware, Next};
use support::{server::*, *};
use tower::ServiceBuilder;
use tower_keel::{
    CircuitBreakerLayer, KeelMiddleware, Rejected,
    http::{Http, RetryOptions},
    presets,
};

fn client(keel: impl Middleware) -> ClientWithMiddleware {
    ClientBuilder::new(reqwest_client()).with(keel).build()
}

fn quickly() -> impl Middleware {
    KeelMiddleware::new(presets::client().policy(quick().build().unwrap()))
}

#[tokio::test]
async fn send_keeps_working_and_is_retried() {
    let upstream = Upstream::statuses(&[503, 200]).await;
    let response = client(KeelMiddleware::default())
        .get(format!("{}/a?b", upstream.url))
        .send()
        .await
        .unwrap();
    assert_eq!(
        (response.status(), response.url().query(), upstream.seen.count()),
        (status(200), Some("b"), 2)
    );
}

#[tokio::test]
async fn options_are_given_as_an_extension() {
    let upstream = Upstream::statuses(&[503]).await;
    let options = RetryOptions::new().idempotent().max_retries(1);
    client(quickly()).post(&upstream.url).with_extension(options).send().await.unwrap();
    assert_eq!(upstream.seen.count(), 2);
}

#[tokio::test]
async fn errors_keep_their_types() {
    let ((_port, url), breaker) = (closed_port(), CircuitBreakerLayer::new(Http::client()));
    let stack =
        ServiceBuilder::new().layer(retry(Http::client())).layer(breaker.clone()).timeout(secs(30));
    let client = client(KeelMiddleware::new(stack));
    assert!(client.get(&url).send().await.unwrap_err().is_connect());

    breaker.handle().force_open();
    let result = client.get(&url).send().await;
    assert!(matches!(result, Err(Error::Middleware(error)) if error.is::<Rejected>()));
}

/// Marks the extensions, and fails on its third run.
#[derive(Default)]
struct Marker(Notes<()>);

#[async_trait::async_trait]
impl Middleware for Marker {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let run = self.0.add(());
        assert_eq!((extensions.insert(run), extensions.get()), (None, Some(&"the caller's")));
        if run == 3 {
            Err(Error::middleware(std::fmt::Error))
        } else {
            next.run(request, extensions).await
        }
    }
}

#[tokio::test]
async fn later_middleware_runs_for_each_attempt_with_clean_extensions() {
    let upstream = Upstream::statuses(&[503]).await;
    let client =
        ClientBuilder::new(reqwest_client()).with(quickly()).with(Marker::default()).build();
    let mut extensions = Extensions::new();
    extensions.insert("the caller's");

    let result = client
        .execute_with_extensions(reqwest_request(http::Method::GET, &upstream.url), &mut extensions)
        .await;

    assert!(matches!(result, Err(Error::Middleware(error)) if error.is::<std::fmt::Error>()));
    assert_eq!(extensions.get(), Some(&3_usize));
}
