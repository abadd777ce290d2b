//! What the LLM preset repeats, and how often that can be billed.

use std::future::pending;

use axum::Router;
use http::Method;
use support::{server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{
    Member, Stack,
    http::{BufferResponseLayer, EndpointLayer, Http, ReqwestClient},
    presets,
};

const HANG: u16 = 0;

fn preset() -> Stack<Http, BufferResponseLayer> {
    presets::llm().policy(quick().build().unwrap())
}

#[tokio::test]
async fn only_a_post_that_generates_is_repeated_once_it_may_have_been_processed() {
    for (path, code, attempts) in [
        ("/v1/chat/completions", 500, 4),
        ("/v1/messages?beta=true", 529, 4),
        ("/v1beta/models/gemini:generateContent", 503, 4),
        ("/v1/batches", 500, 1),
        ("/v1/messages/batches", 529, 1),
        ("/v1/files", 503, 1),
        ("/v1/fine_tuning/jobs", 409, 1),
        ("/v1/files", 429, 4),
    ] {
        let upstream = Upstream::statuses(&[code]).await;
        let request = reqwest_request(Method::POST, &format!("{}{path}", upstream.url));
        preset().layer(own_client()).oneshot(request).await.unwrap();
        assert_eq!(upstream.seen.count(), attempts, "{path} {code}");
    }
}

#[tokio::test]
async fn a_response_in_the_background_is_a_job_and_is_not_repeated() {
    for (body, attempts) in [
        (r#"{"model": "m", "background" : true}"#, 1),
        (r#"{"background": false}"#, 4),
        (r#"{"metadata": {"background": true}, "input": "background"}"#, 4),
    ] {
        let upstream = Upstream::statuses(&[500]).await;
        let url = format!("{}/v1/responses", upstream.url);
        let post = || request(Method::POST, &url, body.to_owned());
        preset().layer(hyper_client()).oneshot(post()).await.unwrap();
        preset().layer(own_client()).oneshot(post().try_into().unwrap()).await.unwrap();
        assert_eq!(upstream.seen.count(), 2 * attempts, "{body}");
    }
}

#[tokio::test]
async fn after_a_timeout_one_more_attempt_may_be_billed_over_all_members() {
    let scripts: [(&[u16], usize); 6] = [
        (&[HANG], 2),
        (&[504], 2),
        (&[HANG, 500], 2),
        (&[500, 500, HANG], 4),
        (&[HANG, 429, HANG], 3),
        (&[HANG, 200], 2),
    ];
    for (script, expected) in scripts {
        for (members, is_reqwests_timeout) in
            [(0, false), (0, true), (1, false), (3, false), (3, true)]
        {
            let seen = Notes::default();
            let notes = seen.clone();
            let provider = async move || match script[notes.add(()).min(script.len()) - 1] {
                HANG => {
                    skip(secs(601)).await;
                    pending().await
                }
                code => status(code),
            };
            let url = serve(Router::new().fallback(provider)).await;
            let (preset, builder) = (preset(), reqwest_builder());
            let builder = if is_reqwests_timeout { builder.timeout(secs(60)) } else { builder };
            let client = ReqwestClient::from_builder(builder).unwrap();
            let request = reqwest_request(Method::POST, &format!("{url}/v1/responses"));
            let member = |at: usize| {
                Member::new(at.to_string(), EndpointLayer::new(&url).unwrap().layer(client.clone()))
            };
            _ = match members {
                0 => preset.layer(client.clone()).oneshot(request).await,
                _ => preset.failover((0..members).map(member)).unwrap().send(request).await,
            };
            assert_eq!(seen.count(), expected, "{script:?} over {members} members");
        }
    }
}
