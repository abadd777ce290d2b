//! A prompt is parsed only when something depends on it, and then the outcome is as if it always were.

use std::{convert::Infallible, future::ready};

use axum::body::Body;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    BoxClient, Rejected, Stack, StackHandle,
    http::{BufferResponseLayer, Http},
    presets,
};

/// Enough for a model to be taken for granted.
const MANY: usize = 40;

/// A provider that refuses the models that are `limited`, for a day.
struct Provider {
    client: BoxClient<reqwest::Request, Response<String>>,
    handle: StackHandle,
    limited: Notes<&'static str>,
}

impl Provider {
    /// One that has answered many calls for the model `usual`.
    async fn used_to(usual: &str) -> Self {
        Self::under(presets::llm(), usual).await
    }

    async fn under(preset: Stack<Http, BufferResponseLayer>, usual: &str) -> Self {
        let (preset, limited) = (preset.policy(quick().build().unwrap()), Notes::default());
        let models = limited.clone();
        let answer = service_fn(move |request: reqwest::Request| {
            let body = str::from_utf8(request.body().unwrap().as_bytes().unwrap()).unwrap();
            let is_limited = models.all().iter().any(|model| body.contains(model));
            let head = Response::builder().status(if is_limited { 429 } else { 200 });
            ready(head.header("retry-after", "86400").body(String::from("{}")))
        });
        let service =
            preset.layer(answer).map_response(|it: Response<_>| it.map(|_| String::new()));
        let provider = Self { client: BoxClient::new(service), handle: preset.handle(), limited };
        for _ in 0..MANY {
            assert_eq!(provider.ask(usual).await, Some(200));
        }
        provider
    }

    /// The status, or `None` if the call is rejected.
    async fn ask(&self, model: &str) -> Option<u16> {
        let request = Request::post("https://llm.test/v1/chat/completions");
        let request = request.body(format!(r#"{{"input":"hello","model":"{model}"}}"#)).unwrap();
        match self.client.send(request.try_into().unwrap()).await {
            Ok(response) => Some(response.status().as_u16()),
            Err(error) => Rejected::find(&*error).map(|_| None).unwrap(),
        }
    }

    /// Whether `model` has been read in any call.
    fn knows(&self, model: &str) -> bool {
        self.handle.pauses().iter().any(|it| it.key().is_some_and(|key| key.contains(model)))
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_counts_for_the_model_of_its_own_call() {
    for (limited, other) in [("large", "small"), ("small", "large")] {
        let provider = Provider::used_to("small").await;
        provider.limited.add(limited);
        assert_eq!([provider.ask(limited).await, provider.ask(limited).await], [Some(429); 2]);
        // However usual the other model becomes, no call slips past the pause as one of its.
        for _ in 0..MANY {
            assert_eq!(provider.ask(other).await, Some(200), "{other}");
        }
        assert_eq!(provider.ask(limited).await, None, "{limited}");
    }
}

#[tokio::test(start_paused = true)]
async fn while_nothing_is_held_back_a_steady_model_is_read_once_a_second() {
    let provider = Provider::used_to("small").await;
    provider.ask("large").await;
    assert!(!provider.knows("large"));
    sleep(secs(1)).await;
    provider.ask("large").await;
    assert!(provider.knows("large"));
    // Models that take turns are all read, so that each has its own history.
    provider.ask("medium").await;
    assert!(provider.knows("medium"));
}

#[tokio::test(start_paused = true)]
async fn the_reading_stops_again_once_a_pause_is_over() {
    let provider = Provider::used_to("small").await;
    provider.limited.add("large");
    assert_eq!([provider.ask("large").await, provider.ask("large").await], [Some(429); 2]);
    // No call for that model comes to notice it.
    sleep(secs(2 * 86_400)).await;
    for _ in 0..2 {
        for _ in 0..MANY {
            provider.ask("small").await;
        }
        sleep(secs(60)).await;
    }
    provider.ask("small").await;
    provider.ask("medium").await;
    assert!(!provider.knows("medium"));
}

#[tokio::test(start_paused = true)]
async fn a_given_rate_is_always_charged_to_the_model_that_is_asked() {
    let provider = Provider::under(presets::llm().rate("100/s".parse().unwrap()), "small").await;
    let start = Instant::now();
    provider.ask("large").await;
    assert_eq!(start.elapsed(), ms(0));
}

/// Whether the head, and then the body, come within a minute, if the answer has no type and stalls after its first bytes.
async fn arrives(
    layer: fn(BufferResponseLayer) -> BufferResponseLayer,
    body: &str,
) -> (bool, bool) {
    let stalling = service_fn(|_| {
        let chunks = stream::iter([Ok::<_, Infallible>("{\"text\"")]).chain(stream::pending());
        ready(Ok::<_, Infallible>(Response::new(Body::from_stream(chunks))))
    });
    let request = Request::post("https://llm.test/api/chat").body(body.to_owned()).unwrap();
    let call = presets::llm().buffer(layer).layer(stalling).oneshot(request);
    let Ok(response) = timeout(secs(60), call).await else { return (false, false) };
    (true, timeout(secs(60), response.unwrap().into_body().collect()).await.is_ok())
}

#[tokio::test(start_paused = true)]
async fn the_limits_on_a_stream_go_by_what_its_request_has_asked_for() {
    let (streamed, whole) = (r#"{"stream": true}"#, r#"{"stream": false}"#);
    assert_eq!(arrives(|it| it.max_silence(secs(5)), streamed).await, (true, true));
    assert_eq!(arrives(|it| it.max_silence(secs(5)), whole).await, (true, false));
    assert_eq!(arrives(|it| it.only(|_| true), streamed).await, (true, false));
    assert_eq!(arrives(|it| it.only(|_| true), whole).await, (false, false));
}
