//! Any path, prompt and answer, on three lines, through an endpoint that sets the model. The caller must get the whole answer.
#![no_main]

use std::convert::Infallible;

use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{http::EndpointLayer, presets};
use tower_keel_fuzz::run;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [path, prompt, answer] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let Ok(request) = Request::post(format!("http://llm/{path}")).body(prompt.to_owned()) else {
        return;
    };
    let is_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).is_ok();
    let client = ServiceBuilder::new()
        .layer(presets::llm().token_rate("1000000/s".parse().unwrap()))
        .layer(EndpointLayer::new("http://member/v1").unwrap().model("theirs").unwrap())
        .service_fn(async |sent: Request<String>| {
            assert!(sent.uri().host() == Some("member") && sent.uri().path().starts_with("/v1"));
            assert!(is_json(sent.body()) || !is_json(prompt));
            Ok::<_, Infallible>(Response::new(answer.to_owned()))
        });
    run(async {
        if let Ok(response) = client.oneshot(request).await {
            assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), answer);
        }
    });
});
