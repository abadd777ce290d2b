//! Holding a stack, and looking into it.

use std::{convert::Infallible, future::ready};

use http::{Request, Response};
use serde_json::json;
use support::*;
use tower::{BoxError, Layer, service_fn};
use tower_keel::{
    BoxClient, CircuitBreaker, CircuitBreakerLayer, CircuitState::*, RetryBudget, RetryBudgetLayer,
    http::Http, presets,
};

type Client = BoxClient<Request<()>, Response<String>>;

/// Answers with the status that is the request's path.
fn backend() -> Client {
    BoxClient::new(service_fn(|request: Request<()>| {
        let response =
            Response::builder().status(&request.uri().path()[1..]).header("retry-after", 90);
        ready(Ok::<_, Infallible>(response.body(String::new()).unwrap()))
    }))
}

fn get(url: &str) -> Request<()> {
    Request::get(url).body(()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_presets_handle_lists_serialises_forces_and_resets() {
    let budget = RetryBudget::ratio(0.0).reserve(2).name("llm").build().unwrap();
    let breaker = CircuitBreaker::builder()
        .name("llm")
        .consecutive_failures(2)
        .open_for(secs(600))
        .build()
        .unwrap();
    let preset = presets::llm()
        .budget(budget)
        .breaker(breaker)
        .protocol(Http::llm().also_retry(http::StatusCode::GONE))
        .policy(quick().max_hint(secs(0)).build().unwrap())
        .cooldown(|_| tower_keel::CooldownLayer::new(Http::llm()).per_host());
    let (handle, client, heard) =
        (preset.handle(), BoxClient::new(preset.layer(backend())), Notes::default());
    let notes = heard.clone();
    handle.on_transition(move |change| {
        _ = notes.add(format!("{} {:?} {}", change.name(), change.key(), change.to()))
    });
    assert!(handle.circuits().is_empty());
    for url in ["http://a/410", "https://b/503", "https://b/503"] {
        client.send(get(url)).await.unwrap();
    }

    let idle = |key| json!({ "name": "default", "key": key, "pause_seconds": null, "rate": null, "waiting": 0 });
    let expected = json!({
        "circuits": [{ "name": "llm", "key": "http://a", "state": "closed" }, { "name": "llm", "key": "https://b", "state": "open" }],
        "budgets": [{ "name": "llm", "key": "http://a", "balance": 2 }, { "name": "llm", "key": "https://b", "balance": 2 }],
        "pauses": [idle("http://a"), { "name": "default", "key": "https://b", "pause_seconds": 90.0, "rate": null, "waiting": 0 }],
        "limits": [],
    });
    assert_eq!(serde_json::to_value(handle.snapshot()).unwrap(), expected);
    assert_eq!(heard.all(), [r#"llm Some("https://b") open"#]);

    handle.circuits()[0].circuit().force_open();
    client.send(get("http://a/200")).await.unwrap_err();
    handle.reset();
    assert!(handle.budgets()[0].balance() == 2 && handle.pauses()[1].pause().is_none());
    assert!(
        client.send(get("http://a/200")).await.is_ok()
            && client.send(get("https://b/200")).await.is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_host_does_not_read_as_closed_however_it_is_asked_for() {
    let breaker = CircuitBreaker::classic(1, secs(60), 1).unwrap();
    let client = CircuitBreakerLayer::new(Http::client())
        .per_host()
        .breaker(breaker.clone())
        .layer(backend());
    for url in ["http://a:8080/503", "https://b/503", "http://c/200"] {
        send(&client, get(url)).await.unwrap();
    }
    assert_eq!(breaker.state(), Open);
    for key in ["a:8080", "HTTP://A:8080/", "b", "b:443", "https://b:443/v1?q"] {
        assert!(breaker.circuit(key).state() == Open && breaker.circuit(key).exists(), "{key}");
    }
    assert!(
        breaker.circuit("c").state() == Closed
            && !breaker.circuit("a").exists()
            && !breaker.circuit("http://b").exists()
    );

    breaker.circuit("a:8080").reset();
    breaker.circuit("d:81").force_open();
    assert!(
        send(&client, get("http://a:8080/200")).await.is_ok()
            && send(&client, get("https://d:81/200")).await.is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn a_spent_host_does_not_read_as_a_full_budget() {
    let budget = RetryBudget::ratio(0.0).reserve(1).window(secs(3600)).build().unwrap();
    let retry = tower_keel::RetryLayer::new(Http::client())
        .policy(quick().max_hint(secs(90)).build().unwrap());
    let client =
        (RetryBudgetLayer::new(budget.clone()).per_host(Http::client()), retry).layer(backend());
    send(&client, get("http://a/503")).await.unwrap();
    assert_eq!((budget.balance(), budget.for_key("http://b").balance()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_preset_over_a_box_error_works_in_a_spawned_task_as_a_box_client() {
    fn is_shared<T: Clone + Send + Sync + 'static>(value: T) -> T {
        value
    }
    let boxed = tower::util::BoxCloneSyncService::<_, _, BoxError>::new(backend());
    let client = is_shared(BoxClient::new(presets::client().layer(boxed)));
    tokio::spawn(async move { client.send(get("/200")).await }).await.unwrap().unwrap();

    // A preset over a `BoxClient` needs no box of its own.
    let client = presets::llm().layer(backend());
    tokio::spawn(async move { tower::ServiceExt::oneshot(client, get("/200")).await })
        .await
        .unwrap()
        .unwrap();
}
