//! What one member's account or model can't serve, and another's may.

use http::Method;
use support::server::*;
use tower::Layer;
use tower_keel::{
    FailoverClient, Member,
    http::{EndpointLayer, summary},
    presets,
};

type Client = FailoverClient<reqwest::Request, reqwest::Response>;
type Adjust = fn(EndpointLayer) -> EndpointLayer;

const OWN_KEY: Adjust = |it| it.bearer("own").unwrap();
const CALLS: usize = 20;

async fn pair(code: u16, body: &'static str, adjust: Adjust) -> (Upstream, Upstream, Client) {
    let first = Upstream::start(move |_| (status(code), [("x-should-retry", "false")], body)).await;
    let second = Upstream::statuses(&[200]).await;
    let members = [(0, &first.url), (1, &second.url)].map(|(at, url)| {
        let endpoint = adjust(EndpointLayer::new(url).unwrap());
        Member::new(at.to_string(), endpoint.layer(own_client())).priority(at)
    });
    (first, second, presets::llm().failover(members).unwrap())
}

fn chat(model: &str) -> reqwest::RequestBuilder {
    reqwest_client().post("http://llm/chat/completions").body(format!(r#"{{"model":"{model}"}}"#))
}

async fn status_of(client: &Client, request: reqwest::RequestBuilder) -> u16 {
    soon(client.send(request.build().unwrap())).await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_failure_of_the_members_account_moves_and_a_second_rests_it() {
    for (code, body) in [
        (401, ""),
        (403, "<html>"),
        (400, r#"{"error":{"code":400,"details":[{"reason":"API_KEY_INVALID"}]}}"#),
        (
            400,
            r#"{"error":{"type":"invalid_request_error","message":"Your credit balance is too low to access the API"}}"#,
        ),
        (404, r#"{"error":{"code":"model_not_found"}}"#),
        (404, r#"{"error":{"code":"DeploymentNotFound"}}"#),
        (404, r#"{"error":{"code":404,"message":"No endpoints found for m."}}"#),
        (400, r#"{"error":{"code":"model_decommissioned"}}"#),
        (404, r#"{"type":"error","error":{"type":"not_found_error","message":"model: m"}}"#),
        (404, r#"[{"error":{"message":"models/m is not found for API version v1beta"}}]"#),
        (404, r#"{"error":"model \"m\" not found, try pulling it first"}"#),
        (404, r#"{"object":"error","message":"The model `m` does not exist."}"#),
    ] {
        let (first, _second, client) = pair(code, body, OWN_KEY).await;
        let start = tokio::time::Instant::now();
        for _ in 0..CALLS {
            assert_eq!(status_of(&client, chat("m").bearer_auth("caller")).await, 200, "{body}");
        }
        let probes = start.elapsed().as_secs() as usize;
        assert!((2..=2 + probes).contains(&first.seen.count()), "{body}: {}", first.seen.count());
        let asked = first.seen.count();
        status_of(&client, chat("another")).await;
        assert_eq!(first.seen.count(), asked + 1, "another model is still tried there");
    }
}

#[tokio::test]
async fn a_prompt_that_is_too_long_moves_and_rests_nobody() {
    for (code, body) in [
        (400, r#"{"error":{"code":"context_length_exceeded"}}"#),
        (400, r#"{"error":{"message":"prompt is too long: 250000 tokens > 200000 maximum"}}"#),
        (
            400,
            r#"{"error":{"message":"The input token count (9) exceeds the maximum number of tokens allowed (8)."}}"#,
        ),
        (400, r#"{"message":"This model's maximum context length is 4096 tokens."}"#),
        (413, ""),
    ] {
        let (first, second, client) = pair(code, body, OWN_KEY).await;
        for _ in 0..CALLS {
            assert_eq!(status_of(&client, chat("m")).await, 200, "{body}");
        }
        assert_eq!((first.seen.count(), second.seen.count()), (CALLS, CALLS), "{body}");
    }
}

#[tokio::test]
async fn any_other_no_is_the_callers_and_keeps_its_body() {
    for (code, body) in [
        (400, r#"{"error":{"message":"temperature must be at most 2"}}"#),
        (404, r#"{"error":{"type":"not_found_error","message":"File not found: f"}}"#),
        (422, r#"{"error":{"code":"model_not_found"}}"#),
    ] {
        let (_first, second, client) = pair(code, body, OWN_KEY).await;
        let response = client.send(chat("m").build().unwrap()).await.unwrap();
        assert_eq!((&*response.text().await.unwrap(), second.seen.count()), (body, 0));
    }
}

#[tokio::test]
async fn a_denial_is_the_callers_if_its_credentials_reach_the_member_or_are_expected_to() {
    type Add = fn(reqwest::RequestBuilder) -> reqwest::RequestBuilder;
    let (none, token, cookie): (Add, Add, Add) =
        (|it| it, |it| it.bearer_auth("a"), |it| it.header("cookie", "s=1"));
    let (all, all_but_own): (Adjust, Adjust) =
        (|it| it.forward_credentials(), |it| OWN_KEY(it).forward_credentials());
    let cookies: Adjust = |it| OWN_KEY(it).forward_header("cookie").unwrap();
    let tenant: Adjust = |it| OWN_KEY(it).forward_header("x-tenant").unwrap();
    let cases = [
        (all, token, false),
        (all, none, false),
        (all_but_own, token, true),
        (all_but_own, cookie, false),
        (cookies, cookie, false),
        (cookies, token, true),
        (tenant, |it| it.header("x-tenant", "7"), true),
    ];
    for ((row, (adjust, add, moves)), code) in
        cases.into_iter().enumerate().zip([401, 403].into_iter().cycle())
    {
        let (first, second, client) = pair(code, "", adjust).await;
        for _ in 0..4 {
            assert_eq!(
                status_of(&client, add(chat("m"))).await,
                if moves { 200 } else { code },
                "row {row}"
            );
        }
        assert!(moves || (first.seen.count(), second.seen.count()) == (4, 0), "row {row}");
    }
}

#[tokio::test]
async fn when_every_key_is_revoked_the_caller_gets_the_real_answer_from_one_attempt() {
    let all = [Upstream::statuses(&[401]).await, Upstream::statuses(&[401]).await];
    let members = crate::failover::members(&[&all[0].url, &all[1].url]);
    let client = presets::client().failover(members).unwrap();
    for _ in 0..50 {
        let response =
            soon(client.send(reqwest_request(Method::POST, "http://any/"))).await.unwrap();
        assert!(response.status() == 401 && !summary(&response).may_have_been_processed());
    }
    assert!(all[0].seen.count() + all[1].seen.count() < 60);
}
