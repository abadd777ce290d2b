//! Any headers on the answers of a download, with a blank line between two answers.
#![no_main]

use std::{
    convert::Infallible,
    future::ready,
    sync::{Arc, Mutex},
};

use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use tower::{ServiceBuilder, ServiceExt};
use tower_keel::http::{Http, ResumeLayer};
use tower_keel_fuzz::{headers, run};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let answers: Vec<_> = text.split("\n\n").map(|head| headers(head.as_bytes())).collect();
    let answers = Arc::new(Mutex::new(answers.into_iter()));
    let client =
        ServiceBuilder::new().layer(ResumeLayer::new(Http::client())).service_fn(move |_| {
            let mut response = Response::new("0123456789".to_owned());
            *response.headers_mut() = answers.lock().unwrap().next().unwrap_or_default();
            if response.headers().contains_key("content-range") {
                *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            }
            ready(Ok::<_, Infallible>(response))
        });
    run(async { client.oneshot(Request::new(())).await.unwrap().into_body().collect().await });
});
