//! No credential reaches a host, an error or a log that it is not meant for.

use axum::response::Redirect;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request};
use support::{log::Log, server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{
    BoxClient, DeadlineLayer, KeelMiddleware, Member,
    http::{EndpointLayer, Http, ReqwestClient},
    presets,
};

const SECRET: [&str; 8] = [
    "authorization",
    "cookie",
    "private-token",
    "x-vault-token",
    "ocp-apim-subscription-key",
    "content-token",
    "referer",
    "x-made-up-tomorrow",
];
const HARMLESS: [&str; 8] = [
    "content-type",
    "accept",
    "range",
    "if-none-match",
    "idempotency-key",
    "traceparent",
    "anthropic-version",
    "openai-beta",
];

fn headers() -> HeaderMap {
    let all =
        SECRET.map(|name| (name, "canary")).into_iter().chain(HARMLESS.map(|name| (name, "plain")));
    all.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
}

fn has_canary(seen: &Seen) -> bool {
    format!("{seen:?}").contains("canary")
}

#[tokio::test]
async fn an_endpoint_passes_harmless_and_named_headers_and_parameters_only() {
    let upstream = Upstream::statuses(&[200]).await;
    let endpoint = EndpointLayer::new(&upstream.url).unwrap().forward_header("X-Tenant").unwrap();
    let endpoint = endpoint.forward_parameter("lock_token");
    let [attempt, left] = ["x-attempt", "x-left"].map(HeaderName::from_static);
    let protocol = Http::client().attempt_header(attempt).deadline_header(left);
    let layers = (DeadlineLayer::new(protocol.clone(), secs(9)), retry(protocol), endpoint);

    let kept = "q=a+b&pageToken=2&lock_token=3";
    let url = format!(
        "http://any/?token=canary&sig=canary&{kept}&api%5Fkey=canary&X-Amz-Signature=canary"
    );
    let mut request = Request::get(url).header("x-tenant", "7").body(String::new()).unwrap();
    request.headers_mut().extend(headers());
    layers.layer(hyper_client()).oneshot(request.clone()).await.unwrap();
    layers.layer(own_client()).oneshot(request.try_into().unwrap()).await.unwrap();

    assert_eq!(upstream.seen.count(), 2);
    for seen in upstream.seen.all() {
        assert!(!has_canary(&seen) && seen.uri.query() == Some(kept), "{seen:?}");
        for name in HARMLESS.into_iter().chain(["x-tenant", "x-attempt", "x-left"]) {
            assert!(seen.headers.contains_key(name), "{name}");
        }
    }
}

#[tokio::test]
async fn the_default_headers_of_our_client_pass_an_endpoint_only_as_the_requests_would() {
    let client = ReqwestClient::from_builder(reqwest_builder().default_headers(headers())).unwrap();
    let upstream = Upstream::statuses(&[200]).await;
    let plain = || EndpointLayer::new(&upstream.url).unwrap();
    for (endpoint, passed) in [
        (plain(), &[][..]),
        (plain().bearer("own").unwrap(), &[]),
        (plain().forward_header("cookie").unwrap(), &["cookie"]),
        (plain().forward_credentials(), &SECRET),
    ] {
        let get = || reqwest_request(Method::GET, "http://any/");
        endpoint.layer(client.clone()).oneshot(get()).await.unwrap();
        KeelMiddleware::new(endpoint).over(client.clone()).build().execute(get()).await.unwrap();
        for seen in upstream.seen.all().iter().rev().take(2) {
            let has = |name: &&str| seen.headers.get(*name).is_some_and(|it| it == "canary");
            assert_eq!(SECRET.into_iter().filter(has).collect::<Vec<_>>(), passed);
            assert!(HARMLESS.iter().all(|&name| seen.headers[name] == "plain"));
        }
    }
    assert_eq!(upstream.seen.all()[2].headers["authorization"], "Bearer own");
}

#[tokio::test]
async fn a_redirect_to_another_origin_carries_no_credential_on_any_later_hop() {
    let next = Notes::<String>::default();
    let hops = |first: &'static str| {
        let next = next.clone();
        Upstream::start(move |number| match (first, number % 3) {
            ("home", 1) => Ok(Redirect::temporary("/same")),
            ("home", 2) => Ok(Redirect::temporary(&next.all()[1])),
            ("home", _) => Err("done"),
            _ if number % 2 == 1 => Ok(Redirect::temporary("/again")),
            _ => Ok(Redirect::temporary(&next.all()[0])),
        })
    };
    let (home, away) = (hops("home").await, hops("away").await);
    _ = [next.add(home.url.clone()), next.add(away.url.clone())];

    let default = [(HeaderName::from_static("x-default-key"), "canary".parse().unwrap())];
    let client = ReqwestClient::from_builder(
        reqwest_builder().default_headers(default.into_iter().collect()),
    )
    .unwrap();
    let request =
        || client.get(format!("{}/?key=canary", home.url)).headers(headers()).build().unwrap();
    assert_eq!(client.execute(request()).await.unwrap().text().await.unwrap(), "done");
    let middleware = KeelMiddleware::default().over(client.clone()).build();
    middleware.execute(request()).await.unwrap();

    let canaries =
        |upstream: &Upstream| upstream.seen.all().iter().map(has_canary).collect::<Vec<_>>();
    assert_eq!(canaries(&home), [true, true, false].repeat(2));
    assert_eq!(canaries(&away), [false; 4]);
    assert!(away.seen.all().iter().all(|seen| seen.headers["range"] == "plain"));
}

#[tokio::test]
async fn no_error_log_or_debug_shows_a_members_query_or_headers() {
    let (log, (_port, closed)) = (Log::capture(), closed_port());
    let (failing, target) = (Upstream::statuses(&[500]).await, format!("{closed}/?key=canary"));
    let redirecting = Upstream::start(move |_| Redirect::to(&target)).await;
    let mut shown = String::new();
    for base in [&closed, &failing.url, &redirecting.url] {
        for client in [BoxClient::new(own_client()), BoxClient::new(reqwest_client())] {
            let endpoint = EndpointLayer::new(&format!("{base}/v1?key=canary"))
                .unwrap()
                .bearer("canary")
                .unwrap();
            let member = Member::new("only", endpoint.layer(client));
            shown += &format!("{endpoint:?} {member:?} {:?}", endpoint.layer(own_client()));
            let client =
                presets::llm().policy(quick().build().unwrap()).failover([member]).unwrap();
            let result =
                client.send(reqwest_request(Method::GET, "http://any/models?limit=1")).await;
            shown += &format!("{client:?} {result:?}");
            if let Ok(response) = result {
                assert_eq!(response.url().query(), Some("limit=1"));
                shown += &format!("{:?}", response.error_for_status());
            }
        }
    }
    shown += &log.lines().join("\n");
    assert!(!shown.contains("canary"), "{shown}");
    assert!(failing.seen.all().iter().all(has_canary) && shown.contains("/v1/models"));
}

#[tokio::test]
async fn a_sensitive_mark_holds_back_only_headers_that_a_request_means_the_same_without() {
    let needed = ["idempotency-key", "paypal-request-id", "if-match", "range", "content-encoding"];
    let mut headers = HeaderMap::new();
    for name in needed.into_iter().chain(["user-agent", "tracestate"]) {
        let mut value = HeaderValue::from_static("marked");
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    let shop = Upstream::statuses(&[503]).await;
    let location = shop.url.clone();
    let front = Upstream::start(move |_| Redirect::temporary(&location)).await;
    let endpoint = EndpointLayer::new(&shop.url).unwrap().layer(own_client());
    for client in [BoxClient::new(endpoint), BoxClient::new(own_client())] {
        let payment = own_client().post(&front.url).headers(headers.clone()).build().unwrap();
        retry(Http::client()).layer(client).oneshot(payment).await.unwrap();
    }

    assert_eq!(shop.seen.count(), 8);
    for Seen { headers, .. } in shop.seen.all() {
        let has = |name: &str| headers.get(name).is_some_and(|it| it == "marked");
        assert!(needed.into_iter().all(has), "{headers:?}");
        assert!(!has("user-agent") && !has("tracestate"), "{headers:?}");
    }
}

#[tokio::test]
async fn an_error_of_our_client_shows_no_credential_of_its_url() {
    let (_port, closed) = closed_port();
    let url = closed.replace("//", "//canary:canary@") + "/orders?key=canary#canary";
    let get = || reqwest::Request::new(Method::GET, url.parse().unwrap());
    let middleware = KeelMiddleware::new(retry(Http::client())).over(own_client()).build();
    let errors = [
        own_client().execute(get()).await.unwrap_err(),
        middleware.execute(get()).await.unwrap_err().into(),
    ];
    for shown in errors.map(|error| format!("{error} {error:?}")) {
        assert!(shown.contains("/orders") && !shown.contains("canary"), "{shown}");
    }
}
