//! A call that may have been processed does not end in "not sent".

use http::{Method, Request};
use support::{server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{
    Member, Rejected, RetryError,
    http::{EndpointLayer, Http, summary},
    presets,
};

const BUSY: &str = "HTTP/1.1 503 Busy\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
const CUT: &str = "";

/// Takes one request, and then refuses connections.
async fn dying(response: &'static str) -> (String, Notes<()>) {
    let ((listener, address), seen) = (listen().await, Notes::default());
    let notes = seen.clone();
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        drop(listener);
        notes.add(());
        answer(&mut socket, response).await
    });
    (format!("http://{address}"), seen)
}

fn keyed(url: &str) -> Request<String> {
    Request::post(url).header("idempotency-key", "k").body(String::new()).unwrap()
}

fn reads_as_unsent(error: &dyn std::fmt::Debug) -> bool {
    ["refused", "Rejected"].iter().any(|word| format!("{error:?}").contains(word))
}

#[tokio::test]
async fn a_refused_retry_gives_the_outcome_of_the_attempt_that_got_through() {
    let protocol = Http::client().no_redirects();
    for response in [BUSY, CUT] {
        let (url, seen) = dying(response).await;
        let result = retry(protocol.clone()).layer(hyper_client()).oneshot(keyed(&url)).await;
        assert!(
            protocol.may_have_been_processed(&result) && !reads_as_unsent(&result),
            "{result:?}"
        );
        assert_eq!((result.is_ok(), seen.count()), (response == BUSY, 1));

        let (url, _) = dying(response).await;
        let result = retry(Http::client())
            .layer(reqwest_client())
            .oneshot(keyed(&url).try_into().unwrap())
            .await;
        assert!(!reads_as_unsent(&result), "{result:?}");

        let (url, _) = dying(response).await;
        let client = retry(Http::client()).detailed_errors().layer(own_client());
        let error: RetryError = client.oneshot(keyed(&url).try_into().unwrap()).await.unwrap_err();
        assert!(error.summary().may_have_been_processed() && error.summary().attempts() == 4);
        assert!(!reads_as_unsent(&error), "{error:?}");
    }
}

#[tokio::test]
async fn so_does_a_retry_that_an_open_circuit_rejects() {
    let (upstream, preset) = (Upstream::statuses(&[503]).await, presets::client());
    let handle = preset.handle();
    let policy = quick().on_retry(move |_| handle.force_open()).build().unwrap();
    let client = preset.policy(policy).layer(hyper_client());

    let result = send(&client, keyed(&upstream.url)).await;
    assert!(Http::client().may_have_been_processed(&result));
    assert_eq!(
        result.unwrap_err().source().unwrap().to_string(),
        "the request failed with status 503, and may have been processed"
    );

    let result = send(&client, keyed(&upstream.url)).await;
    assert!(!Http::client().may_have_been_processed(&result));
    assert!(Rejected::find(&*result.unwrap_err()).is_some() && upstream.seen.count() == 1);
}

#[tokio::test]
async fn so_does_a_move_to_a_member_that_is_down() {
    let (_port, closed) = closed_port();
    for (response, passes) in [(BUSY, 1), (BUSY, 4), (CUT, 1), (CUT, 4)] {
        let (url, _) = dying(response).await;
        let member =
            |url: &String| Member::new(url, EndpointLayer::new(url).unwrap().layer(own_client()));
        let preset = presets::client().policy(quick().max_attempts(passes).build().unwrap());
        let client = preset.failover([&url, &closed].map(member)).unwrap();
        let result = client.send(reqwest_request(Method::PUT, "http://any/")).await;
        assert!(
            Http::client().may_have_been_processed(&result) && !reads_as_unsent(&result),
            "{result:?}"
        );
    }
}

#[tokio::test]
async fn the_summary_of_a_429_tells_of_the_attempts_and_members_before_it() {
    for (first, expected) in [(503, true), (429, false)] {
        let upstream = Upstream::statuses(&[first, 429]).await;
        let result =
            retry(Http::client()).layer(hyper_client()).oneshot(keyed(&upstream.url)).await;
        assert_eq!(Http::client().may_have_been_processed(&result), expected);

        let upstream = Upstream::statuses(&[first, 429]).await;
        let member = |name| {
            Member::new(name, EndpointLayer::new(&upstream.url).unwrap().layer(own_client()))
        };
        let client =
            presets::client().policy(quick().build().unwrap()).failover(["a", "b"].map(member));
        let response =
            client.unwrap().send(reqwest_request(Method::PUT, "http://any/")).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), summary(&response).may_have_been_processed()),
            (429, expected)
        );
    }
}

#[tokio::test]
async fn a_retry_above_does_not_take_such_a_429_for_proof_nor_does_its_error() {
    let (upstream, protocol) =
        (Upstream::statuses(&[503, 429]).await, Http::client().no_redirects());
    let layers = (retry(protocol.clone()), retry(protocol.clone().generate_idempotency_keys()));
    let response =
        layers.layer(own_client()).oneshot(reqwest_request(Method::POST, &upstream.url)).await;
    assert_eq!(upstream.seen.count(), 4, "a further round would have had a new key");
    assert!(protocol.may_have_been_processed(&response.unwrap().error_for_status()));
}
