//! `Http::server()` in front of handlers.

use axum::{Router, handler::Handler, routing::post};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use support::{server::*, *};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, RetryBudgetLayer,
    http::{Http, ReplayBody, Server, matched_route},
};
use tower_keel_sim::{Scripted, Step};

#[tokio::test]
async fn an_open_route_answers_503_with_retry_after_on_every_connection() {
    async fn pay() -> StatusCode {
        StatusCode::INTERNAL_SERVER_ERROR
    }
    let app =
        Router::new().route("/pay", post(pay).layer(CircuitBreakerLayer::new(Http::server())));
    let url = serve(app).await + "/pay";
    let on_a_new_connection = async || reqwest_client().post(&url).send().await.unwrap();

    let mut failures = 0;
    let rejected = loop {
        let response = on_a_new_connection().await;
        if response.status() != 500 || failures == 100 {
            break response;
        }
        failures += 1;
        skip(ms(100)).await;
    };
    assert_eq!(rejected.status(), 503);
    assert!(rejected.headers().contains_key("retry-after"));
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_rounded_up_and_a_rejection_does_not_trip_an_outer_breaker() {
    let [outer, inner] = [(); 2].map(|()| CircuitBreaker::classic(1, ms(2001), 1).unwrap());
    let guard = |breaker| CircuitBreakerLayer::new(Http::server()).breaker(breaker);
    let handler = guard(inner.clone())
        .layer(Scripted::new([Step::<http::Response<()>, _>::err(std::fmt::Error)]));
    send(&handler, ()).await.unwrap_err();

    let response = guard(outer.clone()).layer(handler).oneshot(()).await.unwrap();
    assert_eq!((response.status(), &response.headers()["retry-after"]), (status(503), &3.into()));
    assert_eq!(outer.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_impatient_client_does_not_open_a_route() {
    let breaker = CircuitBreaker::classic(1, secs(600), 1).unwrap();
    let slow = post(std::future::pending::<()>)
        .layer(CircuitBreakerLayer::new(Http::server()).breaker(breaker.clone()));
    let call = Router::new().route("/", slow).oneshot(request(Method::POST, "/", String::new()));
    tokio::time::timeout(secs(60), call).await.unwrap_err();
    assert_eq!(breaker.state(), CircuitState::Closed);
}

fn touchy() -> CircuitBreakerLayer<Http<Server>> {
    CircuitBreakerLayer::new(Http::server())
        .breaker(CircuitBreaker::classic(1, secs(600), 1).unwrap())
}

/// The statuses of POSTs to `paths`, each on a new connection.
async fn statuses<const N: usize>(url: &str, paths: [&str; N]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for path in paths {
        statuses.push(
            reqwest_client().post(format!("{url}{path}")).send().await.unwrap().status().as_u16(),
        );
    }
    statuses
}

#[tokio::test]
async fn one_layer_keeps_a_circuit_for_each_matched_route() {
    let routes = || {
        Router::new().route("/users/{id}", post(status(500))).route("/health", post(status(200)))
    };
    let per_route = || touchy().per_key(matched_route);
    for app in [routes().layer(per_route()), routes().route_layer(per_route())] {
        let paths = ["/users/1", "/users/2", "/health", "/nowhere"];
        assert_eq!(statuses(&serve(app).await, paths).await, [500, 503, 200, 404]);
    }
}

#[tokio::test]
async fn a_failing_method_leaves_the_others_of_its_route_alone() {
    let route = post(status(500)).get(status(200));
    let url =
        serve(Router::new().route("/users/{id}", route).layer(touchy().per_key(matched_route)))
            .await;
    assert_eq!(statuses(&url, ["/users/1", "/users/2"]).await, [500, 503]);
    assert_eq!(reqwest_client().get(url + "/users/1").send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_whole_stack_goes_around_one_handler_and_replays_its_body() {
    let bodies = Notes::default();
    let notes = bodies.clone();
    let handler = async move |body: String| status(if notes.add(body) < 3 { 503 } else { 200 });
    let stack = (
        RetryBudgetLayer::default(),
        retry(Http::server()),
        CircuitBreakerLayer::new(Http::server()),
    );
    let url =
        serve(Router::new().route("/", axum::routing::put(Handler::layer(handler, stack)))).await;

    assert_eq!(reqwest_client().put(&url).body("data").send().await.unwrap().status(), 200);
    assert_eq!(bodies.all(), ["data"; 3]);
}

#[tokio::test]
async fn a_post_whose_handler_timed_out_is_not_repeated() {
    let runs = Notes::default();
    let notes = runs.clone();
    let handler = async move || {
        notes.add(());
        std::future::pending::<()>().await;
    };
    let timeout = tower_http::timeout::TimeoutLayer::with_status_code(status(408), ms(10));
    let url =
        serve(Router::new().route("/", post(handler)).layer((retry(Http::server()), timeout)))
            .await;
    assert_eq!((statuses(&url, ["/"]).await, runs.count()), (vec![408], 1));
}

#[tokio::test]
async fn a_plain_hyper_server_retries_and_rejects() {
    let bodies = Notes::default();
    let notes = bodies.clone();
    let breaker = CircuitBreaker::classic(2, secs(600), 1).unwrap();
    let service = ServiceBuilder::new()
        .map_request(|request: Request<Incoming>| request.map(ReplayBody::new))
        .layer(retry(Http::server()))
        .layer(CircuitBreakerLayer::new(Http::server()).breaker(breaker.clone()))
        .service_fn(move |request: Request<ReplayBody>| {
            let notes = notes.clone();
            async move {
                notes.add(request.into_body().collect().await.unwrap().to_bytes());
                http::Response::builder().status(500).body(String::new())
            }
        });
    let (url, _) = serve_raw(move |_, socket| {
        let service = TowerToHyperService::new(service.clone());
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service)
    })
    .await;

    for expected in [500, 503] {
        assert_eq!(
            reqwest_client().put(&url).body("data").send().await.unwrap().status(),
            expected
        );
    }
    assert_eq!(bodies.all(), ["data"; 2]);
}
