//! Wrong settings are errors that name the setting.

use support::*;
use tower_keel::{CircuitBreaker, ConfigError, Jitter, RetryBudget, RetryPolicy, Window};

fn refused<T>(result: Result<T, ConfigError>) -> ConfigError {
    result.err().expect("a wrong setting was accepted")
}

#[test]
fn an_error_names_the_setting_its_value_and_the_range() {
    let error = refused(RetryPolicy::builder().base_delay(secs(40)).build());
    assert_eq!(error.to_string(), "`base_delay` is 40s, but must be at most `max_delay` (30s)");
}

#[test]
fn wrong_retry_settings_are_refused() {
    let policy = RetryPolicy::builder;
    for (setting, builder) in [
        ("max_attempts", policy().max_attempts(0)),
        ("max_elapsed", policy().max_elapsed(secs(0))),
        ("factor", policy().factor(0.5)),
        ("factor", policy().factor(f64::NAN)),
        ("factor", policy().factor(f64::INFINITY)),
        ("min_delay", policy().min_delay(secs(31))),
        ("fixed_delay", policy().fixed_delay(secs(2)).max_delay(secs(1))),
        ("jitter", policy().jitter(Jitter::Proportional(0.0))),
        ("jitter", policy().jitter(Jitter::Proportional(1.1))),
        ("jitter", policy().jitter(Jitter::Proportional(f64::NAN))),
    ] {
        assert_eq!(refused(builder.build()).setting(), setting);
    }
}

#[test]
fn wrong_breaker_settings_are_refused() {
    let breaker = CircuitBreaker::builder;
    for (setting, builder) in [
        ("outage", breaker().outage(0.0, secs(1), 1)),
        ("outage", breaker().outage(0.5, secs(0), 1)),
        ("outage", breaker().outage(0.5, secs(1), 0)),
        ("consecutive_failures", breaker().consecutive_failures(0)),
        ("failure_rate", breaker().failure_rate(50.0, Window::Calls(10), 1)),
        ("failure_rate", breaker().failure_rate(f64::NAN, Window::Calls(10), 1)),
        ("failure_rate", breaker().failure_rate(0.5, Window::Calls(10), 11)),
        ("failure_rate", breaker().failure_rate(0.5, Window::Calls(u32::MAX), 1)),
        ("failure_rate", breaker().failure_rate(0.5, Window::Time(secs(0)), 1)),
        ("slow_call_rate", breaker().slow_call_rate(secs(0), 0.5, Window::Calls(10), 1)),
        ("slow_call_rate", breaker().slow_call_rate(secs(1), 0.5, Window::Calls(0), 1)),
        ("open_for", breaker().open_for(secs(0))),
        ("open_for_growing", breaker().open_for_growing(secs(2), secs(1))),
        ("probes", breaker().probes(0)),
        ("probe_timeout", breaker().probe_timeout(secs(0))),
        ("abandoned_after", breaker().abandoned_after(secs(0))),
        ("max_keys", breaker().max_keys(0)),
    ] {
        assert_eq!(refused(builder.build()).setting(), setting);
    }
}

#[test]
fn wrong_budget_settings_are_refused() {
    let bucket = || RetryBudget::token_bucket(10.0);
    for (setting, result) in [
        ("ratio", RetryBudget::ratio(-0.1).build()),
        ("ratio", RetryBudget::ratio(f64::NAN).build()),
        ("window", RetryBudget::ratio(0.1).window(secs(0)).build()),
        ("max_keys", RetryBudget::ratio(0.1).max_keys(0).build()),
        ("capacity", RetryBudget::token_bucket(0.0).build()),
        ("capacity", RetryBudget::token_bucket(f64::INFINITY).build()),
        ("retry_cost", bucket().retry_cost(11.0).build()),
        ("retry_cost", bucket().retry_cost(0.0).build()),
        ("failure_cost", bucket().failure_cost(-1.0).build()),
        ("success_refill", bucket().success_refill(0.0001).build()),
        ("threshold", bucket().threshold(10.0).build()),
    ] {
        assert_eq!(refused(result).setting(), setting);
    }
}
