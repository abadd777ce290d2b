//! Under a preset or a config, no attempt waits for ever.

use std::time::Duration;

use http::{Request, Response};
use support::{stacks::*, *};
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_keel::{DeadlineExceeded, DeadlineLayer, Member, http::Http, presets};
use tower_keel_sim::{Scripted, Step};

use crate::config::config;

type Client = Boxed<Request<()>, Response<String>>;

fn hanging() -> Client {
    boxed(Scripted::<Response<String>, Failure>::from_fn(|_| Step::hang()))
}

/// How long a POST, which is sent once, takes to time out.
async fn time<Res>(client: Boxed<Request<()>, Res>) -> Duration {
    let start = Instant::now();
    let error = client.oneshot(Request::post("http://a/").body(()).unwrap()).await.err().unwrap();
    assert!(error.is::<DeadlineExceeded>());
    start.elapsed()
}

fn file(text: &str) -> Client {
    boxed(config(text).to_layer(Http::client()).layer(hanging()))
}

#[tokio::test(start_paused = true)]
async fn the_default_is_ten_minutes() {
    let members = || [Member::new("a", hanging())];
    let times = [
        time(boxed(presets::client().layer(hanging()))).await,
        time(boxed(presets::client().protocol(Http::client()).layer(hanging()))).await,
        time(boxed(presets::client().failover(members()).unwrap())).await,
        time(boxed(presets::llm().layer(hanging()))).await,
        time(boxed(presets::llm().failover(members()).unwrap())).await,
        time(file("")).await,
        time(boxed(config("").to_layer(Http::client()).failover(members()).unwrap())).await,
    ];
    assert_eq!(times, [secs(600); 7]);
}

#[tokio::test(start_paused = true)]
async fn any_other_setting_replaces_it_whether_shorter_or_longer() {
    for limit in [secs(5), secs(3600)] {
        let deadline = DeadlineLayer::new(Http::client(), limit);
        let times = [
            time(boxed(presets::client().attempt_timeout(limit).layer(hanging()))).await,
            time(boxed((&deadline, presets::client()).layer(hanging()))).await,
            time(boxed((presets::client(), &deadline).layer(hanging()))).await,
            time(file(&format!("deadline.attempt = '{limit:?}'"))).await,
            time(file(&format!("deadline.call = '{limit:?}'"))).await,
            time(boxed(
                config("").or_attempt_deadline(limit).to_layer(Http::client()).layer(hanging()),
            ))
            .await,
        ];
        assert_eq!(times, [limit; 6]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_runs_into_it_is_retried_and_the_server_is_told_of_no_deadline() {
    let backend = Scripted::<_, Failure>::new([Step::hang(), Step::ok(Response::new(()))]);
    let told = |request: Request<()>| {
        assert!(request.headers().is_empty());
        request
    };
    let protocol = Http::client().deadline_header("x-left".parse().unwrap());
    let client = presets::client().protocol(protocol).layer(backend.clone().map_request(told));
    client.oneshot(Request::new(())).await.unwrap();
    assert_eq!(backend.attempts(), 2);
}
