//! A prompt is parsed only when something depends on it, and then the outcome is as if it always were.

use std::future::ready;

use http::{Request, Response};
use support::*;
use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_keel::{BoxClient, Rejected, StackHandle, presets};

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
        let (preset, limited) = (presets::llm().policy(quick().build().unwrap()), Notes::default());
        let models = limited.clone();
        let answer = service_fn(move |request: reqwest::Request| {
            let body = str::from_utf8(request.body().unwrap().as_bytes().unwrap()).unwrap();
            let is_limited = models.all().iter().any(|model| body.contains(model));
            let head = Response::builder().status(if is_limited { 429 } else { 200 });
            ready(head.header("retry-after", "86400").body(String::from("{}")))
        });
        let service = tower::ServiceExt::map_response(preset.layer(answer), |it: Response<_>| {
            it.map(|_| String::new())
        });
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
    for _ in 0..MANY {
        provider.ask("small").await;
    }
    provider.ask("medium").await;
    assert!(!provider.knows("medium"));
}
