//! What a 200 from an LLM API may hide, over reqwest and hyper, under the preset and under a file.

use axum::{Router, body::Body, response::Response, routing::post};
use bytes::Bytes;
use http::{Method, Request, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use support::{server::*, *};
use tokio::time::Instant;
use tower::{Layer, service_fn};
use tower_http::{compression::CompressionLayer, decompression::DecompressionLayer};
use tower_keel::{
    config::Config,
    http::{BufferResponseLayer, Http, summary},
    presets,
};

use crate::events::{Beat, body, read};

const EVENTS: Option<&str> = Some("text/event-stream");
const JSON: Option<&str> = Some("application/json");
const STREAMING: &str = r#"{"model": "m", "stream": true}"#;
const WHOLE: &str = r#"{"model": "m", "stream": false, "input": {"stream": true}}"#;
const CHAT: &str = "/v1/chat/completions";

const BUSY: &str = "data: {\"error\":{\"code\":\"server_is_overloaded\"}}\n\n";

async fn answering(kind: Option<&'static str>, answer: &str) -> Upstream {
    let answer = answer.to_owned();
    Upstream::start(move |_| {
        let mut response = Response::new(Body::from(answer.clone()));
        response.headers_mut().extend(kind.map(|kind| (CONTENT_TYPE, kind.parse().unwrap())));
        response
    })
    .await
}

/// The attempts of a POST of `prompt` that always gets this `answer`, and the cause that the retries were given.
async fn outcome(
    (path, prompt): (&str, &'static str),
    kind: Option<&'static str>,
    answer: &str,
) -> (usize, String) {
    let (upstream, causes) = (answering(kind, answer).await, Notes::default());
    let (url, notes) = (format!("{}{path}", upstream.url), causes.clone());
    let policy = quick().on_retry(move |it| _ = notes.add(it.verdict().cause().to_string()));
    let preset = || presets::llm().policy(policy.clone().build().unwrap());

    let call = reqwest_client().post(&url).body(prompt).build().unwrap();
    let response = send(&preset().layer(own_client()), call).await.unwrap();
    assert_eq!(response.text().await.unwrap(), answer);
    let attempts = upstream.seen.count();

    let call = || request(Method::POST, &url, Full::new(Bytes::from(prompt)));
    let response = send(&preset().layer(hyper_client()), call()).await.unwrap();
    assert_eq!(read(response.into_body()).await.0, answer.as_bytes());
    let file =
        "preset = 'llm'\nretry = { fixed_delay = '1ms', min_delay = '1ms', wait_out = '0s' }";
    let layer = toml::from_str::<Config>(file).unwrap().to_layer(Http::client());
    let response = send(&layer.layer(hyper_client()), call()).await.unwrap();
    assert_eq!(response.collect().await.unwrap().to_bytes(), answer);

    assert_eq!(upstream.seen.count(), 3 * attempts, "{answer}");
    (attempts, causes.all().pop().unwrap_or_default())
}

async fn streamed(answer: &str) -> (usize, String) {
    outcome((CHAT, STREAMING), EVENTS, answer).await
}

fn retried(cause: &str) -> (usize, String) {
    (4, cause.into())
}

const FINAL: (usize, String) = (1, String::new());

fn events<const N: usize>(data: [&str; N]) -> String {
    data.map(|data| format!("data: {data}\n\n")).concat()
}

#[tokio::test]
async fn an_error_in_a_stream_is_retried_unless_it_is_known_to_be_the_callers() {
    let passing = [
        ("server_is_overloaded", 503),
        ("service_unavailable_error", 503),
        ("UNAVAILABLE", 503),
        ("slow_down", 429),
        ("too_many_requests", 429),
        ("never_heard_of", 500),
        ("invalid_upstream_response", 500),
    ];
    let lasting = "invalid_request_error invalid_prompt context_length_exceeded content_filter cyber_policy \
        content_policy_violation safety invalid_image_url authentication_error permission_error not_found_error \
        INVALID_ARGUMENT usage_limit_reached billing_error insufficient_quota quota_exceeded";
    let passing = passing.map(|(name, like)| (name, retried(&format!("stream error {like}"))));
    for (name, expected) in passing.into_iter().chain(lasting.split(' ').map(|it| (it, FINAL))) {
        for event in [
            r#"{"type":"error","error":{"type":"NAME"}}"#,
            r#"{"type":"response.failed","response":{"error":{"code":"NAME"}}}"#,
        ] {
            assert_eq!(streamed(&events([&event.replace("NAME", name)])).await, expected, "{name}");
        }
    }
    for (event, expected) in [
        (r#"{"type":"response.failed","response":{"error":null}}"#, retried("stream error 500")),
        (r#"{"error":"`inputs` is empty","error_type":"validation"}"#, FINAL),
        (r#"{"type":"response.failed"}"#, retried("stream error 500")),
        (r#"{"choices":[{"delta":{},"finish_reason":"error"}]}"#, retried("stream error 500")),
        (r#"{"error":{"code":"never_heard_of","type":"invalid_request_error"}}"#, FINAL),
        (
            r#"{"error":{"code":"slow_down","type":"invalid_request_error"}}"#,
            retried("stream error 429"),
        ),
        (r#"{"error":{"message":"This model's maximum context length is 8192"}}"#, FINAL),
    ] {
        assert_eq!(streamed(&events([event])).await, expected, "{event}");
    }
}

#[tokio::test]
async fn a_stream_that_ends_with_no_output_is_retried_unless_it_has_finished() {
    let role = r#"{"choices":[{"delta":{"role":"assistant","content":"","tool_calls":[]},"finish_reason":""}]}"#;
    let start = r#"{"type":"message_start"}"#;
    for empty in [
        String::new(),
        ": PROCESSING\n\n".into(),
        "data: [DONE]".into(),
        events(["[DONE]"]),
        events([role, r#"{"choices":[],"usage":{"total_tokens":9}}"#, "[DONE]"]),
        events([start, r#"{"type":"ping"}"#]),
        events([r#"{"type":"response.created"}"#]),
        events([r#"{"candidates":[{"content":{"role":"model","parts":[{"text":""}]}}]}"#]),
    ] {
        assert_eq!(streamed(&empty).await, retried("empty stream"), "{empty}");
    }
    for finished in [
        events([role, r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#, "[DONE]"]),
        events([start, r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"}}"#]),
        events([r#"{"type":"response.completed","response":{"output":[],"error":null}}"#]),
        events([r#"{"type":"response.created","response":{"id":"a","background":true}}"#]),
        events([r#"{"candidates":[{"finishReason":"SAFETY"}]}"#]),
        events([r#"{"promptFeedback":{"blockReason":"SAFETY"},"candidates":[]}"#]),
        events([r#"{"error":{},"choices":[{"delta":{"content":"a"}}]}"#]),
        r#"data: {"choices":[{"text":"unended"}]}"#.into(),
        "Plain words.".into(),
        r#"{"choices":[{"message":{"content":"not streamed after all"}}]}"#.into(),
    ] {
        assert_eq!(streamed(&finished).await, FINAL, "{finished}");
    }
}

#[tokio::test]
async fn geminis_interactions_are_read_by_their_event_type() {
    let opening = events([
        r#"{"event_type":"interaction.start","interaction":{"id":"a"}}"#,
        r#"{"event_type":"interaction.created","interaction":{"id":"a","status":"in_progress"}}"#,
        r#"{"event_type":"interaction.status_update","status":"in_progress"}"#,
        r#"{"event_type":"step.start","index":0,"step":{"type":"thought"}}"#,
    ]);
    let error = |code| format!(r#"{{"event_type":"error","error":{{"code":"{code}"}}}}"#);
    for (next, expected) in [
        (&*error("service_unavailable"), retried("stream error 503")),
        (&error("prohibited_content"), FINAL),
        ("[DONE]", retried("empty stream")),
        (
            r#"{"event_type":"interaction.status_update","status":"failed"}"#,
            retried("stream error 500"),
        ),
        (r#"{"event_type":"interaction.status_update","status":"requires_action"}"#, FINAL),
        (r#"{"event_type":"interaction.completed"}"#, FINAL),
        (r#"{"event_type":"step.delta","delta":{"text":"a"}}"#, FINAL),
        (r#"{"event_type":"step.start","step":{"type":"function_call","name":"f"}}"#, FINAL),
    ] {
        let answer = format!("{opening}{}{BUSY}", events([next]));
        let found = outcome(("/v1beta/interactions", STREAMING), EVENTS, &answer).await;
        assert_eq!(found, expected, "{next}");
    }
}

#[tokio::test]
async fn json_that_is_only_an_error_is_judged_by_its_code() {
    for (answer, expected) in [
        (r#"{"error":{"code":503}}"#, retried("body error 503")),
        ("\n\n  { \"error\" :\n{\"code\":429},\"user_id\":\"u\"}", retried("body error 429")),
        (
            r#"{"type":"error","error":{"type":"overloaded_error"},"request_id":"r"}"#,
            retried("body error 529"),
        ),
        (r#"[{"error":{"code":500}}]"#, retried("body error 500")),
        (r#"{"error":"the runner has stopped"}"#, retried("body error 500")),
        (r#"{"error":{"code":400}}"#, FINAL),
        (r#"{"error":{"code":"insufficient_quota"}}"#, FINAL),
        (r#"{"error":null}"#, FINAL),
        (r#"{"error":null,"choices":[]}"#, FINAL),
        (r#"{"error":{"code":503},"choices":[{"text":"a"}]}"#, FINAL),
        (r#"{"error":{"code":"server_error"},"id":"job","status":"failed"}"#, FINAL),
        (r#"{"error":{"code":503}"#, FINAL),
    ] {
        for (prompt, kind) in [(WHOLE, JSON), (WHOLE, None), (STREAMING, JSON)] {
            assert_eq!(outcome((CHAT, prompt), kind, answer).await, expected, "{answer}");
        }
    }
}

#[tokio::test]
async fn a_stream_that_was_asked_for_is_read_whatever_its_type_says() {
    let gemini = ("/v1beta/models/m:streamGenerateContent?alt=sse", "{}");
    let (commented, marked) =
        (format!("\n: wait\n\n{BUSY}"), format!("\u{feff}event: error\n{BUSY}"));
    for kind in [None, JSON, Some("text/plain"), Some("application/octet-stream")] {
        for (call, answer, expected) in [
            ((CHAT, STREAMING), BUSY, retried("stream error 503")),
            ((CHAT, STREAMING), &commented, retried("stream error 503")),
            ((CHAT, STREAMING), &marked, retried("stream error 503")),
            ((CHAT, STREAMING), "", retried("empty stream")),
            ((CHAT, STREAMING), "{\"response\":\"a\"}\n{\"error\":\"late\"}\n", FINAL),
            ((CHAT, STREAMING), "ID3 audio", FINAL),
            (gemini, BUSY, retried("stream error 503")),
            ((CHAT, WHOLE), BUSY, FINAL),
            ((CHAT, WHOLE), "", FINAL),
        ] {
            assert_eq!(outcome(call, kind, answer).await, expected, "{kind:?} {call:?} {answer}");
        }
    }
}

#[tokio::test]
async fn a_prompt_that_cant_be_read_may_have_asked_for_a_stream() {
    for (answer, attempts) in [(BUSY, 4), ("", 1)] {
        let upstream = answering(None, answer).await;
        let client = presets::llm().policy(quick().build().unwrap()).layer(hyper_client());
        send(&client, request(Method::POST, &upstream.chat(), Body::from(STREAMING)))
            .await
            .unwrap();
        assert_eq!(upstream.seen.count(), attempts);
    }
}

#[tokio::test]
async fn a_post_that_creates_is_not_repeated_for_any_of_these() {
    let background = r#"{"stream": true, "background": true}"#;
    for call in [
        ("/v1/batches", STREAMING),
        ("/v1/responses", background),
        ("/v1beta/interactions", background),
    ] {
        for (kind, answer) in [(EVENTS, ""), (None, BUSY), (JSON, r#"{"error":{"code":429}}"#)] {
            assert_eq!(outcome(call, kind, answer).await, FINAL, "{call:?} {answer}");
        }
    }
}

#[tokio::test]
async fn a_file_may_hold_only_an_error() {
    let upstream = answering(JSON, r#"{"error":{"code":503}}"#).await;
    let client = presets::llm().policy(quick().build().unwrap()).layer(reqwest_client());
    let url = format!("{}/v1/files/a/content", upstream.url);
    send(&client, reqwest_request(Method::GET, &url)).await.unwrap();
    assert_eq!(upstream.seen.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_always_gets_an_empty_stream_is_no_outage_to_wait_out() {
    let empty =
        || Response::builder().header(CONTENT_TYPE, "text/event-stream").body(String::new());
    let client = presets::llm().layer(service_fn(async |_| empty()));
    let response = send(&client, request(Method::POST, CHAT, STREAMING.to_owned())).await.unwrap();
    assert_eq!(summary(&response).attempts(), 4);
}

#[tokio::test]
async fn another_api_may_end_a_stream_with_nothing_or_answer_with_an_error_object() {
    for (kind, answer) in [(EVENTS, ""), (JSON, r#"{"error":{"code":503}}"#)] {
        let upstream = answering(kind, answer).await;
        let events = BufferResponseLayer::new(1000).event_streams(secs(3));
        let client = (retry(Http::client()), events).layer(reqwest_client());
        send(&client, reqwest_request(Method::GET, &upstream.url)).await.unwrap();
        assert_eq!(upstream.seen.count(), 1);
        assert!(!upstream.seen.all()[0].headers.contains_key("accept-encoding"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_is_held_only_until_the_body_shows_what_it_is() {
    let send_text = |text: &'static str| Beat::Send(text.into());
    for (prompt, kind, start, held) in [
        (WHOLE, "application/json", r#"{"id":"#, 0),
        (WHOLE, "application/json", r#"{"type":"message","#, 0),
        (WHOLE, "application/json", r#"{"error":null,"#, 0),
        (WHOLE, "application/json", "\n \n", 3),
        (WHOLE, "audio/mpeg", "", 0),
        (STREAMING, "application/vnd.amazon.eventstream", "\0\0\0\u{7}", 0),
        (STREAMING, "application/x-ndjson", "{\"model\":", 0),
    ] {
        let server = service_fn(move |_: Request<String>| {
            let beats = vec![send_text(start), Beat::Wait(secs(60)), send_text("}")];
            std::future::ready(Response::builder().header(CONTENT_TYPE, kind).body(body(beats)))
        });
        // That limit is for streams, and a whole answer may take minutes.
        let preset = presets::llm().buffer(|it| it.first_output_within(secs(3)));
        let began = Instant::now();
        let response =
            send(&preset.layer(server), request(Method::POST, CHAT, prompt.into())).await;
        assert_eq!(began.elapsed(), secs(held), "{start}");
        assert_eq!(read(response.unwrap().into_body()).await.0, format!("{start}}}").as_bytes());
    }
}

#[tokio::test]
async fn it_asks_for_no_compression_unless_the_caller_has_chosen() {
    const SPENT: &str =
        r#"{"error": {"code": "insufficient_quota", "message": "Check your plan."}}"#;
    let app = Router::new().route(CHAT, post(async || (status(429), SPENT)));
    let url = serve(app.layer(CompressionLayer::new())).await + CHAT;
    let preset = || presets::llm().policy(quick().build().unwrap());

    let gzip = [(http::header::ACCEPT_ENCODING, "gzip".parse().unwrap())];
    let client = reqwest_builder().default_headers(gzip.into_iter().collect()).build().unwrap();
    let response =
        send(&preset().layer(client), reqwest_request(Method::POST, &url)).await.unwrap();
    assert_eq!(summary(&response).attempts(), 1);
    assert_eq!(response.text().await.unwrap(), SPENT);

    for (chosen, is_compressed) in [(None, false), (Some("gzip"), true)] {
        let compressed = Notes::default();
        let notes = compressed.clone();
        let watch =
            tower::util::MapResponseLayer::new(move |it: Response<hyper::body::Incoming>| {
                notes.add(it.headers().contains_key("content-encoding"));
                it
            });
        let client = (preset(), DecompressionLayer::new(), watch).layer(hyper_client());
        let mut call = request(Method::POST, &url, String::new());
        call.headers_mut()
            .extend(chosen.map(|it| (http::header::ACCEPT_ENCODING, it.parse().unwrap())));
        assert_eq!(read(send(&client, call).await.unwrap().into_body()).await.0, SPENT.as_bytes());
        assert_eq!(compressed.all(), [is_compressed]);
    }
}
