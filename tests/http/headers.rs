//! A retry has the headers and the extensions of the first attempt.

use std::{convert::Infallible, fmt::Debug};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use support::*;
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    RetryLayer,
    grpc::Grpc,
    http::{Http, RetryOptions},
    protocol::{Classify, Replay},
};

/// In order, with whether each is sensitive.
fn listed(headers: &HeaderMap) -> Vec<(HeaderName, HeaderValue, bool)> {
    let ours = |(name, _): &(&HeaderName, _)| *name != "grpc-previous-rpc-attempts";
    headers
        .iter()
        .filter(ours)
        .map(|(n, value)| (n.clone(), value.clone(), value.is_sensitive()))
        .collect()
}

/// What `look` sees of each attempt, when all get 503.
fn attempts<P, Req, T: Clone + Debug>(protocol: P, request: Req, look: impl Fn(Req) -> T) -> Vec<T>
where
    P: Replay<Req, Response<tonic::body::Body>>
        + Classify<Response<tonic::body::Body>, Infallible>
        + Clone,
{
    let seen = Notes::default();
    let backend = service_fn(|request| {
        seen.add(look(request));
        async { Ok(Response::builder().status(503).body(tonic::body::Body::empty()).unwrap()) }
    });
    let service = RetryLayer::new(protocol).policy(quick().build().unwrap()).layer(backend);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async { service.oneshot(request).await }).unwrap();
    seen.all()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_headers_are_repeated_exactly(
        entries in vec(("accept|cookie|x-[ab_~]|[a-z]{300}", vec(prop_oneof![Just(9u8), 32..127u8, 128..=255u8], 0..300), any::<bool>()), 0..12)
    ) {
        let mut request = Request::get("http://example.com/a.B/C").extension(7u8).body(()).unwrap();
        for (name, value, is_sensitive) in entries {
            let mut value = HeaderValue::from_bytes(&value).unwrap();
            value.set_sensitive(is_sensitive);
            request.headers_mut().append(HeaderName::from_lowercase(name.as_bytes()).unwrap(), value);
        }
        fn look<B>(request: Request<B>) -> (Vec<(HeaderName, HeaderValue, bool)>, Option<u8>) {
            (listed(request.headers()), request.extensions().get().copied())
        }
        let expected = vec![look(request.clone()); 4];
        let of_reqwest = reqwest::Request::try_from(request.clone().map(|()| "")).unwrap();
        let of_tonic = request.clone().map(|()| tonic::body::Body::empty());
        prop_assert_eq!(&attempts(Http::client(), request, look), &expected);
        prop_assert_eq!(&attempts(Grpc::client().idempotent("a.B/C").unwrap(), of_tonic, look), &expected);
        let converted = |request| look(Request::<reqwest::Body>::try_from(request).unwrap());
        prop_assert_eq!(&attempts(Http::client(), of_reqwest, converted), &expected);
    }
}

#[test]
fn options_inside_another_extension_are_not_the_requests_own() {
    let once = || RetryOptions::new().max_retries(0);
    let request = || Request::get("http://example.com");
    for (request, expected) in
        [(request().extension(once()), 1), (request().extension([once()]), 4)]
    {
        let request = reqwest::Request::try_from(request.body("").unwrap()).unwrap();
        assert_eq!(attempts(Http::client(), request, drop).len(), expected);
    }
}
