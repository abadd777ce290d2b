//! Any headers on a gRPC request and on its response: `grpc-timeout`, pushback and details.
#![no_main]

use std::{convert::Infallible, time::Duration};

use http::{Request, Response};
use tonic::body::Body;
use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{DeadlineLayer, RetryLayer, RetryPolicy, grpc::Grpc};
use tower_keel_core::internal::protocol::RequestTimeout;
use tower_keel_fuzz::{headers, run};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let mut request = Request::new(Body::empty());
    *request.headers_mut() = headers(text);
    let asked = Grpc::server().timeout(&request);

    let policy = RetryPolicy::builder().max_hint(Duration::MAX).seed(1).build().unwrap();
    let stack = ServiceBuilder::new()
        .layer(DeadlineLayer::new(Grpc::server(), Duration::MAX).honor_caller())
        .layer(RetryLayer::new(Grpc::client()).policy(policy))
        .service_fn(async |request: Request<Body>| {
            // What we write can be read, and gives no more time than was asked.
            let passed_on = Grpc::server().timeout(&request).unwrap();
            assert!(asked.is_none_or(|asked| passed_on <= asked));
            let mut response = Response::new(Body::empty());
            *response.headers_mut() = headers(text);
            Ok::<_, Infallible>(response)
        });
    run(async { stack.oneshot(request).await });
});
