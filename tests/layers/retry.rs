use std::{collections::HashSet, error::Error, sync::Arc, time::Duration};

use support::*;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_keel::{
    AnyError, Jitter, LongHint, RetryLayer, RetryPolicy, RetryPolicyBuilder, StopReason, Verdict,
    classify_fn,
};
use tower_keel_sim::{Fault, Scripted, Step};

/// The delays of one call, and why it stopped.
async fn run(
    policy: RetryPolicyBuilder,
    script: impl IntoIterator<Item = Play>,
) -> (Vec<Duration>, StopReason) {
    let (policy, reasons) = with_reasons(policy);
    let backend = Scripted::new(script);
    let _ = RetryLayer::new(as_told()).policy(policy).layer(backend.clone()).oneshot(()).await;
    (backend.gaps(), reasons.all()[0])
}

fn hinted(wait: Duration) -> Play {
    fail(Verdict::throttled().with_hint(wait))
}

#[tokio::test(start_paused = true)]
async fn the_default_makes_four_attempts_and_returns_the_last_error() {
    let backend = Scripted::from_fn(Step::<(), usize>::err);
    assert_eq!(RetryLayer::new(AnyError).layer(backend).oneshot(()).await, Err(4));
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_up_to_the_cap() {
    let policy = RetryPolicy::builder().max_attempts(8).base_delay(secs(1)).jitter(Jitter::None);
    let expected = [1, 2, 4, 8, 16, 30, 30].map(secs).to_vec();
    assert_eq!(run(policy, [FAIL]).await, (expected, StopReason::Exhausted));
}

#[tokio::test(start_paused = true)]
async fn factor_and_floor_shape_the_backoff() {
    let policy = RetryPolicy::builder().base_delay(secs(1)).factor(3.0).min_delay(secs(2));
    assert_eq!(run(policy.jitter(Jitter::None), [FAIL]).await.0, [2, 3, 9].map(secs));
}

#[tokio::test(start_paused = true)]
async fn fixed_and_custom_delays_are_exact_until_a_cap_is_set() {
    assert_eq!(run(RetryPolicy::builder().fixed_delay(secs(45)), [FAIL]).await.0, [secs(45); 3]);
    let linear = RetryPolicy::builder().custom_delay(|retry| secs(20) * retry);
    assert_eq!(run(linear.clone(), [FAIL]).await.0, [20, 40, 60].map(secs));
    assert_eq!(run(linear.max_delay(secs(50)), [FAIL]).await.0, [20, 40, 50].map(secs));
}

#[tokio::test(start_paused = true)]
async fn decorrelated_delays_grow_from_the_previous_one() {
    let policy = RetryPolicy::builder().max_attempts(200).jitter(Jitter::Decorrelated).seed(1);
    let (gaps, _) = run(policy, [FAIL]).await;
    assert!(gaps.windows(2).all(|pair| pair[1] <= pair[0] * 3 && pair[1] >= ms(500)));
    assert!((secs(24)..=secs(30)).contains(gaps.iter().max().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn presets_keep_to_their_attempts_and_range() {
    let presets = [
        (RetryPolicy::light(), 2, 1, 10),
        (RetryPolicy::standard(), 4, 1, 30),
        (RetryPolicy::aggressive(), 5, 2, 60),
    ];
    for (preset, attempts, floor, cap) in presets {
        assert_eq!(run(preset.to_builder().seed(1), [FAIL]).await.0.len() + 1, attempts);
        let (gaps, _) = run(preset.to_builder().seed(1).max_attempts(200), [FAIL]).await;
        assert!(gaps.iter().all(|gap| (secs(floor)..=secs(cap)).contains(gap)));
        assert!(*gaps.iter().max().unwrap() > secs(cap).mul_f64(0.9));
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_differs_between_calls_and_clones_and_repeats_with_the_seed() {
    async fn first_delays(seed: u64) -> Vec<Duration> {
        let policy = RetryPolicy::aggressive().to_builder().seed(seed).build().unwrap();
        let layer = RetryLayer::new(AnyError).policy(policy);
        let mut delays = Vec::new();
        for _ in 0..10 {
            let backend = Scripted::failing(1);
            layer.clone().layer(backend.clone()).oneshot(()).await.unwrap();
            delays.extend(backend.gaps());
        }
        delays
    }
    let delays = first_delays(1).await;
    assert_eq!(delays.iter().collect::<HashSet<_>>().len(), 10);
    assert_eq!(delays, first_delays(1).await);
    assert_ne!(delays, first_delays(2).await);
}

#[tokio::test(start_paused = true)]
async fn no_sleep_begins_that_would_end_past_the_elapsed_limit() {
    let start = Instant::now();
    let policy = RetryPolicy::builder().max_attempts(99).fixed_delay(secs(3)).max_elapsed(secs(11));
    assert_eq!(run(policy, [FAIL.after(secs(1))]).await, (vec![secs(4); 2], StopReason::Deadline));
    assert_eq!(start.elapsed(), secs(9));
}

#[tokio::test(start_paused = true)]
async fn only_retryable_verdicts_are_retried() {
    for verdict in [Verdict::permanent(), Verdict::local(), Verdict::broken()] {
        assert_eq!(run(quick(), [fail(verdict)]).await, (vec![], StopReason::NotRetryable));
    }
    for verdict in [Verdict::throttled(), Verdict::unsent(), Verdict::transient()] {
        assert_eq!(run(quick(), [fail(verdict), OK]).await, (vec![ms(1)], StopReason::Succeeded));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_can_be_retried_and_carry_a_hint() {
    let backend = Scripted::<_, Fault>::new([Step::ok("pending"), Step::ok("done")]);
    let protocol = classify_fn(|result| match result {
        Ok("pending") => Verdict::throttled().with_hint(secs(5)),
        _ => Verdict::success(),
    });
    let service = RetryLayer::new(protocol).policy(quick().build().unwrap()).layer(backend.clone());
    assert_eq!(service.oneshot(()).await, Ok("done"));
    assert_eq!(backend.gaps(), [secs(5)]);
}

#[tokio::test(start_paused = true)]
async fn callers_given_one_hint_wake_spread_out_and_none_early() {
    let (gaps, _) = run(
        RetryPolicy::builder().max_delay(secs(1)).max_attempts(200).seed(1),
        [hinted(secs(10))],
    )
    .await;
    assert!((secs(10)..ms(10_100)).contains(gaps.iter().min().unwrap()));
    assert!((ms(11_900)..=secs(12)).contains(gaps.iter().max().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn the_spread_of_a_hint_stays_within_the_elapsed_limit() {
    let policy = RetryPolicy::builder().max_elapsed(ms(10_001)).seed(1);
    assert_eq!(run(policy, [hinted(secs(10)), OK]).await.1, StopReason::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_backoff_longer_than_the_hint_wins() {
    assert_eq!(run(quick().fixed_delay(secs(9)), [hinted(secs(2)), OK]).await.0, [secs(9)]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_above_the_limit_ends_the_call_at_once_or_waits_the_limit() {
    let start = Instant::now();
    for hint in [ms(60_001), Duration::MAX] {
        assert_eq!(run(quick(), [hinted(hint)]).await, (vec![], StopReason::HintTooLong));
    }
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert_eq!(run(quick(), [hinted(secs(60)), OK]).await.0, [secs(60)]);

    let patient = quick().max_hint(secs(5)).long_hint(LongHint::WaitLimit);
    assert_eq!(run(patient, [hinted(Duration::MAX), OK]).await.0, [secs(5)]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_settings_overflow_nothing() {
    let policy = quick()
        .fixed_delay(Duration::MAX)
        .max_hint(Duration::MAX)
        .jitter(Jitter::Proportional(1.0))
        .seed(1);
    assert!(
        tokio::time::timeout(secs(3600), run(policy.clone(), [hinted(Duration::MAX)]))
            .await
            .is_err()
    );
    assert_eq!(
        run(policy.max_elapsed(Duration::MAX), [hinted(Duration::MAX)]).await.1,
        StopReason::Deadline
    );
}

#[tokio::test(start_paused = true)]
async fn the_outcome_is_released_before_the_sleep() {
    let connection = Arc::new(());
    let pinned = Arc::downgrade(&connection);
    let backend = Scripted::from_fn(move |_| Step::<(), _>::err(pinned.upgrade()));
    let policy = quick().fixed_delay(secs(2)).build().unwrap();
    tokio::spawn(RetryLayer::new(AnyError).policy(policy).layer(backend.clone()).oneshot(()));
    sleep(secs(1)).await;
    assert_eq!((backend.attempts(), Arc::strong_count(&connection)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_detailed_error_has_the_attempts_the_reason_and_the_original() {
    let layer = RetryLayer::new(AnyError).policy(quick().build().unwrap()).detailed_errors();
    let error = layer.layer(Scripted::failing(9)).oneshot(()).await.unwrap_err();
    assert_eq!(
        (error.summary().attempts(), error.summary().reason(), error.summary().waited()),
        (4, StopReason::Exhausted, ms(3))
    );
    assert_eq!(error.to_string(), format!("simulated failure; {}", error.summary()));
    assert!(error.source().unwrap().is::<Fault>());
    assert!(error.into_source().is::<Fault>());
}

#[tokio::test(start_paused = true)]
async fn a_single_attempt_is_exhausted_and_copies_nothing() {
    struct Precious;
    impl Clone for Precious {
        fn clone(&self) -> Self {
            panic!("copied a request that can't be retried")
        }
    }
    let (policy, reasons) = with_reasons(quick().max_attempts(1));
    let service = RetryLayer::new(AnyError).policy(policy).layer(Scripted::failing(1));
    assert_eq!(service.oneshot(Precious).await, Err(Fault));
    assert_eq!(reasons.all(), [StopReason::Exhausted]);
}

#[tokio::test(start_paused = true)]
async fn a_cause_is_only_a_label() {
    use http::{Request, Response};
    use tower_keel::{Cause, http::Http};

    let conflict = Cause::new("status").with_code(409);
    for (status, cause, attempts) in [(409, Cause::new("in progress"), 4), (400, conflict, 1)] {
        let protocol =
            Http::client().classify_response(move |_, verdict| verdict.with_cause(cause));
        let response = Response::builder().status(status).body(()).unwrap();
        let backend = Scripted::<_, Failure>::new([tower_keel_sim::Step::ok(response)]);
        let request = Request::post("/").header("idempotency-key", "k").body(()).unwrap();
        server::retry(protocol).layer(backend.clone()).oneshot(request).await.unwrap();
        assert_eq!(backend.attempts(), attempts);
    }
}
