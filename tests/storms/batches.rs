//! The LLM preset sends batches under rate limits.

use std::time::Duration;

use support::*;
use tower_keel::{Rate, presets};
use tower_keel_sim::{Limit, Report, Scenario, Tells};

const MINUTE: Duration = secs(60);
const TELLS: [Tells; 3] = [Tells::Nothing, Tells::RetryAfter, Tells::Headers];

pub fn slowness(report: &Report) -> f64 {
    report.elapsed().div_duration_f64(report.shortest().unwrap())
}

/// None is lost, the time is within `slower` times the shortest, and at most this share is `throttled`.
fn gets_through(scenario: Scenario, slower: f64, throttled: f64) {
    let report = scenario.run(1, presets::llm).unwrap();
    let found = (slowness(&report), report.throttled() as f64 / report.calls() as f64);
    assert!(
        report.success_rate() == 1.0 && found.0 <= slower && found.1 <= throttled,
        "{scenario:?}: {report}, {found:?}"
    );
}

fn batches(limit: Limit) -> [Scenario; 3] {
    [32, 200, 2000].map(|workers| Scenario::batch(limit.clone(), workers, 2000))
}

#[test]
fn a_bucket_that_is_not_told_is_found() {
    for (size, tells) in [500, 8].into_iter().flat_map(|size| TELLS.map(|tells| (size, tells))) {
        for refusal_time in [ms(0), ms(20), ms(200)] {
            let limit =
                Limit::bucket(500, MINUTE, size).telling(tells).refusing_after(refusal_time);
            batches(limit).into_iter().for_each(|batch| gets_through(batch, 1.25, 0.05));
        }
    }
}

#[test]
fn so_is_a_window_and_a_limit_that_is_halved_and_then_doubled() {
    let changing = |limit: Limit| limit.changing(secs(60), 250).changing(secs(150), 1000);
    let window = Limit::window(500, MINUTE);
    let buckets = [500, 8].map(|size| changing(Limit::bucket(500, MINUTE, size)));
    for limit in [window.clone(), changing(window)].into_iter().chain(buckets) {
        for batch in TELLS.into_iter().flat_map(|tells| batches(limit.clone().telling(tells))) {
            gets_through(batch, 1.25, 0.15);
        }
    }
}

#[test]
fn so_are_other_limits_at_other_latencies() {
    for (limit, calls, latency) in [
        (Limit::bucket(500, MINUTE, 1), 2000, secs(1)..=secs(1)),
        (Limit::bucket(500, MINUTE, 8), 2000, secs(5)..=secs(30)),
        (Limit::bucket(60, MINUTE, 60), 400, ms(200)..=secs(3)),
        (Limit::bucket(3000, MINUTE, 8), 5000, ms(300)..=ms(300)),
        (Limit::bucket(12_000, MINUTE, 200), 12_000, ms(100)..=ms(100)),
        (Limit::window(500, MINUTE), 2000, secs(5)..=secs(30)),
        (Limit::window(100, secs(10)), 2000, secs(1)..=secs(1)),
    ] {
        for tells in TELLS {
            let batch = Scenario::batch(limit.clone().telling(tells), 200, calls);
            gets_through(batch.latency(latency.clone()), 1.25, 0.05);
        }
    }
}

#[test]
fn a_client_that_was_crowded_out_takes_the_limit_back() {
    // Headers would show that the queue can't be served in time.
    for tells in [Tells::Nothing, Tells::RetryAfter] {
        let limit = Limit::bucket(500, MINUTE, 8).changing(secs(30), 3).changing(secs(90), 500);
        gets_through(Scenario::batch(limit.telling(tells), 200, 2000), 1.25, 0.05);
    }
}

#[test]
fn clients_that_share_a_limit_lose_no_call() {
    for (size, tells) in [500, 8].into_iter().flat_map(|size| TELLS.map(|tells| (size, tells))) {
        // Of many, one may be crowded out, and the batch then waits for its calls.
        for (processes, workers, slower) in [(2, 200, 1.25), (2, 2000, 1.25), (5, 200, 2.5)] {
            let limit = Limit::bucket(500, MINUTE, size).telling(tells);
            gets_through(Scenario::batch(limit, workers, 2000).processes(processes), slower, 0.15);
        }
    }
}

#[test]
fn short_windows_take_the_preset_no_longer_than_a_plain_cooldown_may() {
    gets_through(Scenario::rate_limit(), 1.1, 0.05);
}

#[test]
fn headers_that_a_429_has_borne_out_spare_it_most_others() {
    for limit in [Limit::bucket(500, MINUTE, 500), Limit::window(500, MINUTE)] {
        let report = Scenario::batch(limit.telling(Tells::Headers), 200, 2000).run(1, presets::llm);
        let report = report.unwrap();
        assert!(
            report.throttled() <= 30 && slowness(&report) <= 1.05,
            "{report}, {}",
            report.throttled()
        );
    }
}

#[test]
fn a_given_rate_meets_no_429() {
    let preset = || presets::llm().rate(Rate::per_minute(500).unwrap());
    let limits = [500, 8, 1].map(|size| Limit::bucket(500, MINUTE, size));
    for limit in limits.into_iter().chain([Limit::window(500, MINUTE)]) {
        for batch in TELLS.into_iter().flat_map(|tells| batches(limit.clone().telling(tells))) {
            let report = batch.run(1, preset).unwrap();
            let in_time = report.elapsed() <= (4 * MINUTE).mul_f64(1.02);
            assert!(
                report.success_rate() == 1.0 && report.load() == 1.0 && in_time,
                "{batch:?}: {report}"
            );
        }
    }
}

#[test]
fn the_shortest_time_is_that_of_the_limit_or_of_the_workers() {
    for (limit, workers, seconds) in [
        (Limit::bucket(500, MINUTE, 500), 200, 181),
        (Limit::window(500, MINUTE), 2000, 181),
        (Limit::window(500, MINUTE).changing(secs(1), 1500), 2000, 61),
        (Limit::window(500, MINUTE), 4, 500),
    ] {
        let shortest = crate::bare(&Scenario::batch(limit, workers, 2000), 1).shortest().unwrap();
        assert!(shortest.abs_diff(secs(seconds)) < ms(1), "{shortest:?}");
    }
    for (limit, workers) in
        [(Limit::window(0, MINUTE), 1), (Limit::window(1, ms(0)), 1), (Limit::window(1, MINUTE), 0)]
    {
        assert!(Scenario::batch(limit, workers, 9).run(1, presets::llm).is_err());
    }
}
