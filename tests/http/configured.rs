//! What a config file says of HTTP.

use axum::{Router, routing::get};
use http::Method;
use support::{log::Log, server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{BoxClient, CircuitState, config::Config, http::Http, presets};

pub fn config(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

#[tokio::test]
async fn a_file_chooses_the_statuses_for_all_routes_or_for_one() {
    let text = "retry = { fixed_delay = '1ms', max_attempts = 2 }\nhttp = { retry_statuses = [404], attempt_header = 'x-try' }\nroutes.'/jobs/{id}'.http = { also_retry = 503, repeat_any_method = true }";
    let client = config(text).to_layer(Http::client()).layer(reqwest_client());
    for (method, path, code, attempts) in [
        (Method::GET, "/", 404, 2),
        (Method::GET, "/", 503, 1),
        (Method::POST, "/", 404, 1),
        (Method::POST, "/jobs/7", 503, 2),
    ] {
        let upstream = Upstream::statuses(&[code]).await;
        send(&client, reqwest_request(method, &format!("{}{path}", upstream.url))).await.unwrap();
        assert_eq!(
            upstream.seen.all().last().unwrap().headers["x-try"],
            attempts.to_string(),
            "{path} {code}"
        );
    }
}

#[tokio::test]
async fn the_llm_preset_of_a_file_acts_as_that_of_the_code() {
    const EVENTS: [(&str, &str); 1] = [("content-type", "text/event-stream")];
    let file = config("preset = 'LLM'\nretry.fixed_delay = '1ms'").to_layer(Http::client());
    let code = presets::llm().policy(quick().build().unwrap());
    for (client, handle) in [
        (BoxClient::new(file.layer(reqwest_client())), file.handle()),
        (BoxClient::new(code.layer(reqwest_client())), code.handle()),
    ] {
        let upstream = Upstream::start(|n| match n {
            1 => (status(409), EVENTS, ""),
            2 => (status(200), EVENTS, "data: {\"error\":{\"type\":\"overloaded_error\"}}\n\n"),
            _ => (status(429), EVENTS, "{\"error\":{\"code\":\"insufficient_quota\"}}"),
        })
        .await;
        let request =
            reqwest_client().post(upstream.chat()).body(r#"{"model": "small"}"#).build().unwrap();
        assert_eq!(
            (client.send(request).await.unwrap().status().as_u16(), upstream.seen.count()),
            (429, 3)
        );
        assert!(handle.pauses()[0].key().unwrap().contains("[small]"));
    }
}

#[tokio::test]
async fn a_file_resumes_downloads() {
    let (url, _) = serve_raw(|number, mut socket| async move {
        let rest = if number == 1 {
            "content-length: 4\r\n\r\nha"
        } else {
            "content-length: 4\r\n\r\nhalf"
        };
        answer(&mut socket, &format!("HTTP/1.1 200 OK\r\netag: \"7\"\r\n{rest}")).await
    })
    .await;
    let client = config("retry.fixed_delay = '1ms'\n[resume]")
        .to_layer(Http::client())
        .layer(reqwest_client());
    assert_eq!(
        send(&client, reqwest_request(Method::GET, &url)).await.unwrap().text().await.unwrap(),
        "half"
    );
}

#[tokio::test]
async fn a_section_that_does_not_fit_the_services_types_is_warned_of_once() {
    let (log, upstream) = (Log::capture(), Upstream::statuses(&[200]).await);
    let bodiless = hyper_client().map_response(|response| response.map(drop));
    let client = config("buffer.limit = '1 KiB'").to_layer(Http::client()).layer(bodiless);
    for _ in 0..2 {
        send(&client, request(Method::GET, &upstream.url, String::new())).await.unwrap();
    }
    assert_eq!(log.lines().iter().filter(|line| line.contains("`[buffer]` is for")).count(), 1);
}

#[tokio::test]
async fn each_route_has_its_own_circuit_on_a_server_and_on_a_client() {
    let text = "retry.enabled = false\nbreaker = { per_route = true, consecutive_failures = 1, open_for = '1h' }\n[routes.'/users/{id}/report']";
    let (on_server, on_client) =
        (config(text).to_layer(Http::server()), config(text).to_layer(Http::client()));
    let app = Router::new()
        .route("/users/{user}/report", get(async || status(500)))
        .route("/users/{user}", get(async || "ok"));
    let (url, client) =
        (serve(app.route_layer(on_server.clone())).await, on_client.layer(reqwest_client()));
    for (path, expected) in
        [("/users/1/report", Some(500)), ("/users/2/report", None), ("/users/2", Some(200))]
    {
        let response = send(&client, reqwest_request(Method::GET, &format!("{url}{path}"))).await;
        assert_eq!(response.ok().map(|it| it.status().as_u16()), expected);
    }
    let states = |handle: tower_keel::StackHandle| -> Vec<_> {
        handle
            .circuits()
            .iter()
            .map(|it| (it.key().unwrap().replace(&url, "host"), it.state() == CircuitState::Open))
            .collect()
    };
    assert_eq!(
        states(on_server.handle()),
        [("GET /users/{user}".into(), false), ("GET /users/{user}/report".into(), true)]
    );
    assert_eq!(
        states(on_client.handle()),
        [("host".into(), false), ("host/users/{id}/report".into(), true)]
    );
}

#[tokio::test]
async fn a_circuit_that_no_call_can_reach_after_a_reload_is_dropped() {
    let text = |per_host| {
        format!(
            "retry.enabled = false\nbreaker = {{ consecutive_failures = 1, per_host = {per_host} }}"
        )
    };
    let layer = config(&text(true)).to_layer(Http::client());
    let (client, upstream) = (layer.layer(reqwest_client()), Upstream::statuses(&[500]).await);
    send(&client, reqwest_request(Method::GET, &upstream.url)).await.unwrap();
    let is_any_open =
        || layer.handle().circuits().iter().any(|it| it.state() == CircuitState::Open);
    assert!(is_any_open());
    layer.reload(&config(&text(false)));
    assert!(!is_any_open());
}

#[tokio::test]
async fn a_file_turns_off_the_programs_llm_rules() {
    for (llm, attempts) in [(true, 2), (false, 1)] {
        let text = format!("retry = {{ fixed_delay = '1ms', max_attempts = 2 }}\nhttp.llm = {llm}");
        let client = config(&text).to_layer(Http::llm()).layer(reqwest_client());
        let upstream = Upstream::statuses(&[500]).await;
        send(&client, reqwest_request(Method::POST, &upstream.chat())).await.unwrap();
        assert_eq!(upstream.seen.all().len(), attempts);
    }
}
