//! Any text as a service config, and a failing call under one that is accepted.
#![no_main]

use std::{cell::Cell, convert::Infallible};

use http::Request;
use tonic::{Status, body::Body};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::grpc::ServiceConfig;
use tower_keel_fuzz::run;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let layers = match text.parse().and_then(|config: ServiceConfig| config.to_layers()) {
        Ok(layers) => layers,
        Err(error) => return assert!(error.to_string().contains(error.field())),
    };
    let attempts = Cell::new(0);
    let unavailable = service_fn(async |_| {
        attempts.set(attempts.get() + 1);
        Ok::<_, Infallible>(Status::unavailable("").into_http::<Body>())
    });
    run(layers.layer(unavailable).oneshot(Request::post("/a/b").body(Body::empty()).unwrap()));
    assert!((1..=5).contains(&attempts.get()));
});
