//! One configuration, the default, meets all of these.

use std::time::Duration;

use support::*;
use tokio::time::Instant;
use tower_keel::{CircuitBreakerLayer, RetryBudgetLayer, RetryLayer, http::Http};
use tower_keel_sim::{Report, Scenario};

use crate::{bare, defaults, holds, seeds};

fn does_no_harm(scenario: Scenario, most_load: f64) {
    for seed in seeds() {
        let (ours, bare) = (defaults(&scenario, seed), bare(&scenario, seed));
        assert!(
            ours.success_rate() >= bare.success_rate() && ours.load() <= most_load,
            "{scenario:?}, seed {seed}: {ours}; bare {bare}"
        );
    }
}

fn recovers_within(limit: Duration) -> impl Fn(&Report) -> bool {
    move |report| report.recovery().is_some_and(|time| time <= limit)
}

/// When the default breaker first changed state, from the start of the run.
fn first_transition(scenario: &Scenario, seed: u64) -> Option<Duration> {
    let times = Notes::default();
    let stack = || {
        let (breaker, start, times) =
            (CircuitBreakerLayer::new(Http::client()), Instant::now(), times.clone());
        breaker.handle().on_transition(move |_| _ = times.add(start.elapsed()));
        (RetryBudgetLayer::default(), RetryLayer::new(Http::client()), breaker)
    };
    scenario.run(seed, stack).unwrap();
    times.all().first().copied()
}

#[test]
fn scattered_failures_are_hidden() {
    holds(Scenario::errors(0.05), |report| {
        report.success_rate() >= 0.9999 && report.load() <= 1.06
    });
}

#[test]
fn a_brownout_is_not_made_worse() {
    for share in [0.3, 0.5, 0.9] {
        does_no_harm(Scenario::errors(share), 1.12);
    }
}

#[test]
fn a_brownout_is_not_made_worse_at_low_rates() {
    for rate in [2.0, 5.0, 50.0] {
        for share in [0.3, 0.5, 0.7] {
            does_no_harm(Scenario::errors(share).rate(rate), 1.2 + 1.5 / rate);
        }
    }
}

#[test]
fn nor_on_average_is_a_light_load_that_mostly_fails() {
    let scenario = Scenario::errors(0.9).rate(50.0);
    let mean = (1..=20).map(|seed| defaults(&scenario, seed).success_rate()).sum::<f64>() / 20.0;
    assert!(mean >= 0.1, "{mean}");
}

#[test]
fn a_blip_is_ridden_out() {
    holds(Scenario::outage(ms(300)), |report| report.success_rate() >= 0.99);
}

#[test]
fn a_dead_backend_is_shed_and_found_again() {
    holds(Scenario::outage(secs(60)), |report| {
        report.load() <= 0.05 && recovers_within(secs(5))(report)
    });
    for (rate, duration) in [(20.0, 60), (200.0, 5), (50.0, 600)] {
        holds(Scenario::outage(secs(duration)).rate(rate), recovers_within(secs(5)));
    }
}

#[test]
fn a_metastable_overload_is_escaped() {
    holds(Scenario::overload(), recovers_within(secs(10)));
    holds(Scenario::overload().cache_hits(0.02), recovers_within(secs(10)));
}

#[test]
fn so_is_one_after_a_shorter_or_longer_pause() {
    holds(Scenario::overload().lasting(secs(2)), recovers_within(secs(10)));
    holds(Scenario::overload().lasting(secs(60)).rate(250.0), recovers_within(secs(10)));
}

#[test]
fn a_rare_call_is_always_retried() {
    holds(Scenario::rare_calls(), |report| report.success_rate() == 1.0);
}

#[test]
fn a_hang_under_an_outer_timeout_opens_the_breaker_within_6_seconds() {
    for seed in seeds() {
        let opened = first_transition(&Scenario::hang().lasting(secs(10)), seed).unwrap();
        assert!((secs(10)..=secs(16)).contains(&opened), "seed {seed}: {opened:?}");
    }
}

#[test]
fn fast_failures_among_slow_successes_leave_the_breaker_closed() {
    for seed in seeds() {
        assert_eq!(first_transition(&Scenario::slow_successes(), seed), None, "seed {seed}");
    }
}
