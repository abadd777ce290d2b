//! A given limit on tokens, beside that on requests.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::Full;
use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, Service, service_fn};
use tower_keel::{BoxClient, Rate, config::Config, http::Http, presets};
use tower_keel_sim::MemoryStore;

use crate::fleet::{fleets, within};

const CHAT: &str = "https://llm.test/v1/chat/completions";

/// Of so many tokens, at 4 bytes each.
fn prompt(tokens: usize, more: &str) -> String {
    let start = format!(r#"{{"model":"m",{more}"input":""#);
    format!("{start:<0$}\"}}", 4 * tokens - 2)
}

fn post<B: From<String>>(body: String) -> Request<B> {
    Request::post(CHAT).body(body.into()).unwrap()
}

fn provider<Req: Send + 'static>() -> BoxClient<Req, Response<axum::body::Body>> {
    BoxClient::new(service_fn(async |_| Ok::<_, Infallible>(Response::default())))
}

fn thousand_a_second() -> Rate {
    "1000/s".parse().unwrap()
}

/// The milliseconds after which each of the `requests` has gone.
async fn times<S, Req>(client: S, requests: impl IntoIterator<Item = Req>) -> Vec<u128>
where
    S: Service<Req> + Clone,
{
    let start = Instant::now();
    let call =
        async |request| send(&client, request).await.ok().map(|_| start.elapsed().as_millis());
    join_all(requests.into_iter().map(call)).await.into_iter().map(Option::unwrap).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_both_rates_with_any_kind_of_body() {
    let bodies = || [2000, 100, 100, 700, 100].map(|tokens| prompt(tokens, ""));
    let preset = || presets::llm().rate("2/s".parse().unwrap()).token_rate(thousand_a_second());
    let file = "preset = 'llm'\ncooldown = { rate = '2/s', token_rate = '60000/m' }";
    let of_reqwest = |body| reqwest::Request::try_from(post::<String>(body)).unwrap();
    let config = toml::from_str::<Config>(file).unwrap();
    for found in [
        times(preset().layer(provider()), bodies().map(post::<String>)).await,
        times(preset().layer(provider()), bodies().map(post::<Full<Bytes>>)).await,
        times(preset().layer(provider()), bodies().map(post::<axum::body::Body>)).await,
        times(preset().layer(provider()), bodies().map(of_reqwest)).await,
        times(config.to_layer(Http::client()).layer(provider()), bodies().map(post::<String>))
            .await,
    ] {
        assert_eq!(found, [0, 2000, 2500, 3000, 3700]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_estimate_counts_the_longest_answer_and_little_for_an_attachment() {
    let image = format!(r#""image":"data:image/png;base64,{}","#, "iVBORw0+/".repeat(100_000));
    for (body, tokens) in [
        (prompt(100, r#""max_tokens":900,"#), 1000..=1000),
        (prompt(100, r#""max_completion_tokens":900,"#), 1000..=1000),
        (prompt(100, r#""generationConfig":{"maxOutputTokens":900},"#), 1000..=1000),
        (prompt(100, r#""max_tokens":-1,"tool":{"max_tokens":900},"#), 100..=100),
        (prompt(100, r#""max_tokens":300,"n":3,"#), 1000..=1000),
        (prompt(100, r#""max_tokens":18446744073709551615,"#), 128_100..=128_100),
        (prompt(1, &image), 1600..=2200),
        (format!("--part\r\n{}", "a sound ".repeat(9000)), 1600..=1600),
        ("not JSON".repeat(50), 100..=100),
    ] {
        let client = presets::llm().token_rate(thousand_a_second()).layer(provider());
        within(tokens, times(client, [body.clone(), body].map(post::<String>)).await[1] as usize);
    }

    let own = Http::llm().estimate_tokens(|body| body.len() as u64);
    let client = presets::llm().protocol(own).token_rate(thousand_a_second()).layer(provider());
    assert_eq!(times(client, [100; 2].map(|it| post::<String>(prompt(it, "")))).await, [0, 400]);

    let upload =
        || Request::post("https://llm.test/v1/files").body("a file ".repeat(9000)).unwrap();
    let client = presets::llm().token_rate(thousand_a_second()).layer(provider());
    let count = || {
        Request::post("https://llm.test/v1/messages/count_tokens").body(prompt(900, "")).unwrap()
    };
    assert_eq!(times(client, [upload(), upload(), count(), count()]).await, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_refused_as_invalid_gives_its_tokens_back() {
    let strict = service_fn(async |request: Request<String>| {
        sleep(ms(10)).await;
        Response::builder()
            .status(if request.body().contains("max_tokens") { 400 } else { 200 })
            .body(String::new())
    });
    let client = presets::llm().token_rate(thousand_a_second()).layer(strict);
    let calls = [r#""max_tokens":100000,"#, "", ""].map(|more| post::<String>(prompt(100, more)));
    let found = times(client, calls).await;
    assert_eq!(found[..2], [10, 20]);
    within(115..=120, found[2] as usize);
}

#[tokio::test(start_paused = true)]
async fn a_file_gives_a_burst_of_tokens_and_names_a_bad_one() {
    let config = |keys: &str| toml::from_str::<Config>(&format!("preset = 'llm'\n{keys}"));
    let layer = config("cooldown = { token_rate = '1000/s', token_burst = 2500 }")
        .unwrap()
        .to_layer(Http::client());
    let calls = [1000; 4].map(|it| post::<String>(prompt(it, "")));
    assert_eq!(times(layer.layer(provider()), calls).await, [0, 0, 500, 1500]);

    for (keys, fault) in [
        ("cooldown.token_burst = 9", "cooldown.token_rate"),
        ("cooldown.token_rate = '0/m'", "cooldown.token_rate"),
        ("cooldown = { token_rate = '9/m', token_burst = 0 }", "cooldown.token_burst"),
        ("members.a = { url = 'https://a.test', token_burst = 9 }", r#"members."a".token_rate"#),
    ] {
        let error = config(keys).unwrap_err().to_string();
        assert!(error.contains(&format!("`{fault}`")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fleet_keeps_to_one_rate_of_tokens_whatever_the_size_of_each_processs_calls() {
    let (fleets, spent) = (fleets::<3>(&MemoryStore::new(), 1), Notes::default());
    let process = async |(fleet, tokens): (_, usize)| {
        let preset = presets::llm().rate("100/s".parse().unwrap()).token_rate(thousand_a_second());
        let client = preset.shared(fleet, "api").layer(provider());
        let work = async |_| {
            while send(&client, post::<String>(prompt(tokens, ""))).await.is_ok() {
                spent.add(tokens);
                sleep(Duration::ZERO).await;
            }
        };
        join_all((0..8).map(work)).await
    };
    timeout(secs(100), join_all(fleets.iter().zip([50, 300, 900]).map(process))).await.unwrap_err();
    within(90_000..=102_000, spent.all().iter().sum());
}

#[tokio::test(start_paused = true)]
async fn of_bodies_that_cannot_be_read_only_a_generation_is_charged_and_a_form_as_one_attachment() {
    for (method, path, kind, wait) in [
        ("POST", "chat/completions", "application/json", 4000),
        ("POST", "audio/transcriptions", "multipart/form-data", 1600),
        ("POST", "messages/count_tokens", "application/json", 0),
        ("POST", "files", "application/json", 0),
        ("PUT", "responses", "application/json", 0),
    ] {
        let request = |_| {
            let head = Request::builder().method(method).uri(format!("https://llm.test/v1/{path}"));
            head.header("content-type", kind)
                .body(axum::body::Body::from(prompt(4000, "")))
                .unwrap()
        };
        let client = presets::llm().token_rate(thousand_a_second()).layer(provider());
        assert_eq!(times(client, [(); 2].map(request)).await, [0, wait], "{method} {path}");
    }
}
