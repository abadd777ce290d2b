//! Each rule that lets a request be repeated stops where its reason does.

use std::io::{self, ErrorKind};

use http::{Method, Request, Response};
use support::{server::*, *};
use tokio::time::sleep;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_keel::{
    BoxClient, DeadlineLayer, Member, find_error,
    http::{Http, RetryOptions},
    presets,
};
use tower_keel_sim::{Scripted, Step};

use crate::configured::config;

const CHAT: &str = "http://llm.test/v1/responses";

fn keyed<B>(mut request: Request<B>) -> Request<B> {
    request.headers_mut().insert("idempotency-key", "7".parse().unwrap());
    request
}

/// Always has this `outcome`, and counts its calls.
fn backend(
    outcome: Result<u16, ErrorKind>,
) -> (BoxClient<Request<String>, Response<String>>, Notes<()>) {
    let seen = Notes::default();
    let notes = seen.clone();
    let answer = service_fn(move |_| {
        notes.add(());
        let answer = |code| Response::builder().status(code).body(String::new()).unwrap();
        std::future::ready(outcome.map(answer).map_err(io::Error::from))
    });
    (BoxClient::new(answer), seen)
}

#[tokio::test(start_paused = true)]
async fn an_overdue_call_is_sent_to_another_member_only_if_that_is_safe() {
    let of = |method| request(method, "http://any/orders", String::new());
    for (call, is_shutting_down, copies) in [
        (of(Method::GET), false, 1),
        (of(Method::GET), true, 0),
        (of(Method::POST), false, 0),
        (keyed(of(Method::POST)), false, 0),
    ] {
        let ok = |time| Step::<_, Failure>::ok(Response::new(String::new())).after(time);
        let mut script = vec![ok(ms(10)); 20];
        script.push(ok(ms(9990)));
        let (primary, fallback) = (Scripted::new(script), Scripted::new([ok(ms(10))]));
        let members = [Member::new("a", primary), Member::new("b", fallback.clone()).priority(1)];
        let preset = presets::client();
        let client = DeadlineLayer::new(Http::client(), secs(10))
            .layer(preset.clone().failover(members).unwrap());
        for _ in 0..20 {
            send(&client, of(call.method().clone())).await.unwrap();
        }
        let stop = async {
            sleep(secs(1)).await;
            is_shutting_down.then(|| preset.handle().shutdown())
        };
        let case = format!("{call:?} {is_shutting_down}");
        assert!(tokio::join!(send(&client, call), stop).0.is_ok(), "{case}");
        assert_eq!(fallback.attempts(), copies, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_retries_off_a_write_that_may_have_been_redirected_does_not_move() {
    for (method, moves) in [(Method::GET, 1), (Method::PUT, 0)] {
        let ((down, _), (up, seen)) =
            (backend(Err(ErrorKind::ConnectionRefused)), backend(Ok(200)));
        let members = [Member::new("a", down), Member::new("b", up).priority(1)];
        let client = config("retry.enabled = false").to_layer(Http::client()).failover(members);
        _ = client.unwrap().send(request(method.clone(), "http://any/", String::new())).await;
        assert_eq!(seen.count(), moves, "{method}");
    }
}

#[tokio::test]
async fn a_handler_whose_own_connect_fails_is_not_taken_for_unsent() {
    let ((_socket, url), seen) = (closed_port(), Notes::default());
    let handler = service_fn(async |_| {
        seen.add(());
        own_client().oneshot(reqwest_request(Method::GET, &url)).await.map(|_| Response::new(()))
    });
    let server = retry(Http::server()).layer(handler);
    server.oneshot(request(Method::POST, "/orders", String::new())).await.unwrap_err();
    assert_eq!(seen.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_mark_of_a_shed_request_counts_only_on_a_503() {
    for (code, attempts) in [(503, 4), (500, 1), (504, 1)] {
        let marked = Response::builder().status(code).header("x-not-processed", "overloaded");
        let server = Scripted::<_, Failure>::new([Step::ok(marked.body(()).unwrap())]);
        let client = retry(Http::client()).layer(server.clone());
        client.oneshot(request(Method::POST, "http://any/", ())).await.unwrap();
        assert_eq!(server.attempts(), attempts, "{code}");
    }
}

#[tokio::test]
async fn a_429_that_has_become_an_error_does_not_hide_an_earlier_write() {
    for (method, shown) in [(Method::PUT, 503), (Method::GET, 429)] {
        let (upstream, http) = (Upstream::statuses(&[503, 429]).await, reqwest_client());
        let strict = service_fn(async |request| {
            Ok::<_, BoxError>(http.execute(request).await?.error_for_status()?)
        });
        let client = retry(Http::client().no_redirects()).layer(strict);
        let error = client.oneshot(reqwest_request(method, &upstream.url)).await.unwrap_err();
        assert_eq!(find_error::<reqwest::Error>(&*error).unwrap().status(), Some(status(shown)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_generation_is_held_to_two_attempts_only_by_timeouts_and_only_by_default() {
    let chat = |body: &str| request(Method::POST, CHAT, body.to_owned());
    let mut declared = chat("{}");
    declared.extensions_mut().insert(RetryOptions::new().idempotent());
    for (setting, call, outcome, attempts) in [
        ("", chat("{}"), Err(ErrorKind::TimedOut), 2),
        ("", chat("{}"), Err(ErrorKind::ConnectionReset), 4),
        ("", declared, Ok(504), 4),
        ("", keyed(chat(r#"{"background": true}"#)), Ok(500), 4),
        ("http.repeat_any_method = false", chat("{}"), Ok(500), 1),
    ] {
        let (provider, seen) = backend(outcome);
        let layer = config(&format!("http.llm = true\n{setting}")).to_layer(Http::llm());
        _ = layer.layer(provider).oneshot(call).await;
        assert_eq!(seen.count(), attempts, "{setting} {outcome:?}");
    }
}
