//! Any bytes as an event stream. The caller must get them all.
#![no_main]

use std::{convert::Infallible, io::Cursor};

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tower::{ServiceBuilder, ServiceExt};
use tower_keel_fuzz::run;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let client = ServiceBuilder::new().layer(tower_keel::presets::llm()).service_fn(async |_| {
        let response = Response::builder().header("content-type", "text/event-stream");
        Ok::<_, Infallible>(response.body(Full::new(Cursor::new(stream.to_vec()))).unwrap())
    });
    run(async {
        let response = client.oneshot(Request::new(())).await.unwrap();
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), stream);
    });
});
