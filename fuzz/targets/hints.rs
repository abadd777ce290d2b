//! Any headers on an HTTP request and on its response.
#![no_main]

use std::{convert::Infallible, time::Duration};

use http::{HeaderName, Request, Response, StatusCode};
use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{
    CooldownLayer, DeadlineLayer, RetryLayer, RetryPolicy, http::Http, protocol::Classify,
};
use tower_keel_fuzz::{headers, run};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let protocol = Http::client().deadline_header(HeaderName::from_static("x-time-left-ms"));
    let policy =
        RetryPolicy::builder().max_attempts(2).max_hint(Duration::MAX).seed(1).build().unwrap();
    let (plain, learning) =
        (CooldownLayer::new(protocol.clone()), CooldownLayer::new(protocol.clone()).learn_rate());
    for (status, cooldown) in
        [(403, &plain), (503, &plain), (200, &learning), (429, &learning), (200, &learning)]
    {
        let (mut request, mut response) = (Request::new(()), Response::new(()));
        (*request.headers_mut(), *response.headers_mut()) = (headers(text), headers(text));
        *response.status_mut() = StatusCode::from_u16(status).unwrap();
        let outcome = Ok::<_, Infallible>(response);
        assert_ne!(protocol.classify(&outcome).hint(), Some(Duration::ZERO));

        let client = ServiceBuilder::new()
            .layer(DeadlineLayer::new(protocol.clone(), Duration::MAX).honor_caller())
            .layer(RetryLayer::new(protocol.clone()).policy(policy.clone()))
            .layer(cooldown)
            .service_fn(async |_| outcome.clone());
        run(client.oneshot(request));
    }
});
