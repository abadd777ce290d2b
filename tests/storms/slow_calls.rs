//! The defaults with calls of a minute, callers who leave, and hours without a call.

use std::{ops::RangeInclusive, time::Duration};

use support::*;
use tower_keel_sim::Scenario;

use crate::{defaults, holds};

/// As a median of 11 seeds within 20 s, and on each within 60 s.
fn rejections_end_soon(scenario: Scenario, least_opened: usize) {
    let mut ends: Vec<_> = (1..=11).map(|seed| defaults(&scenario, seed)).collect();
    let opened = ends.iter().filter(|report| report.rejected() > 0).count();
    assert!(opened >= least_opened, "{scenario:?}: the circuit opened on {opened} seeds");
    ends.sort_by_key(|report| report.rejections_end());
    let (median, latest) = (ends[5].rejections_end(), ends[10].rejections_end());
    assert!(median <= secs(20) && latest <= secs(60), "{scenario:?}: {median:?}, {latest:?}");
}

fn with_leavers_and_errors(scenario: Scenario) -> [Scenario; 3] {
    [scenario.clone(), scenario.clone().leavers(0.2), scenario.fast_errors(0.2)]
}

fn seconds(least: u64, most: u64) -> RangeInclusive<Duration> {
    secs(least)..=secs(most)
}

#[test]
fn a_backend_that_answers_in_minutes_is_back_in_seconds() {
    // A watch that takes in the slow calls from before the outage may outlast it.
    for (lasting, least_opened) in [(60, 4), (300, 11)] {
        for scenario in with_leavers_and_errors(Scenario::slow_answers().lasting(secs(lasting))) {
            rejections_end_soon(scenario, least_opened);
        }
    }
}

#[test]
fn so_is_one_at_other_rates_and_latencies() {
    for (rate, latency) in [(1.0, seconds(300, 600)), (10.0, seconds(12, 20)), (5.0, seconds(2, 8))]
    {
        let scenario = Scenario::slow_answers().lasting(secs(300)).rate(rate).latency(latency);
        for scenario in with_leavers_and_errors(scenario) {
            rejections_end_soon(scenario, 11);
        }
    }
}

#[test]
fn impatient_callers_shut_nobody_out() {
    for latency in [seconds(5, 5), seconds(2, 3), seconds(20, 40)] {
        holds(Scenario::impatient_callers().latency(latency), |report| report.rejected() == 0);
    }
}

#[test]
fn an_outage_of_long_ago_costs_a_batch_nothing() {
    for idle in [60, 3600, 12 * 3600] {
        holds(Scenario::batch_after_idle(secs(idle)), |report| {
            report.calls() == 10_000 && report.success_rate() >= 0.999
        });
    }
}

#[test]
fn slow_calls_pay_for_their_own_retries() {
    for latency in [seconds(30, 30), seconds(11, 11), seconds(60, 600)] {
        holds(Scenario::slow_batch().latency(latency), |report| {
            report.success_rate() == 1.0 && report.load() == 1.05
        });
    }
}

#[test]
fn yet_slow_failures_get_no_more_retries_than_fast_ones() {
    for latency in [seconds(3, 3), seconds(11, 11), seconds(30, 30), seconds(1, 120)] {
        let scenario = Scenario::errors(0.5).rate(100.0).latency(latency).lasting(secs(300));
        holds(scenario, |report| (1.08..=1.12).contains(&report.load()));
    }
}
