//! The rows of a chat completion.

use std::{convert::Infallible, future::ready, hint::black_box, sync::LazyLock};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response};
use tower::{Layer, service_fn};
use tower_keel::presets;

use crate::{
    peers,
    requests::{eight_headers, for_reqwest, kept},
    timing::row,
};

const COMPLETION: &str = r#"{"id":"chatcmpl-1","choices":[{"message":{"content":"Done."}}]}"#;

/// The content type, and then what OpenAI says of its limits.
static HEADERS: LazyLock<[(HeaderName, HeaderValue); 7]> = LazyLock::new(|| {
    [
        ("content-type", "application/json"),
        ("x-ratelimit-limit-requests", "10000"),
        ("x-ratelimit-remaining-requests", "9999"),
        ("x-ratelimit-reset-requests", "6ms"),
        ("x-ratelimit-limit-tokens", "2000000"),
        ("x-ratelimit-remaining-tokens", "1999000"),
        ("x-ratelimit-reset-tokens", "30ms"),
    ]
    .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
});

pub fn all() {
    let answers: [(&str, fn(_) -> _); 2] =
        [("", answer::<1>), (", rate-limit headers", answer::<7>)];
    for (how, answer) in answers {
        for kilobytes in [1, 100] {
            let inner = service_fn(move |request| ready(Ok::<_, Infallible>(answer(request))));
            row(
                &format!("presets::llm(), a prompt of {kilobytes} kB{how} / reqwest-retry"),
                kept(presets::llm().layer(inner), chat(kilobytes)),
                kept(peers::reqwest_retry(answer), chat(kilobytes)),
            );
        }
    }
}

fn chat(kilobytes: usize) -> impl Fn(u32) -> reqwest::Request {
    let message = format!(r#"{{"role":"user","content":"{}"}}"#, "A line.\\n ".repeat(97));
    let messages = vec![message; kilobytes].join(",");
    // The model comes last, which is the worst place.
    let body = format!(r#"{{"messages":[{messages}],"stream":false,"model":"m"}}"#);
    let mut request = eight_headers().map(|()| Bytes::from(body));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = "https://api.example.com/v1/chat/completions".parse().unwrap();
    let key = request.headers_mut().remove("x-header-0").unwrap();
    request.headers_mut().insert("authorization", key);
    for_reqwest(request)
}

fn answer<const HEADER_COUNT: usize>(request: reqwest::Request) -> reqwest::Response {
    drop(black_box(request));
    let mut response = Response::new(COMPLETION);
    *response.headers_mut() = HeaderMap::from_iter(HEADERS[..HEADER_COUNT].iter().cloned());
    response.into()
}
