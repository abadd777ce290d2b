//! A file's overrides cascade, and "off" means sent once.

use std::future::pending;

use axum::{Router, routing::get};
use http::Method;
use http_body_util::BodyExt;
use support::{server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{
    CircuitState, Member, Rejected,
    http::{EndpointLayer, Http, RetryOptions},
};

use crate::configured::config;

/// How often a server that always fails sees a GET of `path`.
async fn attempts(text: &str, path: &str) -> usize {
    let upstream = Upstream::statuses(&[503]).await;
    let port = upstream.url.rsplit(':').next().unwrap();
    let text = format!("retry.base_delay = '1ms'\n{}", text.replace("PORT", port));
    let client = config(&text).to_layer(Http::client()).layer(own_client());
    client.oneshot(reqwest_request(Method::GET, &format!("{}{path}", upstream.url))).await.unwrap();
    upstream.seen.count()
}

#[tokio::test]
async fn a_more_specific_override_keeps_what_it_does_not_set() {
    let generals = [
        "hosts.'127.0.0.1'",
        "hosts.'127.0.0.1:PORT'",
        "routes.'/'",
        "routes.'/pay'",
        "routes.'/pay/:id'",
        "routes.'/{any}/7'",
    ];
    for general in generals {
        for specific in ["routes.'/pay/7'", "routes.'/pay/{id}/now'"] {
            for (first, second, expected) in [
                ("enabled = false", "deadline.attempt = '9s'", 1),
                ("enabled = false", "retry.max_attempts = 3", 1),
                ("enabled = false", "retry.preset = 'light'", 1),
                ("enabled = false", "retry.enabled = true", 4),
                ("max_attempts = 2", "retry.jitter = 'none'", 2),
                ("max_attempts = 2", "retry.max_attempts = 3", 3),
            ] {
                let text = format!("{general}.retry.{first}\n{specific}.{second}");
                assert_eq!(attempts(&text, "/pay/7/now").await, expected, "{text}");
            }
        }
    }
    let text =
        "hosts.'127.0.0.1'.retry.enabled = false\nhosts.'127.0.0.1:PORT'.retry.max_attempts = 3";
    assert_eq!(attempts(text, "/").await, 1);
    assert_eq!(attempts("routes.'/pay/:id'.retry.enabled = false", "/pay").await, 4);
}

#[tokio::test]
async fn a_stored_file_whose_overrides_are_at_odds_or_twins_still_loads() {
    for general in ["hosts.'127.0.0.1'", "routes.'/pay'"] {
        for (enabled, expected) in [(true, 2), (false, 1)] {
            let text = format!(
                "{general}.retry = {{ enabled = {enabled}, max_delay = '2ms' }}
                routes.'/pay/now'.retry = {{ base_delay = '3ms', max_attempts = 2 }}"
            );
            assert_eq!(attempts(&text, "/pay/now").await, expected, "{text}");
        }
    }
    let twins = "routes.'/a/:id'.retry.max_attempts = 2\nroutes.'/a/{id}'.retry.jitter = 'none'";
    assert_eq!(attempts(twins, "/a/7").await, 2);
}

#[tokio::test]
async fn a_host_and_a_route_together_have_a_circuit_that_the_handle_and_a_reload_know_of() {
    let upstream = Upstream::statuses(&[503]).await;
    let file = |probes| {
        config(&format!(
            "retry.enabled = false
            hosts.'127.0.0.1'.breaker = {{ consecutive_failures = 1, probes = {probes} }}
            routes.'/a'.breaker.open_for = '1h'
            routes.'/a/b'.deadline.call = '9s'"
        ))
    };
    let layer = file(1).to_layer(Http::client());
    let client = layer.layer(own_client());
    let get =
        |path| send(&client, reqwest_request(Method::GET, &format!("{}{path}", upstream.url)));
    get("/a/b").await.unwrap();
    for probes in [1, 2] {
        layer.reload(&file(probes));
        assert!(Rejected::find(&*get("/a").await.unwrap_err()).is_some());
    }
    let circuits = layer.handle().circuits();
    let open: Vec<_> =
        circuits.iter().filter(|it| it.state() == CircuitState::Open).map(|it| it.name()).collect();
    assert_eq!(open, ["default 127.0.0.1 /a"]);
    assert_eq!(get("/other").await.unwrap().status(), 503);
}

#[tokio::test]
async fn off_means_sent_once_behind_a_failover_with_a_hedge_and_whatever_the_request_asks() {
    let text =
        "hedge.delay = '5ms'\nretry.fixed_delay = '1ms'\nroutes.'/pay'.retry.enabled = false";
    for (code, retries) in [(503, None), (429, None), (503, Some(3))] {
        let seen = Notes::default();
        let notes = seen.clone();
        let slow = async move || {
            notes.add(());
            tokio::time::sleep(ms(30)).await;
            status(code)
        };
        let (url, (_port, closed)) = (serve(Router::new().fallback(slow)).await, closed_port());
        let get = || {
            let mut request = reqwest_request(Method::GET, &format!("{url}/pay"));
            retries
                .inspect(|&retries| RetryOptions::new().max_retries(retries).attach(&mut request));
            request
        };
        let layer = config(text).to_layer(Http::client());
        let members = (0..).zip([&closed, &url, &url]).map(|(at, url)| {
            Member::new(at.to_string(), EndpointLayer::new(url).unwrap().layer(own_client()))
                .priority(at)
        });
        layer.failover(members).unwrap().send(get()).await.unwrap();
        layer.layer(own_client()).oneshot(get()).await.unwrap();
        assert_eq!(seen.count(), 2, "{code} {retries:?}");
    }
}

#[tokio::test]
async fn a_server_retries_only_where_the_file_asks() {
    for (text, expected) in [
        ("", [1, 1]),
        ("preset = 'llm'", [1, 1]),
        ("retry.fixed_delay = '1ms'", [4, 4]),
        ("routes.'/b'.retry.fixed_delay = '1ms'", [1, 4]),
    ] {
        let seen = Notes::default();
        let notes = seen.clone();
        let broken = async move |uri: http::Uri| {
            notes.add(uri.path().to_owned());
            status(500)
        };
        let url =
            serve(Router::new().fallback(broken).layer(config(text).to_layer(Http::server())))
                .await;
        for (path, expected) in ["/a", "/b"].into_iter().zip(expected) {
            own_client().get(format!("{url}{path}")).send().await.unwrap();
            assert_eq!(
                seen.all().iter().filter(|it| *it == path).count(),
                expected,
                "{text} {path}"
            );
        }
    }
}

#[tokio::test]
async fn a_server_has_a_circuit_for_each_route_and_method_inside_its_router_or_around_it() {
    let log = support::log::Log::capture();
    for is_around in [false, true] {
        let layer = config("breaker = { consecutive_failures = 2, open_for = '1h' }")
            .to_layer(Http::server());
        let app = Router::new()
            .route("/orders/{id}", get(()).post(status(500)))
            .route("/health", get(()));
        let url = serve(if is_around {
            Router::new().fallback_service(layer.layer(app))
        } else {
            app.layer(layer)
        })
        .await;
        let mut statuses = Vec::new();
        for call in
            ["POST /orders/1", "POST /orders/2", "POST /orders/3", "GET /orders/3", "GET /health"]
        {
            let (method, path) = call.split_once(' ').unwrap();
            let request = reqwest_request(method.parse().unwrap(), &format!("{url}{path}"));
            statuses.push(own_client().execute(request).await.unwrap().status().as_u16());
        }
        assert_eq!(statuses, [500, 500, 503, 200, 200]);
    }
    // A path that no route is known for may hold a secret.
    let opened = log.lines().into_iter().filter(|line| line.contains("circuit changed state"));
    assert_eq!(opened.map(|line| line.contains("orders")).collect::<Vec<_>>(), [true, false]);
}

#[tokio::test]
async fn the_llm_preset_of_a_file_reads_ahead_over_hyper() {
    const EVENTS: [(&str, &str); 1] = [("content-type", "text/event-stream")];
    const NO_QUOTA: &str = r#"{"error":{"code":"insufficient_quota"}}"#;
    let output = "data: {\"text\":\"hello\"}\n\n".repeat(10_000);
    for (last, text) in [(200, output), (429, NO_QUOTA.to_owned())] {
        let answer = text.clone();
        let upstream = Upstream::start(move |number| match number {
            1 => (
                status(200),
                EVENTS,
                "data: {\"error\":{\"type\":\"overloaded_error\"}}\n\n".to_owned(),
            ),
            _ => (status(last), EVENTS, answer.clone()),
        });
        let upstream = upstream.await;
        let layer = config("preset = 'llm'\nretry.fixed_delay = '1ms'").to_layer(Http::client());
        let call = layer.layer(hyper_client()).oneshot(request(
            Method::POST,
            &upstream.chat(),
            String::new(),
        ));
        let response: http::Response<hyper::body::Incoming> = call.await.unwrap();
        assert_eq!((response.status().as_u16(), upstream.seen.count()), (last, 2));
        assert!(response.collect().await.unwrap().to_bytes() == text);
    }
}

#[tokio::test]
async fn over_hyper_a_body_keeps_its_trailers_shows_its_cut_and_is_resumed() {
    const CHUNKED: &str =
        "HTTP/1.1 200 OK\r\netag: \"7\"\r\ntransfer-encoding: chunked\r\n\r\n2\r\nha\r\n";
    for (text, cuts, expected) in [
        ("buffer.limit = 1", 0, Some("half")),
        ("buffer.limit = 1", 1, None),
        ("[resume]", 1, Some("half")),
    ] {
        let (url, _) = serve_raw(move |number, mut socket| async move {
            let rest = if number <= cuts { "" } else { "2\r\nlf\r\n0\r\nx-sum: 4\r\n\r\n" };
            answer(&mut socket, &format!("{CHUNKED}{rest}")).await
        })
        .await;
        let client = config(&format!("retry.fixed_delay = '1ms'\n{text}"))
            .to_layer(Http::client())
            .layer(hyper_client());
        let body = client
            .oneshot(request(Method::GET, &url, String::new()))
            .await
            .unwrap()
            .collect()
            .await
            .ok();
        assert!(cuts > 0 || body.as_ref().unwrap().trailers().unwrap()["x-sum"] == "4");
        assert_eq!(body.map(|body| body.to_bytes()), expected.map(Into::into), "{text}");
    }
}

#[tokio::test]
async fn over_hyper_a_reader_who_leaves_closes_the_connection() {
    let (closed, has_closed) = tokio::sync::mpsc::channel(1);
    let (url, _) = serve_raw(move |_, mut socket| {
        let closed = closed.clone();
        async move {
            answer(&mut socket, "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf").await.unwrap();
            closed.send(read_head(&mut socket).await.is_err()).await.unwrap();
            pending::<()>().await
        }
    })
    .await;
    let client = config("buffer.limit = 1").to_layer(Http::client()).layer(hyper_client());
    drop(client.oneshot(request(Method::GET, &url, String::new())).await.unwrap());
    assert_eq!(soon({ has_closed }.recv()).await, Some(true));
}

#[tokio::test(start_paused = true)]
async fn one_service_follows_each_call_to_its_route_and_each_reload() {
    let text =
        |attempts| format!("retry.max_attempts = 2\nroutes.'/a'.retry.max_attempts = {attempts}");
    let (layer, seen) = (config(&text(3)).to_layer(Http::client()), Notes::default());
    let notes = seen.clone();
    let mut client = layer.layer(tower::service_fn(move |request: http::Request<()>| {
        notes.add(request.uri().to_string());
        std::future::ready(http::Response::builder().status(503).body(()))
    }));
    let mut attempts = async |path| {
        let (before, request) = (seen.count(), http::Request::get(path).body(()).unwrap());
        (&mut client).oneshot(request).await.unwrap();
        seen.count() - before
    };
    assert_eq!([attempts("/a").await, attempts("/b").await, attempts("/a").await], [3, 2, 3]);
    layer.reload(&config(&text(1)));
    assert_eq!(attempts("/a").await, 1);
}
