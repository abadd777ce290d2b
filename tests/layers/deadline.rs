use futures_util::FutureExt;
use support::*;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, CooldownLayer, DeadlineExceeded,
    DeadlineLayer, Rejected, Retrier, RetryLayer, StopReason, Verdict, apart,
};
use tower_keel_sim::Scripted;

fn every_second() -> RetryLayer<AsTold> {
    RetryLayer::new(as_told())
        .policy(quick().max_attempts(99).fixed_delay(secs(1)).build().unwrap())
}

#[tokio::test(start_paused = true)]
async fn outside_the_retry_it_bounds_the_whole_call() {
    let (start, backend) = (Instant::now(), Scripted::new([FAIL, HANG]));
    let service = (DeadlineLayer::new(as_told(), secs(5)), every_second()).layer(backend.clone());
    assert!(service.oneshot(()).await.unwrap_err().is::<DeadlineExceeded>());
    assert_eq!((start.elapsed(), backend.attempts()), (secs(5), 2));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_it_cuts_off_has_given_up_and_was_not_cancelled() {
    let (policy, reasons) = with_reasons(quick());
    (DeadlineLayer::new(as_told(), secs(5)), every_second().policy(policy))
        .layer(puppet())
        .oneshot(HANG)
        .await
        .unwrap_err();
    assert_eq!(reasons.all(), [tower_keel::StopReason::Deadline]);
}

#[tokio::test(start_paused = true)]
async fn inside_the_retry_it_bounds_one_attempt() {
    let backend = Scripted::new([HANG, OK]);
    (every_second(), DeadlineLayer::new(as_told(), secs(5)))
        .layer(backend.clone())
        .oneshot(())
        .await
        .unwrap();
    assert_eq!(backend.gaps(), [secs(6)]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_beneath_returns_the_real_failure_rather_than_sleep_up_to_it() {
    for limit in [ms(2500), secs(3)] {
        let start = Instant::now();
        let outer = (DeadlineLayer::new(as_told(), limit), DeadlineLayer::new(as_told(), secs(60)));
        assert!(
            (outer, every_second())
                .layer(puppet())
                .oneshot(FAIL)
                .await
                .unwrap_err()
                .is::<Failure>()
        );
        assert_eq!(start.elapsed(), secs(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cooldown_beneath_refuses_to_wait_up_to_it() {
    let service =
        (DeadlineLayer::new(as_told(), secs(5)), CooldownLayer::new(as_told())).layer(puppet());
    confirm(&service, fail(Verdict::throttled().with_hint(secs(5)))).await;
    assert!(send(&service, OK).await.unwrap_err().is::<Rejected>());
}

#[tokio::test(start_paused = true)]
async fn however_short_it_is_a_breaker_on_either_side_counts_a_failure() {
    let [above, beneath] = [(); 2].map(|()| CircuitBreaker::classic(1, secs(9), 1).unwrap());
    let guard = |breaker| CircuitBreakerLayer::new(as_told()).breaker(breaker);
    let service = (
        guard(above.clone()),
        DeadlineLayer::new(as_told(), ms(5)),
        every_second(),
        guard(beneath.clone()),
    )
        .layer(puppet());
    service.oneshot(HANG).await.unwrap_err();
    assert_eq!([above.state(), beneath.state()], [CircuitState::Open; 2]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_limit_overflows_nothing() {
    DeadlineLayer::new(as_told(), std::time::Duration::MAX)
        .layer(puppet())
        .oneshot(OK.after(secs(9)))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_a_hook_or_listener_are_apart_from_a_deadline_that_has_expired() {
    let attempts = Notes::default();
    let notes = attempts.clone();
    let own_call = move || {
        let retrier = Retrier::new(as_told()).policy(quick().fixed_delay(secs(0)).build().unwrap());
        let fail = || Err::<(), _>(Failure(Verdict::transient()));
        notes.add(retrier.detailed_errors().run_blocking(fail).unwrap_err().summary().attempts());
    };
    let [on_finish, listener, delay] = [(); 3].map(|()| own_call.clone());
    let breaker = CircuitBreaker::classic(1, secs(9), 1).unwrap();
    breaker.on_transition(move |_| listener());
    let deadline = || DeadlineLayer::new(as_told(), secs(1));

    let retry = every_second().policy(quick().on_finish(move |_| on_finish()).build().unwrap());
    let guard = CircuitBreakerLayer::new(as_told()).breaker(breaker);
    (deadline(), retry, guard).layer(puppet()).oneshot(HANG).await.unwrap_err();
    let retry =
        every_second().policy(quick().custom_delay(move |_| (delay(), ms(1)).1).build().unwrap());
    (deadline(), retry).layer(puppet()).oneshot(FAIL.after(secs(1))).await.unwrap_err();
    assert_eq!(attempts.all(), [4; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_shared_future_that_is_apart_keeps_to_no_callers_deadline() {
    let backend = Scripted::new([FAIL.after(ms(100)), OK]);
    let refresh = every_second().layer(backend.clone()).oneshot(());
    let refresh = apart(refresh).shared();
    let caller = |limit| {
        DeadlineLayer::new(as_told(), limit).layer(service_fn(|()| refresh.clone())).oneshot(())
    };

    let (hasty, patient) = tokio::join!(biased; caller(ms(500)), async {
        tokio::time::sleep(ms(200)).await;
        caller(secs(9)).await
    });
    assert!(hasty.unwrap_err().is::<DeadlineExceeded>() && patient.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_drops_a_future_that_is_apart_is_no_failure_of_its_backend() {
    let rig = Rig::over(CircuitBreaker::classic(1, secs(9), 1).unwrap());
    let service = service_fn(|()| apart(send(&rig.service, HANG)));
    DeadlineLayer::new(as_told(), ms(5)).layer(service).oneshot(()).await.unwrap_err();
    assert_eq!(rig.breaker.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_final_failure_at_the_deadline_is_put_down_to_it_but_an_answer_is_not() {
    for (verdict, took, reason) in [
        (Verdict::broken(), 5, StopReason::Deadline),
        (Verdict::broken(), 4, StopReason::NotRetryable),
        (Verdict::permanent(), 5, StopReason::NotRetryable),
    ] {
        let (policy, reasons) = with_reasons(quick());
        let retry = RetryLayer::new(as_told()).policy(policy);
        let service = (DeadlineLayer::new(as_told(), secs(5)), retry).layer(puppet());
        send(&service, fail(verdict).after(secs(took))).await.unwrap_err();
        assert_eq!(reasons.all(), [reason], "{verdict:?}");
    }
}
