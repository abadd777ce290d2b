//! Five tiers that each retry.

use std::convert::Infallible;

use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use support::*;
use tower::{Layer, ServiceExt, util::BoxCloneService};
use tower_keel::{NoRetrySignalLayer, RetryLayer, RetryPolicy, http::Http};
use tower_keel_sim::{FaultLayer, Scripted, Step};

type Tier = BoxCloneService<Request<()>, Response<()>, Infallible>;

/// A server that calls `beneath` with 4 attempts, and makes a new 502 of any failure.
fn tier(beneath: Tier, signal: bool) -> Tier {
    let client = RetryLayer::new(Http::client())
        .policy(RetryPolicy::builder().seed(1).build().unwrap())
        .layer(beneath);
    let handler =
        client.map_response(|response: Response<()>| answer(response.status().is_success()));
    if signal {
        Tier::new(NoRetrySignalLayer::new(Http::server()).layer(handler))
    } else {
        Tier::new(handler)
    }
}

fn answer(ok: bool) -> Response<()> {
    Response::builder()
        .status(if ok { StatusCode::OK } else { StatusCode::BAD_GATEWAY })
        .body(())
        .unwrap()
}

fn five_tiers(leaf: Tier, signal: bool) -> Tier {
    (0..5).fold(leaf, |beneath, _| tier(beneath, signal))
}

#[tokio::test(start_paused = true)]
async fn the_signal_turns_1024_attempts_at_a_dead_leaf_into_4() {
    for (signal, attempts) in [(false, 1024), (true, 4)] {
        let leaf = Scripted::from_fn(|_| Step::ok(answer(false)));
        let response =
            five_tiers(Tier::new(leaf.clone()), signal).oneshot(Request::new(())).await.unwrap();
        assert_eq!(
            (leaf.attempts(), response.headers().contains_key("x-should-retry")),
            (attempts, signal)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_leaf_that_fails_now_and_then_is_still_hidden() {
    let leaf = FaultLayer::new(1).errors(0.05).unwrap().layer(Scripted::failing(0));
    let leaf = tower::service_fn(move |_| {
        leaf.clone().oneshot(()).map(|result| Ok(answer(result.is_ok())))
    });
    let top = five_tiers(Tier::new(leaf), true);
    let mut successes = 0;
    for _ in 0..5000 {
        successes += u32::from(send(&top, Request::new(())).await.unwrap().status().is_success());
    }
    assert!(successes >= 4995, "{successes}");
}
