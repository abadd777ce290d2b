//! Scenarios that take a cooldown or a hedge.

use std::time::Duration;

use http::{Request, Response};
use support::*;
use tokio::time::Instant;
use tower::{ServiceBuilder, layer::util::Identity};
use tower_keel::{
    CircuitBreakerLayer, CooldownLayer, HedgeLayer, RetryBudgetLayer, RetryLayer, http::Http,
};
use tower_keel_sim::Scenario;

use crate::{bare, seeds};

#[test]
fn a_cooldown_gets_every_call_through_a_rate_limit_and_sends_none_into_a_wait() {
    for seed in seeds() {
        let (sent, waits) = (Notes::default(), Notes::default());
        let stack = || {
            let (sent, waits) = (sent.clone(), waits.clone());
            ServiceBuilder::new()
                .layer(RetryBudgetLayer::default())
                .layer(RetryLayer::new(Http::client()))
                .layer(CooldownLayer::new(Http::client()))
                .layer(CircuitBreakerLayer::new(Http::client()))
                // Both lists are in the order of events, since those in one instant have one too.
                .map_request(move |request: Request<String>| {
                    sent.add((Instant::now(), waits.all().into_iter().max()));
                    request
                })
        };
        let announced = waits.clone();
        let note_wait = move |response: Response<String>| {
            if let Some(wait) = response.headers().get("retry-after") {
                announced.add(Instant::now() + secs(wait.to_str().unwrap().parse().unwrap()));
            }
            response
        };
        let report =
            Scenario::rate_limit().run(seed, || stack().map_response(note_wait.clone())).unwrap();

        // The tenth window opens at 45 s, and its 100 calls take two rounds of 10 ms.
        assert!(
            report.success_rate() == 1.0 && report.elapsed() <= ms(45_020).mul_f64(1.1),
            "seed {seed}: {report} in {:?}",
            report.elapsed()
        );

        let into_a_wait =
            sent.all().iter().filter(|&&(at, wait_ends)| Some(at) < wait_ends).count();
        assert!(waits.count() > 0 && into_a_wait == 0, "seed {seed}: {into_a_wait}");
    }
}

fn hedged(delay: Duration) -> (RetryBudgetLayer, RetryLayer<Http>, HedgeLayer<Http>) {
    (
        RetryBudgetLayer::default(),
        RetryLayer::new(Http::client()),
        HedgeLayer::new(Http::client(), delay),
    )
}

#[test]
fn hedging_cuts_the_tail_twentyfold_for_little_load() {
    for seed in seeds() {
        let scenario = Scenario::slow_tail().lasting(secs(20));
        let report = scenario
            .run(seed, || (hedged(ms(10)), CircuitBreakerLayer::new(Http::client())))
            .unwrap();
        assert!(
            report.latency(0.999) * 20 <= bare(&scenario, seed).latency(0.999)
                && report.load() <= 1.05,
            "{report}"
        );
    }
}

#[test]
fn in_an_outage_hedges_and_retries_together_stay_inside_the_budget() {
    for seed in seeds() {
        // With no breaker, so that the budget is all that holds them back.
        for scenario in [Scenario::errors(1.0), Scenario::hang()] {
            let report =
                scenario.rate(200.0).run(seed, || (hedged(ms(5)), Identity::new())).unwrap();
            assert!((1.08..=1.13).contains(&report.load()), "{report}");
        }
    }
}
