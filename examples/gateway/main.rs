//! An LLM gateway over two providers: pacing, an error inside a stream, failover and a health endpoint.

#[path = "../loopback.rs"]
mod loopback;
mod providers;

use std::time::Duration;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::future::try_join_all;
use tokio::time::Instant;
use tower::{BoxError, Layer};
use tower_keel::{
    CircuitBreaker, FailoverClient, Member, Rate, Rejected, StackHandle,
    handle::Snapshot,
    http::{EndpointLayer, ReqwestClient, rejection_response, summary},
    presets,
};

#[derive(Clone)]
struct Gateway {
    http: ReqwestClient,
    providers: FailoverClient<reqwest::Request, reqwest::Response>,
    handle: StackHandle,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (http, [first, second]) = (loopback::client()?, providers::start().await?);
    let preset = presets::llm()
        .rate(Rate::per_second(5)?)
        // The default breaker wants more calls than this short run makes.
        .breaker(CircuitBreaker::classic(2, Duration::from_secs(30), 1)?);
    let providers = preset.failover([
        Member::new("first", EndpointLayer::new(&first)?.bearer("key-1")?.layer(http.clone())),
        Member::new("second", EndpointLayer::new(&second)?.bearer("key-2")?.layer(http.clone()))
            .priority(1),
    ])?;
    let gateway = Gateway { http: http.clone(), providers, handle: preset.handle() };
    gateway.handle.on_transition(|change| {
        println!("  the circuit of {} is {}", change.key().unwrap_or_default(), change.to())
    });
    let app = Router::new().route("/chat", post(chat)).route("/health", get(health));
    let url = loopback::serve(app.with_state(gateway)).await?;

    let ask = async |prompt: &'static str| {
        let start = Instant::now();
        let response = http.post(format!("{url}/chat")).body(prompt).send().await?;
        let route = response.headers().get("x-route").cloned().ok_or("no provider answered")?;
        let (text, route) = (response.text().await?, route.to_str()?.to_owned());
        println!(
            "  {:.1} s, {route}: {}",
            start.elapsed().as_secs_f32(),
            text.lines().rfind(|it| !it.is_empty()).unwrap_or_default()
        );
        Ok::<_, BoxError>(())
    };
    println!("Six calls at once. Each provider is sent five a second:");
    try_join_all(["hello"; 6].map(&ask)).await?;

    println!("The first provider answers 200, and then `overloaded_error` inside the stream:");
    for _ in 0..3 {
        tokio::time::sleep(Duration::from_millis(250)).await;
        ask("a hard question").await?;
    }
    println!("GET /health\n  {}", http.get(format!("{url}/health")).send().await?.text().await?);
    Ok(())
}

async fn chat(State(gateway): State<Gateway>, prompt: Bytes) -> Response {
    let call = async {
        // Each member puts its own base URL in place of this host.
        let request = gateway.http.post("http://provider/messages").body(prompt).build()?;
        gateway.providers.send(request).await
    };
    match call.await {
        Ok(answer) => {
            let (call, status) = (summary(&answer), answer.status());
            let route =
                format!("by {}, moves: {}", call.member().unwrap_or_default(), call.moves());
            let kind =
                answer.headers().get(CONTENT_TYPE).map(|kind| [(CONTENT_TYPE, kind.clone())]);
            (status, kind, [("x-route", route)], Body::new(reqwest::Body::from(answer)))
                .into_response()
        }
        Err(error) => match Rejected::find(&*error) {
            Some(rejected) => rejection_response(rejected.clone()),
            None => StatusCode::BAD_GATEWAY.into_response(),
        },
    }
}

async fn health(State(gateway): State<Gateway>) -> Json<Snapshot> {
    Json(gateway.handle.snapshot())
}
