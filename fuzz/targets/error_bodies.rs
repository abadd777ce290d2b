//! Any body on an LLM API's 429.
#![no_main]

use std::convert::Infallible;

use http::{Request, Response};
use tower::{ServiceBuilder, ServiceExt};
use tower_keel_fuzz::run;

libfuzzer_sys::fuzz_target!(|body: &str| {
    let client = ServiceBuilder::new().layer(tower_keel::presets::llm()).service_fn(async |_| {
        Ok::<_, Infallible>(Response::builder().status(429).body(body.to_owned()).unwrap())
    });
    run(client.oneshot(Request::new(())));
});
