//! The LLM preset keeps each credential's and model's limit apart, and shows no credential.

use http::{Request, Response};
use support::{log::Log, server::*, *};
use tower::Layer;
use tower_keel::{CooldownLayer, Rejected, RetryLayer, config::Config, http::Http, presets};
use tower_keel_sim::{Scripted, Step};

const SECRET: &str = "sk-very-secret";

/// A path and query, a header, and a body.
type Call<'a> = (&'a str, (&'a str, &'a str), &'a str);

const LIMITED: Call<'static> = ("/v1/chat", ("authorization", SECRET), r#"{"model": "large"}"#);

fn http_request(url: &str, (path, (name, value), body): Call<'_>) -> Request<String> {
    Request::post(format!("{url}{path}")).header(name, value).body(body.to_owned()).unwrap()
}

/// Answers its first two requests with a 429 for a day.
fn provider() -> Scripted<Response<String>, Failure> {
    let refusal = Response::builder().status(429).header("retry-after", "86400");
    let refusal = Step::ok(refusal.body(String::new()).unwrap());
    Scripted::new([refusal.clone(), refusal, Step::ok(Response::default())])
}

/// Whether a day's limit on the `first` call holds the `second`, by every way to the same keys.
async fn holds(first: Call<'_>, second: Call<'_>) -> bool {
    macro_rules! is_held {
        ($client:expr, $request:expr) => {{
            let client = $client;
            for _ in 0..2 {
                assert_eq!(send(&client, $request(first)).await.unwrap().status(), 429);
            }
            send(&client, $request(second)).await.is_err_and(|error| error.is::<Rejected>())
        }};
    }
    let upstream =
        Upstream::start(|n| (status(if n <= 2 { 429 } else { 200 }), [("retry-after", "86400")]))
            .await;
    let plain = |call| http_request(&upstream.url, call);
    let of_reqwest = |call| reqwest::Request::try_from(plain(call)).unwrap();
    let config: Config =
        toml::from_str("cooldown.per_model = true\nretry.fixed_delay = '1ms'").unwrap();

    // Its calls don't wait for the next probe.
    let llm = || presets::llm().policy(quick().build().unwrap());
    let is_held = is_held!(llm().layer(reqwest_client()), of_reqwest);
    assert_eq!(is_held!(llm().layer(provider()), plain), is_held);
    let full = |call| plain(call).map(http_body_util::Full::<bytes::Bytes>::from);
    assert_eq!(is_held!(llm().layer(provider()), full), is_held);
    assert_eq!(is_held!(config.to_layer(Http::llm()).layer(provider()), plain), is_held);
    is_held
}

#[tokio::test]
async fn a_limit_holds_only_its_own_credential_path_and_model() {
    let (path, key, body) = LIMITED;
    let nested = r#"{"tools": [{"model": "large"}], "model": "small"}"#;
    for other in [("/v1/embed", key, body), (path, key, nested), (path, key, "large")] {
        assert!(!holds(LIMITED, other).await, "{other:?}");
    }
    for name in ["authorization", "x-api-key", "api-key", "x-goog-api-key"] {
        assert!(!holds((path, (name, "a"), body), (path, (name, "b"), body)).await, "{name}");
    }
    assert!(!holds(("/m?alt=sse&key=a", key, ""), ("/m?alt=sse&key=b", key, "")).await);

    let same = r#" {"input": "\"model\": \"small\"", "model": "l\u0061rge"}"#;
    assert!(holds(LIMITED, ("/v1/chat?trace=7", key, same)).await);
    let signed = |signature| (path, ("authorization", signature), body);
    assert!(
        holds(signed("AWS4 Credential=a, Signature=1"), signed("AWS4 Credential=a, Signature=2"))
            .await
    );
}

#[tokio::test]
async fn a_credential_shows_nowhere_and_its_digest_only_in_the_handle() {
    let path = format!("/v1/chat?key={SECRET}");
    let call = (&*path, LIMITED.1, r#"{"model": "large\nWARN"}"#);
    for (labels, logged) in [(0, "https://llm.test"), (9, "https://llm.test/v1/chat[large_WARN]")] {
        let log = Log::capture();
        let layer = CooldownLayer::new(Http::llm()).per_host().per_model().label_keys(labels);
        let client = (RetryLayer::new(Http::llm()).policy(quick().build().unwrap()), &layer)
            .layer(provider());
        confirm(&client, http_request("https://llm.test", call)).await;
        let error = send(&client, http_request("https://llm.test", call)).await.unwrap_err();

        let (keys, lines) = (layer.handle().keys(), log.lines().join("\n"));
        let (name, digest) = keys[0].name().unwrap().split_once('?').unwrap();
        assert_eq!((name, digest.len()), ("https://llm.test/v1/chat[large\nWARN]", 16));
        assert!(lines.contains(&format!("key=\"{logged}\"")), "{lines}");
        let shown = format!("{lines} {error} {error:?} {layer:?} {keys:?}");
        assert!(!shown.contains(SECRET) && !shown.contains(digest), "{shown}");
    }
}
