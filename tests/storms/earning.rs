//! A budget in which a retry that succeeds earns another.

use tower_keel::{CircuitBreakerLayer, RetryBudget, RetryBudgetLayer, RetryLayer, http::Http};
use tower_keel_sim::{Report, Scenario};

use crate::seeds;

fn holds(scenario: Scenario, target: impl Fn(&Report) -> bool) {
    let stack = || {
        let budget = RetryBudget::ratio(0.1).success_earns_retry().build().unwrap();
        let breaker = CircuitBreakerLayer::new(Http::client());
        (RetryBudgetLayer::new(budget), RetryLayer::new(Http::client()), breaker)
    };
    for seed in seeds() {
        let report = scenario.run(seed, stack).unwrap();
        assert!(target(&report), "{scenario:?}, seed {seed}: {report}");
    }
}

#[test]
fn a_brownout_is_mostly_hidden() {
    holds(Scenario::errors(0.15).rate(50.0), |report| report.success_rate() >= 0.995);
    holds(Scenario::errors(0.3).rate(50.0), |report| report.success_rate() >= 0.93);
}

#[test]
fn a_server_that_sheds_load_gets_little_more() {
    holds(Scenario::load_shedding(), |report| report.load() <= 1.22);
}

#[test]
fn calls_that_always_fail_earn_nothing() {
    holds(Scenario::doomed_calls(0.3), |report| {
        report.load() <= 1.12 && (report.success_rate() - 0.7).abs() < 0.001
    });
}

#[test]
fn a_dead_backend_is_still_shed() {
    holds(Scenario::outage(support::secs(60)), |report| report.load() <= 0.05);
}

#[test]
fn a_metastable_overload_is_still_escaped() {
    holds(Scenario::overload(), |report| {
        report.recovery().is_some_and(|time| time.as_secs() <= 10)
    });
}
