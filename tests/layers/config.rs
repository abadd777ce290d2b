use futures_util::FutureExt;
use http::{Request, Response};
use support::*;
use tower::{BoxError, Layer, Service, limit::ConcurrencyLimit};
use tower_keel::{DeadlineExceeded, Rejected, config::Config, http::Http};
use tower_keel_sim::{Fault, Scripted, Step};

pub fn config(toml: &str) -> Config {
    toml::from_str(toml).unwrap()
}

/// The delays of one call that follows `script`.
async fn delays(
    config: &Config,
    script: impl IntoIterator<Item = Play>,
) -> Vec<std::time::Duration> {
    let backend = Scripted::new(script);
    let _ = send(&config.to_layer(as_told()).layer(backend.clone()), ()).await;
    backend.gaps()
}

#[tokio::test(start_paused = true)]
async fn toml_json_and_yaml_say_the_same_in_any_letter_case() {
    let configs = [
        config("[Retry]\nMAX_ATTEMPTS = 5\nbase-delay = '1.5 S'\nmax_delay = '0.1m'\njitter = 'NONE'"),
        serde_json::from_str(r#"{"retry": {"maxAttempts": 5, "base_delay": "1500ms", "max_delay": "6s", "jitter": "None"}}"#).unwrap(),
        serde_norway::from_str("retry:\n  max_attempts: 5\n  base_delay: 1s500ms\n  max_delay: 6 seconds\n  jitter: none\nbudget:\n").unwrap(),
    ];
    for config in configs {
        assert_eq!(delays(&config, [FAIL]).await, [ms(1500), secs(3), secs(6), secs(6)]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_file_is_the_three_default_layers() {
    for config in [config(""), Config::default(), serde_norway::from_str("").unwrap()] {
        let backend = Scripted::new([FAIL]);
        let service = config.to_layer(as_told()).layer(backend.clone());
        send(&service, ()).await.unwrap_err();
        assert_eq!(backend.attempts(), 4);
        let mut rejected = false;
        for _ in 0..20 {
            let calls = futures_util::future::join_all([(); 10].map(|()| send(&service, ()))).await;
            rejected |= calls.into_iter().any(|result| result.unwrap_err().is::<Rejected>());
            tokio::time::sleep(ms(20)).await;
        }
        assert!(rejected);
    }
}

#[tokio::test(start_paused = true)]
async fn each_section_reaches_its_layer() {
    assert_eq!(
        delays(&config("retry = { preset = 'Aggressive', jitter = 'none' }"), [FAIL]).await,
        [4, 8, 16, 32].map(secs)
    );
    assert!(delays(&config("retry.enabled = false"), [FAIL]).await.is_empty());
    assert_eq!(delays(&config("budget = { ratio = '0%', reserve = 1 }"), [FAIL]).await.len(), 1);
    assert_eq!(delays(&config("budget.capacity = 2"), [FAIL]).await.len(), 2);
    assert_eq!(
        delays(&config("breaker = { preset = 'classic', consecutive_failures = 2 }"), [FAIL])
            .await
            .len(),
        1
    );
    let rate = "breaker = { open_for = '1h', failure_rate = { rate = 0.5, window = '10 calls', min_calls = 3 } }";
    assert_eq!(delays(&config(rate), [FAIL]).await.len(), 2);
    assert_eq!(delays(&config("hedge.delay = '2s'"), [HANG, OK]).await, [secs(2)]);
    assert_eq!(
        delays(
            &config("retry.fixed_delay = '1s'\ndeadline.attempt = '2s'")
                .or_attempt_deadline(secs(9)),
            [HANG, OK]
        )
        .await,
        [secs(3)]
    );

    let bounded = config("deadline.call = '2s'").to_layer(as_told()).layer(puppet());
    assert!(send(&bounded, HANG).await.unwrap_err().is::<DeadlineExceeded>());
    let cooled = config("retry.enabled = false\n[cooldown]").to_layer(as_told()).layer(puppet());
    confirm(&cooled, fail(tower_keel::Verdict::throttled().with_hint(secs(99)))).await;
    assert!(send(&cooled, OK).await.unwrap_err().is::<Rejected>());
}

async fn attempts(
    layer: &impl Layer<Scripted<Response<()>>, Service: Service<Request<()>, Error = BoxError> + Clone>,
    url: &str,
) -> usize {
    let backend =
        Scripted::from_fn(|_| Step::ok(Response::builder().status(503).body(()).unwrap()));
    let _ = send(&layer.layer(backend.clone()), Request::get(url).body(()).unwrap()).await;
    backend.attempts()
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_override_applies_on_top_of_the_rest() {
    let config = config(
        r#"
        retry = { max_attempts = 2, base_delay = "1s" }
        budget.reserve = 99
        breaker.enabled = false
        hosts."API.test".retry.max_attempts = 3
        hosts."api.test:443".retry.max_attempts = 4
        routes."/v1".retry.max_attempts = 5
        routes."/v1/slow/".retry.fixed_delay = "2s"
        "#,
    );
    let layer = config.to_layer(Http::client());
    for (url, expected) in [
        ("http://other.test/v10", 2),
        ("http://api.test/", 3),
        ("https://api.test/", 4),
        ("https://api.test/v1?q", 5),
        ("http://other.test/v1/a", 5),
        ("http://other.test/v1/slow", 5),
    ] {
        assert_eq!(attempts(&layer, url).await, expected, "{url}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_override_shares_the_state_of_the_sections_that_it_leaves_alone() {
    let text = "budget = { ratio = 0, reserve = 1 }\nretry.fixed_delay = '1ms'\nroutes.'/shared'.retry = {}\nroutes.'/own'.budget = {}";
    let layer = config(text).to_layer(Http::client());
    assert_eq!(
        [
            attempts(&layer, "/").await,
            attempts(&layer, "/shared").await,
            attempts(&layer, "/own").await
        ],
        [2, 1, 2]
    );
}

#[tokio::test]
async fn a_config_fits_an_axum_router_and_a_spawned_grpc_client() {
    let app = axum::Router::new()
        .fallback(std::future::pending::<()>)
        .layer(config("deadline.call = '5ms'").to_layer(Http::server()));
    assert_eq!(send(&app, Request::new(axum::body::Body::empty())).await.unwrap().status(), 504);

    let (_port, url) = server::closed_port();
    let channel = tonic::transport::Channel::from_shared(url).unwrap().connect_lazy();
    let channel = config("retry.fixed_delay = '1ms'")
        .to_layer(tower_keel::grpc::Grpc::client())
        .layer(channel);
    let mut client = tonic_health::pb::health_client::HealthClient::new(channel);
    let check =
        tokio::spawn(
            async move { client.check(tonic_health::pb::HealthCheckRequest::default()).await },
        );
    assert_eq!(check.await.unwrap().unwrap_err().code(), tonic::Code::Unavailable);
}

#[test]
fn an_error_names_the_key_and_what_is_allowed() {
    for (text, expected) in [
        (
            "retry.base_delay = 250",
            r#"`retry.base_delay` is 250, but must be a duration with a unit, such as "250ms""#,
        ),
        (
            "retry.base_delay = '250'",
            "`retry.base_delay` is \"250\", but must be a duration with a unit",
        ),
        ("retry.base_delay = '1,5s'", "`retry.base_delay` is \"1,5s\""),
        ("retry.base_delay = '-1s'", "`retry.base_delay` is \"-1s\""),
        (
            "retry.max_atempts = 3",
            "`retry.max_atempts` is not a setting; those allowed there are enabled, preset, max_attempts,",
        ),
        ("[retyr]", "`retyr` is not a setting; those allowed there are name, retry, breaker,"),
        ("retry = 3", "`retry` is 3, but must be a table"),
        ("retry.max_attempts = 0", "`retry.max_attempts` is 0, but must be at least 1"),
        ("retry.max_attempts = 2.5", "`retry.max_attempts` is 2.5, but must be a whole number"),
        ("retry = { max_attempts = 2, maxAttempts = 3 }", "`retry.max_attempts` is set twice"),
        ("retry.jitter = 'some'", "`retry.jitter` is \"some\", but must be none, full, equal,"),
        ("retry.preset = 'heavy'", "but must be default, light, standard or aggressive"),
        (
            "retry = { enabled = false, factor = nan }",
            "`retry.factor` is empty, but must be a number",
        ),
        (
            "retry = { fixed_delay = '1s', factor = 2 }",
            "`retry.fixed_delay` can't be set along with `factor`",
        ),
        (
            "budget = { ratio = 0.1, capacity = 9 }",
            "`budget.ratio` can't be set along with `capacity`",
        ),
        ("budget.ratio = -1", "`budget.ratio` is -1.0, but must be from 0 to 1000"),
        (
            "breaker.failure_rate = { rate = 0.5, window = 100 }",
            "`breaker.failure_rate.window` is 100, but must be a duration",
        ),
        (
            "breaker.outage = { rate = 95, span = '1s', min_calls = 1 }",
            "`breaker.outage` is 95.0, but must be a rate above 0",
        ),
        ("cooldown.max_keys = 0", "`cooldown.max_keys` is 0"),
        ("[hedge]", "`hedge.delay` is missing"),
        ("deadline.call = '0s'", "`deadline.call` is \"0s\", but must be longer than zero"),
        ("routes.'/a'.retry.max_delay = 1", "`routes.\"/a\".retry.max_delay` is 1"),
        ("routes.'/a'.max_attempts = 1", "`routes.\"/a\".max_attempts` is not a setting"),
        ("[routes.'/a/*']", "with no wildcard"),
        ("[routes.'/a/{}']", "with no wildcard"),
        ("[hosts.'*.a.test']", "with no scheme or wildcard"),
        ("[routes.'/a/{id}.json']", "/users/{id}/report"),
        ("[routes.'/a/{x}']\n[routes.'/a/{y}']", "listed only once"),
        ("preset = 'gpt'", "`preset` is \"gpt\", but must be default, llm or server"),
        (
            "http.retry_statuses = [503, 99]",
            "`http.retry_statuses` is [503,99], but must be a list of statuses",
        ),
        (
            "http.replay_limit = '1 mile'",
            "`http.replay_limit` is \"1 mile\", but must be a whole number of bytes",
        ),
        ("grpc.retry_codes = ['NOPE']", "`grpc.retry_codes` is"),
        ("[buffer]", "`buffer.limit` is missing"),
        ("hedge = { delay = '1s', max_attempts = 1 }", "`hedge.max_attempts` is 1"),
        (
            "breaker = { not_ready_while_open = true, per_host = true }",
            "`breaker.not_ready_while_open` is true",
        ),
        (
            "breaker.not_ready_while_open = true\n[routes.'/a']",
            "left out of a file with `not_ready_while_open`",
        ),
        ("[hosts.'https://a.test']", "with no scheme"),
        ("[routes.'/a']\n[routes.'/a/']", "listed only once"),
    ] {
        let error = toml::from_str::<Config>(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_preset_gives_way_to_the_delays_that_are_set() {
    for (delay, expected) in [
        ("fixed_delay = '100ms'", 100),
        ("base_delay = '250ms'", 250),
        ("max_delay = '1.5s'", 1500),
    ] {
        let config = config(&format!("retry = {{ preset = 'light', jitter = 'none', {delay} }}"));
        assert_eq!(delays(&config, [FAIL]).await, [ms(expected)]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overrides_preset_keeps_the_switches_and_rules_may_be_partial() {
    let text = r#"
        retry = { max_attempts = 9, fixed_delay = "1ms" }
        breaker = { observe_only = true, outage.rate = 0.8, open_for_growing.max = "30s" }
        budget.preset = "aws_quota"
        routes."/x" = { breaker.preset = "classic", budget.ratio = 0.2 }
    "#;
    assert_eq!(attempts(&config(text).to_layer(Http::client()), "/x").await, 9);
}

#[test]
fn a_repeated_key_is_an_error_in_json_and_yaml_too() {
    let json = serde_json::from_str::<Config>(r#"{"retry": {"seed": 1, "seed": 2}}"#)
        .unwrap_err()
        .to_string();
    let yaml = serde_norway::from_str::<Config>("retry: {}\nretry: {}").unwrap_err().to_string();
    assert!(
        json.contains("`seed` is set twice") && yaml.contains("`retry` is set twice"),
        "{json} {yaml}"
    );
}

#[test]
fn the_manuals_file_is_valid() {
    let page = include_str!("../../docs/configuration.md");
    let file = page.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert!(file.contains("[retry]") && toml::from_str::<Config>(file).is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_that_all_calls_share_fails_fast_over_a_saturated_service() {
    async fn fails_fast<S: Service<Request<()>, Error = BoxError> + Clone>(service: S) -> bool {
        let get = || Request::get("http://api.test/").body(()).unwrap();
        // The first call opens the circuit, and meanwhile others take all the capacity.
        let first = tokio::time::timeout(secs(2), send(&service, get())).await;
        tokio::time::sleep(secs(2)).await;
        let second = send(&service, get()).now_or_never();
        first.is_ok()
            && second.is_some_and(|result| result.is_err_and(|error| error.is::<Rejected>()))
    }
    let backend = || {
        let backend =
            Scripted::new([Step::<Response<()>, _>::err(Fault).after(secs(1)), Step::hang()]);
        let backend = ConcurrencyLimit::new(backend, 1);
        let other = backend.clone();
        tokio::spawn(async move {
            tokio::time::sleep(ms(1)).await;
            send(&other, Request::new(())).await
        });
        backend
    };
    let file = |more: &str| {
        config(&format!("[breaker]\nconsecutive_failures = 1\nopen_for = '1h'\n{more}"))
    };
    for more in ["per_host = false", "per_host = false\n[routes.'/other'.retry]"] {
        assert!(fails_fast(file(more).to_layer(Http::client()).layer(backend())).await, "{more}");
    }
    // This protocol knows no hosts.
    assert!(fails_fast(file("").to_layer(tower_keel::AnyError).layer(backend())).await);
}

#[tokio::test(start_paused = true)]
async fn the_route_with_the_most_segments_applies_and_a_name_beats_a_parameter() {
    let routes = ["/", "/users", "/users/{id}", "/users/me", "/users/{user}/report", "/a:b"];
    let routes = (2..)
        .zip(routes)
        .map(|(attempts, route)| format!("routes.'{route}'.retry.max_attempts = {attempts}\n"));
    let layer = config(&format!(
        "budget.enabled = false\nbreaker.enabled = false\n{}",
        routes.collect::<String>()
    ))
    .to_layer(Http::client());
    for (path, expected) in [
        ("/other", 2),
        ("/usersx", 2),
        ("/users/", 3),
        ("/users/7/other/a/b/c", 4),
        ("/users/me/", 5),
        ("/users/me/report/pdf", 6),
        ("/a:b", 7),
        ("/a:c", 2),
    ] {
        assert_eq!(attempts(&layer, path).await, expected, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_thousand_routes_load_and_the_last_is_found() {
    let routes: serde_json::Map<_, _> = (0..50_000)
        .map(|at| {
            (
                format!("/tenants/{at}/users/{{id}}"),
                serde_json::json!({ "retry": { "max_attempts": 1 + at % 3 } }),
            )
        })
        .collect();
    let config: Config = serde_json::from_value(serde_json::json!({ "routes": routes })).unwrap();
    assert_eq!(attempts(&config.to_layer(Http::client()), "/tenants/49999/users/7").await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_file_sets_more_copies_and_a_breaker_for_a_balancer() {
    assert_eq!(
        delays(&config("hedge = { delay = '2s', max_attempts = 3 }"), [HANG, HANG, OK]).await,
        [secs(2); 2]
    );
    let text = "retry.fixed_delay = '1s'\nbreaker = { not_ready_while_open = true, consecutive_failures = 1, open_for = '9s' }";
    assert_eq!(delays(&config(text), [FAIL, OK]).await, [secs(9)]);
}
