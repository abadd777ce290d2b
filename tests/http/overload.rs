//! `presets::server()` on axum, and what a config file makes of the same.

use std::{convert::Infallible, future::pending, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::Response,
    routing::{any, get},
};
use futures_util::{future::join_all, stream};
use http::{Method, StatusCode};
use support::{server::*, *};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tower::{Layer, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, ConcurrencyLayer, Priority, RetryPolicy,
    ServerStack,
    config::Config,
    http::{Http, Server, set_priority},
    presets,
};

/// With room for one call, and no queue.
fn tight() -> ServerStack<Http<Server>> {
    presets::server().concurrency(|it| it.max(1).unwrap().max_queue(0))
}

fn routes() -> Router {
    let endless = async || Body::from_stream(stream::pending::<Result<String, Infallible>>());
    Router::new()
        .route("/stream", get(endless))
        .route("/hang", get(pending::<()>))
        .route("/upgrade", get(async || StatusCode::SWITCHING_PROTOCOLS))
        .fallback(async || Priority::current().to_string())
}

async fn ask(app: &Router, path: &str) -> Response {
    send(app, Request::get(path).body(Body::empty()).unwrap()).await.unwrap()
}

fn post(url: &str) -> reqwest::Request {
    reqwest_request(Method::POST, url)
}

#[tokio::test]
async fn a_stream_holds_the_one_permit_of_all_routes_and_connections_until_it_is_dropped() {
    let layer = tight().exempt("/health/").exempt("users/{id}/ping").exempt("/");
    let (handle, url) = (layer.handle(), serve(routes().layer(layer)).await);
    let get = async |path| {
        send(&own_client(), reqwest_request(Method::GET, &format!("{url}{path}"))).await.unwrap()
    };

    let stream = get("/stream").await;
    let shed = get("/other").await;
    assert_eq!(shed.status(), 503);
    assert_eq!(shed.headers()["retry-after"], "1");
    assert_eq!(shed.headers()["x-not-processed"], "overloaded");
    for (path, status) in [
        ("/health", 200),
        ("/health/db", 200),
        ("/healthy", 503),
        ("/users/7/ping", 200),
        ("/users/7", 503),
        ("/", 200),
    ] {
        assert_eq!(get(path).await.status(), status, "{path}");
    }
    assert_eq!(handle.limits()[0].shed(Priority::Normal), 3);

    drop(stream);
    while handle.limits()[0].in_flight(Priority::Normal) > 0 {
        sleep(ms(1)).await;
    }
    assert_eq!(get("/other").await.status(), 200);
}

#[tokio::test]
async fn small_answers_that_are_kept_unread_hold_no_permit() {
    let url = serve(routes()).await;
    let client =
        ConcurrencyLayer::new(Http::client()).max(1).unwrap().max_wait(secs(5)).layer(own_client());
    let answers = join_all((0..3).map(|_| send(&client, post(&url)))).await;
    assert!(answers.iter().all(Result::is_ok));
}

#[tokio::test]
async fn an_upgrade_gives_its_permit_back() {
    let app = routes().layer(tight());
    let _upgraded = ask(&app, "/upgrade").await;
    assert_eq!(ask(&app, "/").await.status(), 200);
}

#[tokio::test]
async fn a_post_that_was_shed_is_repeated_and_runs_once_and_no_breaker_minds() {
    let (payments, strict) =
        (Notes::default(), || CircuitBreaker::classic(1, secs(600), 1).unwrap());
    let (notes, own_breaker) = (payments.clone(), strict());
    let app = routes()
        .route("/pay", any(async move || _ = notes.add(())))
        .layer(tight())
        .layer(CircuitBreakerLayer::new(Http::server()).breaker(own_breaker.clone()));
    let (stream, url) = (ask(&app, "/stream").await, serve(app).await);

    let retried = Arc::new(Notify::new());
    let notify = Arc::clone(&retried);
    let policy = RetryPolicy::builder().on_retry(move |_| notify.notify_one()).build().unwrap();
    let client = presets::client().policy(policy).breaker(strict()).layer(own_client());
    let make_room = async {
        timeout(secs(10), retried.notified()).await.expect("it is retried");
        drop(stream);
    };
    let (paid, ()) = tokio::join!(send(&client, post(&format!("{url}/pay"))), make_room);
    assert_eq!((paid.unwrap().status(), payments.count()), (StatusCode::OK, 1));
    assert_eq!(own_breaker.state(), CircuitState::Closed);
}

#[tokio::test]
async fn a_handler_that_hands_on_another_servers_mark_is_not_repeated() {
    let payments = Notes::default();
    let notes = payments.clone();
    let forward = async move || {
        notes.add(());
        (StatusCode::SERVICE_UNAVAILABLE, [("x-not-processed", "overloaded")])
    };
    let url = serve(Router::new().fallback(forward).layer(presets::server())).await;
    let answer = send(&presets::client().layer(own_client()), post(&url)).await.unwrap();
    assert_eq!((answer.status().as_u16(), payments.count()), (503, 1));
}

#[tokio::test]
async fn nor_is_one_that_hands_on_the_mark_of_a_service_in_its_own_process() {
    let (payments, receipts) = (Notes::default(), routes().layer(tight()));
    let (notes, _stream) = (payments.clone(), ask(&receipts, "/stream").await);
    let pay = async move || {
        notes.add(());
        ask(&receipts, "/").await
    };
    let url = serve(Router::new().fallback(pay).layer(presets::server())).await;
    let answer = send(&presets::client().layer(own_client()), post(&url)).await.unwrap();
    assert_eq!((answer.status().as_u16(), payments.count()), (503, 1));
}

#[tokio::test(start_paused = true)]
async fn at_the_deadline_a_handler_times_out_and_a_waiter_is_shed() {
    let app =
        routes().layer(presets::server().deadline(secs(2)).concurrency(|it| it.max(1).unwrap()));
    let (running, waiting) = tokio::join!(ask(&app, "/hang"), ask(&app, "/hang"));
    assert_eq!([running.status(), waiting.status()], [504, 503]);
}

#[tokio::test]
async fn a_handler_has_the_priority_of_a_header_only_if_that_is_trusted() {
    let trusting = presets::server().priority_header("X-Priority");
    for (layer, value, expected) in [
        (presets::server(), "high", "normal"),
        (trusting.clone(), " HIGH", "high"),
        (trusting, "urgent", "normal"),
    ] {
        let request = Request::get("/").header("x-priority", value).body(Body::empty()).unwrap();
        let body = routes().layer(layer).oneshot(request).await.unwrap().into_body();
        assert_eq!(axum::body::to_bytes(body, 100).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn on_a_client_a_permit_lasts_for_the_body_and_is_for_one_host() {
    let urls = [serve(routes()).await, serve(routes()).await];
    let layer = ConcurrencyLayer::new(Http::client()).max(1).unwrap().max_queue(0);
    let client = layer.layer(own_client());
    let mut request = reqwest_request(Method::GET, &format!("{}/stream", urls[0]));
    set_priority(&mut request, Priority::Low);

    let stream = send(&client, request).await.unwrap();
    assert_eq!(stream.url().path(), "/stream");
    assert_eq!(layer.handle().keys()[0].in_flight(Priority::Low), 1);
    assert!(
        send(&client, post(&urls[0])).await.is_err() && send(&client, post(&urls[1])).await.is_ok()
    );
    drop(stream);
    assert!(send(&client, post(&urls[0])).await.is_ok());
}

#[tokio::test]
async fn a_file_says_the_same_and_a_reload_keeps_the_calls_in_flight() {
    let file = |max: u32| {
        let text = format!(
            "preset = 'server'\n[concurrency]\nmax = {max}\nmax_queue = 0\nexempt = ['/health']\n[routes.'/own'.concurrency]\nmax = 1"
        );
        toml::from_str::<Config>(&text).unwrap()
    };
    let layer = file(1).to_layer(Http::server());
    let app = routes().layer(layer.clone());
    let statuses = async || {
        let status = async |path| ask(&app, path).await.status().as_u16();
        [status("/").await, status("/health").await, status("/own").await]
    };
    let _first = ask(&app, "/stream").await;
    assert_eq!(statuses().await, [503, 200, 200]);
    layer.reload(&file(2));
    assert_eq!(statuses().await, [200; 3]);
    let _second = ask(&app, "/stream").await;
    assert_eq!(statuses().await, [503, 200, 200]);

    let snapshot = serde_json::to_value(layer.handle().snapshot()).unwrap();
    let top = &snapshot["limits"][0];
    assert_eq!([&top["limit"], &top["in_flight"]["normal"], &top["shed"]["normal"]], [2; 3]);
    assert!(layer.handle().circuits().is_empty());
}

#[test]
fn a_faulty_section_names_its_key() {
    for (text, key) in [
        ("max = 0", "max"),
        ("exempt = ['health']", "exempt"),
        ("priority_header = 'a b'", "priority_header"),
    ] {
        let error = toml::from_str::<Config>(&format!("[concurrency]\n{text}")).unwrap_err();
        assert!(error.to_string().contains(&format!("concurrency.{key}")), "{error}");
    }
}

#[test]
fn a_name_that_no_header_can_have_is_warned_of() {
    for (name, warnings) in [("X-Priority", 0), ("x priority", 1), ("priority:", 1), ("", 1)] {
        let log = support::log::Log::capture();
        _ = presets::server().priority_header(name);
        assert_eq!(log.lines().len(), warnings, "{name:?}");
    }
}
