use axum::{Router, response::Redirect};
use futures_util::stream;
use http::{HeaderName, Method};
use support::{server::*, *};
use tower::Layer;
use tower_keel::{
    BoxClient, Failover, FailoverClient, Member, StopReason,
    config::Config,
    http::{EndpointLayer, Http, ReqwestClient, RetryOptions, endpoint::Endpoint, summary},
    presets,
};

type Client = FailoverClient<reqwest::Request, reqwest::Response>;

/// Each of a lower priority than the one before, and named by its number.
pub fn members(urls: &[&str]) -> Vec<Member<Endpoint<ReqwestClient>>> {
    let endpoint = |url| EndpointLayer::new(url).unwrap().layer(own_client());
    (0..)
        .zip(urls)
        .map(|(at, url)| Member::new(at.to_string(), endpoint(url)).priority(at))
        .collect()
}

fn client(urls: &[&str]) -> Client {
    presets::client().policy(quick().build().unwrap()).failover(members(urls)).unwrap()
}

fn streamed(method: Method) -> reqwest::Request {
    let chunks = stream::iter(["one ", "two"].map(Ok::<_, std::io::Error>));
    reqwest_client()
        .request(method, "http://any/")
        .body(reqwest::Body::wrap_stream(chunks))
        .build()
        .unwrap()
}

#[tokio::test]
async fn a_post_moves_only_if_it_was_not_processed_and_a_callers_mistake_never() {
    for (method, first, moves, reason) in [
        (Method::POST, 503, 0, StopReason::UnsafeToRepeat),
        (Method::POST, 507, 0, StopReason::NotRetryable),
        (Method::POST, 429, 1, StopReason::Succeeded),
        (Method::PUT, 503, 1, StopReason::Succeeded),
        (Method::PUT, 507, 1, StopReason::Succeeded),
        (Method::PUT, 400, 0, StopReason::NotRetryable),
    ] {
        let (a, b) = (Upstream::statuses(&[first]).await, Upstream::statuses(&[200]).await);
        let response = client(&[&a.url, &b.url]).send(streamed(method.clone())).await.unwrap();
        let told = summary(&response);
        let member = moves.to_string();
        assert_eq!(
            (told.moves(), told.member(), told.reason()),
            (moves, Some(&*member), reason),
            "{method} {first}"
        );
        assert_eq!((a.seen.count(), b.seen.count()), (1, moves as usize));
        assert!(a.seen.all().iter().chain(&b.seen.all()).all(|seen| seen.body == "one two"));
    }
}

#[tokio::test]
async fn a_post_moves_from_a_closed_port_but_not_after_a_redirect() {
    let (throttling, good) = (Upstream::statuses(&[429]).await, Upstream::statuses(&[200]).await);
    let (_port, closed) = closed_port();
    let response = client(&[&closed, &good.url]).send(streamed(Method::POST)).await.unwrap();
    assert!(response.status() == 200 && good.seen.all()[0].body == "one two");

    let target = throttling.url.clone();
    let redirecting = serve(Router::new().fallback(async move || Redirect::to(&target))).await;
    let response = client(&[&redirecting, &good.url]).send(streamed(Method::POST)).await.unwrap();
    assert_eq!((response.status().as_u16(), good.seen.count()), (429, 1));
}

#[tokio::test]
async fn a_request_that_may_be_sent_once_moves_only_from_members_that_it_did_not_reach() {
    let pausing = Upstream::start(|_| (status(503), [("retry-after", "5")])).await;
    let good = Upstream::statuses(&[200]).await;
    let (_port, closed) = closed_port();
    let client = client(&[&closed, &pausing.url, &good.url]);
    for expected in [503, 503, 200] {
        let mut request = streamed(Method::PUT);
        RetryOptions::new().max_retries(0).attach(&mut request);
        assert_eq!(client.send(request).await.unwrap().status(), expected);
    }
    assert_eq!(good.seen.all()[0].body, "one two");
}

#[tokio::test]
async fn attempts_are_numbered_over_moves_and_retries_but_not_skips() {
    let pausing = Upstream::start(|_| (status(503), [("retry-after", "5")])).await;
    let flaky = Upstream::statuses(&[200, 503, 200]).await;
    let protocol = Http::client().attempt_header(HeaderName::from_static("x-attempt"));
    let preset = presets::client().protocol(protocol).policy(quick().build().unwrap());
    let client = preset.failover(members(&[&pausing.url, &flaky.url])).unwrap();
    // With the next call, this one confirms the pause.
    soon(client.send(reqwest_request(Method::GET, "http://any/"))).await.unwrap();
    let response = soon(client.send(reqwest_request(Method::GET, "http://any/"))).await.unwrap();

    let seen = [&pausing.seen.all()[1..], &flaky.seen.all()[1..]].concat();
    assert_eq!(
        seen.iter().map(|seen| &seen.headers["x-attempt"]).collect::<Vec<_>>(),
        ["1", "2", "3"]
    );
    assert_eq!((summary(&response).attempts(), summary(&response).moves()), (2, 1));
}

#[tokio::test]
async fn a_spent_quota_moves_and_rests_that_model_of_that_provider() {
    const SPENT: &str = r#"{"error": {"code": "insufficient_quota"}}"#;
    let first =
        Upstream::start(|n| if n <= 2 { (status(429), SPENT) } else { (status(200), "") }).await;
    let second = Upstream::statuses(&[200]).await;
    let client = presets::llm().failover(members(&[&first.url, &second.url])).unwrap();
    for (model, member) in [("large", "1"), ("large", "1"), ("large", "1"), ("small", "0")] {
        let request =
            reqwest_client().post("http://llm/chat").body(format!(r#"{{"model": "{model}"}}"#));
        let response = soon(client.send(request.build().unwrap())).await.unwrap();
        assert_eq!(summary(&response).member(), Some(member));
    }
    assert_eq!((first.seen.count(), second.seen.count()), (3, 3));
}

#[tokio::test]
async fn a_members_pause_is_divided_only_by_credentials_that_reach_it() {
    let with_routes: Config = toml::from_str("preset = 'llm'\n[routes.'/chat']").unwrap();
    for (forwards, from_file, asked) in
        [(false, false, 2), (false, true, 2), (true, false, 4), (true, true, 4)]
    {
        let pausing = Upstream::start(|_| (status(429), [("retry-after", "5")])).await;
        let good = Upstream::statuses(&[200]).await;
        let members = [(0, &pausing.url), (1, &good.url)].map(|(at, url)| {
            let endpoint = EndpointLayer::new(url).unwrap();
            let endpoint = if forwards { endpoint.forward_credentials() } else { endpoint };
            Member::new(at.to_string(), endpoint.layer(reqwest_client())).priority(at)
        });
        let client = match from_file {
            true => with_routes.to_layer(Http::client()).failover(members),
            false => presets::llm().failover(members),
        };
        let client = client.unwrap();
        for (host, user) in [("a", "ann"), ("b", "ann"), ("a", "bob"), ("c", "bob"), ("d", "ann")] {
            let request = reqwest_client().post(format!("http://{host}/chat")).bearer_auth(user);
            assert_eq!(soon(client.send(request.build().unwrap())).await.unwrap().status(), 200);
        }
        assert_eq!(pausing.seen.count(), asked, "forwards: {forwards}, from a file: {from_file}");
    }
}

#[tokio::test]
async fn a_canned_answer_is_the_last_resort_also_with_no_retry_above() {
    let (_port, closed) = closed_port();
    let live = EndpointLayer::new(&closed).unwrap().layer(own_client());
    let canned =
        tower::service_fn(async |_| Ok::<_, std::io::Error>(http::Response::new("later").into()));
    let members = [
        Member::new("live", BoxClient::new(live)),
        Member::new("canned", BoxClient::new(canned)).priority(1),
    ];
    let response = send(&Failover::new(Http::client(), members).unwrap(), streamed(Method::POST))
        .await
        .unwrap();
    assert_eq!((summary(&response).member(), summary(&response).moves()), (Some("canned"), 1));
    assert_eq!(response.text().await.unwrap(), "later");
}
