//! An idempotency key means something only to the backend that has seen it.

use std::future::pending;

use axum::Router;
use http::Method;
use support::{server::*, stacks::*, *};
use tower::{Layer, ServiceExt, timeout::TimeoutLayer};
use tower_keel::{
    BoxClient, Failover, Member,
    http::{EndpointLayer, Http},
    presets,
};

type Client = BoxClient<reqwest::Request, reqwest::Response>;

/// Equals, each with the service that it is a replica of, if any.
fn members(backends: &[(&str, &str)]) -> Vec<Member<Client>> {
    let member = |&(url, service): &(&str, &str)| {
        let member =
            Member::new(url, BoxClient::new(EndpointLayer::new(url).unwrap().layer(own_client())));
        if service.is_empty() { member } else { member.replica_of(service) }
    };
    backends.iter().map(member).collect()
}

fn keyed(path: &str) -> reqwest::Request {
    own_client().post(format!("http://any{path}")).header("idempotency-key", "k").build().unwrap()
}

#[tokio::test]
async fn a_keyed_write_stays_with_the_member_that_may_have_processed_it_or_its_replicas() {
    for (first, services, expected) in [
        (&[503][..], ["", ""], [4, 0]),
        (&[500, 429, 200], ["", ""], [3, 0]),
        (&[503], ["eu", "us"], [4, 0]),
        (&[503], ["eu", "eu"], [1, 1]),
        (&[429], ["", ""], [1, 1]),
        (&[409], ["", ""], [4, 0]),
        (&[409, 503, 200], ["eu", "eu"], [3, 0]),
    ] {
        for stack in 0..4 {
            let (a, b) = (Upstream::statuses(first).await, Upstream::statuses(&[200]).await);
            let members = members(&[(&a.url, services[0]), (&b.url, services[1])]);
            let (policy, mut request) = (quick().build().unwrap(), keyed("/v1/messages"));
            let client = match stack {
                0 => boxed(presets::client().policy(policy).failover(members).unwrap()),
                1 => boxed(presets::llm().policy(policy).failover(members).unwrap()),
                2 => {
                    let failover = boxed(Failover::new(Http::client(), members).unwrap());
                    boxed(retry(Http::client()).layer(async_middleware(buffered(failover))))
                }
                _ => {
                    request.headers_mut().clear();
                    let preset =
                        presets::client().protocol(Http::client().generate_idempotency_keys());
                    boxed(preset.policy(policy).failover(members).unwrap())
                }
            };
            client.oneshot(request).await.unwrap();
            assert_eq!(
                [a.seen.count(), b.seen.count()],
                expected,
                "stack {stack}: {first:?} {services:?}"
            );
            assert!(a.seen.all().iter().all(|seen| seen.headers.contains_key("idempotency-key")));
        }
    }
}

#[tokio::test]
async fn it_moves_from_a_member_that_it_did_not_reach_and_stays_with_the_next() {
    let (_port, closed) = closed_port();
    let (second, third) = (Upstream::statuses(&[503]).await, Upstream::statuses(&[200]).await);
    let members = members(&[(&closed, ""), (&second.url, ""), (&third.url, "")]);
    let members = members.into_iter().zip(0..).map(|(member, priority)| member.priority(priority));
    let client = presets::client().policy(quick().build().unwrap()).failover(members).unwrap();
    assert_eq!(client.send(keyed("/")).await.unwrap().status(), 503);
    assert_eq!([second.seen.count(), third.seen.count()], [4, 0]);
}

#[tokio::test]
async fn it_stays_if_a_timeout_above_the_failover_drops_the_attempt() {
    let (hanging, other) =
        (serve(Router::new().fallback(pending::<()>)).await, Upstream::statuses(&[200]).await);
    let failover =
        Failover::new(Http::client(), members(&[(&hanging, ""), (&other.url, "")])).unwrap();
    (retry(Http::client()), TimeoutLayer::new(ms(20)))
        .layer(failover)
        .oneshot(keyed("/"))
        .await
        .unwrap_err();
    assert_eq!(other.seen.count(), 0);
}

#[tokio::test]
async fn it_is_not_sent_elsewhere_once_its_member_has_been_replaced() {
    let (old, new) = (Upstream::statuses(&[503]).await, Upstream::statuses(&[200]).await);
    let failover = Failover::new(Http::client(), members(&[(&old.url, "")])).unwrap();
    let (handle, next) = (failover.clone(), members(&[(&new.url, "")]));
    let policy = quick().on_retry(move |_| handle.replace(next.clone()).unwrap());
    let result = retry(Http::client())
        .policy(policy.build().unwrap())
        .layer(failover)
        .oneshot(keyed("/"))
        .await;
    assert!(Http::client().may_have_been_processed(&result));
    assert_eq!([old.seen.count(), new.seen.count()], [1, 0]);
}

#[tokio::test]
async fn a_generations_409_does_not_move_either() {
    let (a, b) = (Upstream::statuses(&[409]).await, Upstream::statuses(&[200]).await);
    let client = presets::llm()
        .policy(quick().build().unwrap())
        .failover(members(&[(&a.url, ""), (&b.url, "")]));
    client.unwrap().send(reqwest_request(Method::POST, "http://any/v1/messages")).await.unwrap();
    assert_eq!([a.seen.count(), b.seen.count()], [4, 0]);
}
