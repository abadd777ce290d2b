//! A layer acts only on the requests that its evidence is about.

use std::{convert::Infallible, sync::Mutex, time::Duration};

use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use http::{Method, Request, Response};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_keel::{
    CircuitBreakerLayer, CircuitState, CooldownLayer, DeadlineLayer, Member, RetryBudget,
    RetryBudgetLayer, RetryLayer, RetryPolicy, http::Http, presets,
};
use tower_keel_sim::{Limit, MemoryStore, Scenario, Scripted, Step, StepFuture, Tells};

type Answer = Step<Response<String>, Infallible>;
type Handler = fn(Request<String>) -> StepFuture<Response<String>, Infallible>;

fn answer(status: u16, headers: &[(&str, &str)]) -> Answer {
    let head = headers
        .iter()
        .fold(Response::builder().status(status), |head, &(name, value)| head.header(name, value));
    Step::ok(head.body(String::new()).unwrap()).after(ms(if status == 200 { 100 } else { 10 }))
}

/// A request carries the answer that it is to get.
fn server() -> tower::util::ServiceFn<Handler> {
    service_fn(|request| request.extensions().get::<Answer>().unwrap().clone().into_future())
}

fn request(method: Method, url: &str, user: &str, answer: Answer) -> Request<String> {
    Request::builder()
        .method(method)
        .uri(url)
        .header("authorization", user)
        .extension(answer)
        .body(String::new())
        .unwrap()
}

fn usual(answer: Answer) -> Request<String> {
    request(Method::GET, "http://a/orders/1234", "ann", answer)
}

/// Each differs from the usual one in one way.
fn others() -> [Request<String>; 4] {
    [
        request(Method::PUT, "http://a/orders/1234", "ann", answer(200, &[])),
        request(Method::GET, "http://a/users/1234", "ann", answer(200, &[])),
        request(Method::GET, "http://a/orders/1234", "bob", answer(200, &[])),
        request(Method::GET, "http://b/orders/1234", "ann", answer(200, &[])),
    ]
}

async fn is_served<B>(
    client: &(impl Service<Request<String>, Response = Response<B>> + Clone),
    request: Request<String>,
) -> bool {
    timeout(ms(101), send(client, request))
        .await
        .is_ok_and(|it| it.is_ok_and(|it| it.status() == 200))
}

/// A hundred calls in a second, of which each is left after `patience`.
async fn flood<S: Service<Request<String>> + Clone>(
    client: &S,
    patience: Duration,
    request: impl Fn(u64) -> Request<String>,
) {
    let call = async |n| {
        sleep(ms(10 * n)).await;
        _ = timeout(patience, send(client, request(n))).await;
    };
    join_all((0..100).map(call)).await;
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_shuts_out_only_the_group_that_fails() {
    let layer = CircuitBreakerLayer::new(Http::client());
    let client = layer.layer(server());
    flood(&client, secs(1), |_| usual(answer(503, &[]))).await;
    assert_eq!(layer.handle().state(), CircuitState::Open);
    assert!(
        !is_served(&client, request(Method::GET, "http://a/orders/987", "ann", answer(200, &[])))
            .await
    );
    assert_eq!(join_all(others().map(|it| is_served(&client, it))).await, [true; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_fails_for_ever_new_users_is_shut_for_all_and_its_neighbour_for_none() {
    let client = CircuitBreakerLayer::new(Http::client()).layer(server());
    let call = |path, user: u64, status| {
        request(Method::GET, path, &user.to_string(), answer(status, &[]))
    };
    flood(&client, secs(1), |user| call("http://a/dead", user, 503)).await;
    assert!(!is_served(&client, call("http://a/dead", 500, 200)).await);
    assert!(is_served(&client, call("http://a/well", 501, 200)).await);
}

#[tokio::test(start_paused = true)]
async fn a_dead_route_beside_a_busy_one_gets_few_attempts_and_leaves_it_the_budget() {
    let (attempts, start) = (Notes::default(), Instant::now());
    let backend = service_fn(|request: Request<String>| {
        let is_down = request.uri().path() == "/dead" && start.elapsed() < secs(30);
        let is_unlucky = request.uri().path() == "/well" && start.elapsed().as_millis() % 2900 == 0;
        is_down.then(|| attempts.add(()));
        answer(if is_down || is_unlucky { 503 } else { 200 }, &[]).into_future()
    });
    let client = presets::client().layer(backend);
    let call = async |url, at| {
        sleep(at).await;
        let result = send(&client, request(Method::GET, url, "ann", answer(200, &[]))).await;
        result.is_ok_and(|it| it.status() == 200)
    };
    let dead = join_all((0..800).map(|n| call("http://a/dead", ms(50 * n))));
    let well = join_all((0..400).map(|n| call("http://a/well", ms(100 * n))));
    let (dead, well) = tokio::join!(dead, well);
    // The first attempts on the dead route have left the budget's window by then.
    assert!(well[120..].iter().all(|&is_served| is_served));
    assert!(attempts.count() < 120, "{}", attempts.count());
    assert!(dead[600..].iter().all(|&is_served| is_served));
}

#[tokio::test(start_paused = true)]
async fn a_server_tells_sessions_apart_by_their_cookies() {
    let service = CircuitBreakerLayer::new(Http::server()).layer(server());
    let call = |cookie, status| {
        let head = Request::get("/orders").header("cookie", cookie);
        head.extension(answer(status, &[])).body(String::new()).unwrap()
    };
    flood(&service, secs(1), |_| call("id=bob", 500)).await;
    assert!(!is_served(&service, call("id=bob", 200)).await);
    assert!(is_served(&service, call("id=ann", 200)).await);
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_chance_has_driven_low_is_given_back() {
    for seed in 0..40 {
        let random = Mutex::new(SmallRng::seed_from_u64(seed));
        let backend = service_fn(|_: Request<String>| {
            let is_refused = random.lock().unwrap().random_bool(0.25);
            if is_refused { answer(429, &[("retry-after", "2")]) } else { answer(200, &[]) }
                .into_future()
        });
        let preset = presets::llm().policy(RetryPolicy::builder().seed(seed).build().unwrap());
        let (client, start) = (preset.layer(backend), Instant::now());
        let call = async |_| send(&client, usual(answer(200, &[]))).await.unwrap().status() == 200;
        let served: Vec<_> = stream::iter(0..600).map(call).buffer_unordered(100).collect().await;
        assert!(
            !served.contains(&false) && start.elapsed() < secs(300),
            "{seed}: {:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_server_neither_one_callers_failures_nor_short_deadlines_shut_the_others_out() {
    let http = Http::server().deadline_header("x-left".parse().unwrap());
    for (user, status, left) in [("bob", 500, "9000"), ("ann", 200, "1")] {
        let deadline = DeadlineLayer::new(http.clone(), secs(30)).honor_caller();
        let service = (CircuitBreakerLayer::new(http.clone()), deadline).layer(server());
        let call = |_| {
            let mut request = request(Method::GET, "/orders/1234", user, answer(status, &[]));
            request.headers_mut().insert("x-left", left.parse().unwrap());
            request
        };
        flood(&service, secs(1), call).await;
        assert!(is_served(&service, usual(answer(200, &[]))).await, "{user}");
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_that_are_cancelled_are_no_hang_while_the_backend_answers_others() {
    for (has_others, state) in [(true, CircuitState::Closed), (false, CircuitState::Open)] {
        let layer = CircuitBreakerLayer::new(Http::client());
        let (client, seen) = (layer.layer(server()), Notes::default());
        let notes = seen.clone();
        layer.handle().on_transition(move |change| _ = notes.add(change.to()));
        for _ in 0..5 {
            let call =
                |n| usual(if has_others && n % 40 == 19 { answer(200, &[]) } else { Step::hang() });
            tokio::spawn(join_all((0..100).map(|n| {
                let call = client.clone().oneshot(call(n));
                async move {
                    sleep(ms(10 * n)).await;
                    _ = timeout(secs(2), call).await;
                }
            })));
            sleep(secs(1)).await;
        }
        assert_eq!(seen.all().first().copied().unwrap_or(CircuitState::Closed), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_only_the_group_that_was_told() {
    let told = || usual(answer(429, &[("retry-after", "3600")]));
    let plain = CooldownLayer::new(Http::client()).layer(server());
    confirm(&plain, told()).await;
    assert!(!is_served(&plain, usual(answer(200, &[]))).await);
    assert_eq!(join_all(others().map(|it| is_served(&plain, it))).await, [true; 4]);

    let failover =
        presets::client().failover(["x", "y"].map(|name| Member::new(name, server()))).unwrap();
    confirm(&failover, told()).await;
    assert!(!is_served(&failover, usual(answer(200, &[]))).await);
    assert_eq!(join_all(others().map(|it| is_served(&failover, it))).await, [true; 4]);
}

#[tokio::test(start_paused = true)]
async fn each_host_has_a_budget_of_its_own_however_the_layers_are_stacked() {
    let retry = || RetryLayer::new(Http::client()).policy(quick().build().unwrap());
    let budgets = [(); 4].map(|()| RetryBudget::ratio(0.0).reserve(3).build().unwrap());
    let layer = |at: usize| RetryBudgetLayer::new(budgets[at].clone());
    let clients = [
        stacks::boxed((layer(0), retry()).layer(server())),
        stacks::boxed((retry(), layer(1)).layer(server())),
        stacks::boxed(retry().budget(budgets[2].clone()).layer(server())),
        stacks::boxed(presets::client().budget(budgets[3].clone()).layer(server())),
    ];
    for client in clients {
        for (url, attempts) in [("http://a/", 4), ("http://a/", 1), ("http://b/", 4)] {
            let response =
                send(&client, request(Method::GET, url, "ann", answer(503, &[]))).await.unwrap();
            assert_eq!(tower_keel::http::summary(&response).attempts(), attempts, "{url}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_is_always_throttled_is_sent_a_few_times_and_holds_no_batch_up() {
    for headers in [&[][..], &[("retry-after", "1")], &[("retry-after", "86400")]] {
        let (client, start) = (presets::llm().layer(server()), Instant::now());
        let call = async |n| {
            let response =
                send(&client, usual(if n == 50 { answer(429, headers) } else { answer(200, &[]) }))
                    .await
                    .unwrap();
            (tower_keel::http::summary(&response).attempts(), response.status().is_success())
        };
        let results: Vec<_> = stream::iter(0..6000).map(call).buffer_unordered(10).collect().await;
        let failed: Vec<_> = results.iter().filter(|(_, is_served)| !is_served).collect();
        assert!(
            failed.len() == 1 && failed[0].0 <= 8 && start.elapsed() < secs(67),
            "{failed:?} {:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_refused_for_a_nearly_spent_bucket_is_back_by_the_time_that_it_is_full() {
    let tokens = [
        ("x-ratelimit-limit-tokens", "6000"),
        ("x-ratelimit-remaining-tokens", "40"),
        ("x-ratelimit-reset-tokens", "3s"),
    ];
    let provider = Scripted::new([answer(200, &tokens), answer(429, &tokens), answer(200, &[])]);
    confirm(&presets::llm().layer(provider.clone()), usual(answer(200, &[]))).await;
    assert!(provider.gaps()[1] <= ms(3010), "{:?}", provider.gaps());
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_succeeds_is_not_forgotten_in_a_crowd_that_fails() {
    let service = CircuitBreakerLayer::new(Http::server()).layer(server());
    let call = async |n: u64| {
        sleep(ms(10 * n)).await;
        let get = |url, user: &str, status| request(Method::GET, url, user, answer(status, &[]));
        match n % 100 {
            3 => assert!(is_served(&service, usual(answer(200, &[]))).await, "call {n}"),
            _ if n % 5 == 4 => _ = send(&service, get("http://a/users/1234", "bob", 200)).await,
            _ => _ = send(&service, get("http://a/orders/1234", &n.to_string(), 500)).await,
        }
    };
    join_all((0..3000).map(call)).await;
}

#[tokio::test(start_paused = true)]
async fn slow_calls_under_a_limit_on_concurrency_all_get_through() {
    let slots = std::sync::Arc::new(tokio::sync::Semaphore::new(4));
    let provider = service_fn(move |_: Request<String>| {
        let slot = slots.clone().try_acquire_owned();
        let answer =
            if slot.is_ok() { answer(200, &[]).after(secs(150)) } else { answer(429, &[]) };
        answer.into_future().inspect(|_| drop(slot))
    });
    let (client, start) = (presets::llm().layer(provider), Instant::now());
    let calls = stream::iter(0..60).map(|_| send(&client, usual(answer(200, &[]))));
    assert!(calls.buffer_unordered(10).all(async |it| it.unwrap().status() == 200).await);
    assert!(start.elapsed() < secs(2 * 15 * 150), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_moves_has_no_limit_unless_it_is_given_one() {
    let layer = || CooldownLayer::new(as_told()).rate("1/s".parse().unwrap());
    for (layer, served) in [(layer(), 1000), (layer().max_wait(secs(60)), 61)] {
        let service = layer.layer(puppet());
        assert_eq!(
            join_all((0..1000).map(|_| send(&service, OK))).await.iter().flatten().count(),
            served
        );
    }
}

#[tokio::test(start_paused = true)]
async fn ids_in_the_path_make_no_keys_but_models_and_versions_do() {
    let store = MemoryStore::new();
    let preset = presets::llm().shared(&store.fleet(1).unwrap(), "api");
    let client = preset.layer(server());
    // The first call waits for the store.
    send(&client, request(Method::GET, "http://a/v1/threads/0", "ann", answer(200, &[])))
        .await
        .unwrap();
    let paths = |n: u32| {
        [
            format!("/v1/threads/{n}"),
            format!("/v1/threads/thread_{n:03}abc"),
            format!("/v1/threads/550e8400-e29b-41d4-a716-{n:012}"),
            format!("/v1beta/models/gemini-{}.5-flash-001:generateContent", n % 2),
        ]
    };
    for path in (0..100).flat_map(paths) {
        assert!(
            is_served(
                &client,
                request(Method::GET, &format!("http://a{path}"), "ann", answer(200, &[]))
            )
            .await
        );
    }
    assert_eq!(preset.handle().pauses().len(), 3);
    assert!(store.commands() < 40 * 5, "{}", store.commands());
}

#[test]
fn a_credential_that_is_new_for_each_call_does_not_turn_pacing_off() {
    let signed = std::sync::Arc::new(std::sync::atomic::AtomicU64::new(0));
    let sign = move |mut request: Request<String>| {
        request.headers_mut().insert(
            "authorization",
            signed.fetch_add(1, std::sync::atomic::Ordering::Relaxed).into(),
        );
        request
    };
    let batch = Scenario::batch(Limit::bucket(500, secs(60), 8), 200, 2000);
    let report =
        batch.run(1, || (tower::util::MapRequestLayer::new(sign.clone()), presets::llm())).unwrap();
    assert!(report.success_rate() == 1.0 && report.load() < 1.25, "{report}");
}

#[test]
fn a_daily_bucket_with_honest_headers_turns_no_call_away() {
    let limit = Limit::bucket(1000, secs(24 * 3600), 1000).telling(Tells::Headers);
    let report = Scenario::batch(limit, 32, 1000).run(1, presets::llm).unwrap();
    assert!(report.success_rate() == 1.0 && report.elapsed() < secs(40), "{report}");
}
