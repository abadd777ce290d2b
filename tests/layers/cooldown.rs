use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, limit::ConcurrencyLimit};
use tower_keel::{CooldownLayer, RejectReason, Rejected, RetryLayer, StopReason, Verdict};
use tower_keel_sim::Scripted;

fn pause(hint: Duration) -> Play {
    fail(Verdict::throttled().with_hint(hint))
}

#[tokio::test(start_paused = true)]
async fn one_hint_holds_every_caller_and_then_lets_them_go_gradually() {
    let backend = Scripted::new([pause(secs(10)), OK]);
    let service = CooldownLayer::new(as_told()).layer(backend.clone());
    send(&service, ()).await.unwrap_err();
    assert!(join_all((0..100).map(|_| send(&service, ()))).await.iter().all(Result::is_ok));

    let arrivals = backend.arrivals();
    assert!(arrivals[1] == secs(10) && (ms(11_900)..=secs(12)).contains(&arrivals[100]));
    assert!(backend.gaps()[1..].iter().all(|gap| (ms(5)..ms(50)).contains(gap)));
}

#[tokio::test(start_paused = true)]
async fn a_failure_with_no_hint_holds_nobody() {
    let service = CooldownLayer::new(as_told()).layer(puppet());
    send(&service, fail(Verdict::throttled())).await.unwrap_err();
    assert!(send(&service, OK).now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_new_pause_catches_those_who_have_not_left_yet() {
    let backend = Scripted::new([pause(secs(10)), pause(secs(10)), OK]);
    let service = CooldownLayer::new(as_told()).layer(backend.clone());
    send(&service, ()).await.unwrap_err();
    join_all((0..10).map(|_| send(&service, ()))).await;
    assert!(
        backend.arrivals()[2..].iter().all(|&arrival| (secs(20)..=secs(21)).contains(&arrival))
    );
}

#[tokio::test(start_paused = true)]
async fn a_shorter_hint_does_not_cut_a_pause_short() {
    let (start, service) = (Instant::now(), CooldownLayer::new(as_told()).layer(puppet()));
    join_all(
        [pause(secs(9)).after(ms(1)), pause(secs(1)).after(ms(2))].map(|play| send(&service, play)),
    )
    .await;
    send(&service, OK).await.unwrap();
    assert_eq!(start.elapsed(), ms(9001));
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_limit_is_refused_at_once_and_no_pause_outlasts_an_hour() {
    let service = CooldownLayer::new(as_told()).max_wait(secs(5)).layer(puppet());
    send(&service, pause(Duration::MAX)).await.unwrap_err();
    let error = send(&service, OK).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&Rejected::new(RejectReason::Cooldown, secs(3600))));
    sleep(secs(3595)).await;
    send(&service, OK).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_deadline_is_refused_at_once_and_not_retried() {
    let (policy, reasons) = with_reasons(quick().max_elapsed(secs(5)));
    let service = ServiceBuilder::new()
        .layer(RetryLayer::new(as_told()).policy(policy))
        .layer(CooldownLayer::new(as_told()))
        .service(puppet());
    for play in [pause(secs(6)), OK] {
        send(&service, play).now_or_never().unwrap().unwrap_err();
    }
    assert_eq!(reasons.all(), [StopReason::Deadline, StopReason::Cooldown]);
}

#[tokio::test(start_paused = true)]
async fn a_held_call_takes_no_capacity_from_other_keys() {
    let backend = ConcurrencyLimit::new(Scripted::new([pause(secs(10)), OK]), 1);
    let service = CooldownLayer::new(as_told()).per_key(|key: &char| *key).layer(backend);
    send(&service, 'a').await.unwrap_err();
    let held = tokio::spawn(service.clone().oneshot('a'));
    sleep(secs(1)).await;
    assert!(send(&service, 'b').now_or_never().unwrap().is_ok() && !held.is_finished());
    held.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn callers_leave_one_by_one_also_close_to_the_limit() {
    let backend = Scripted::new([pause(secs(59)), OK]);
    let service = CooldownLayer::new(as_told()).layer(backend.clone());
    join_all((0..51).map(|_| send(&service, ()))).await;
    assert!(backend.attempts() == 51 && backend.gaps().iter().all(|gap| !gap.is_zero()));
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_queues_while_the_others_leave() {
    let (start, service) = (Instant::now(), CooldownLayer::new(as_told()).layer(puppet()));
    send(&service, pause(secs(10))).await.unwrap_err();
    (0..10).for_each(|_| _ = tokio::spawn(service.clone().oneshot(OK)));
    sleep(ms(10_001)).await;
    send(&service, OK).await.unwrap();
    assert!((ms(10_100)..=secs(12)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_sleep_for_an_attempt_that_the_pause_would_reject() {
    let ((policy, reasons), start) = (with_reasons(quick()), Instant::now());
    let service =
        (RetryLayer::new(as_told()).policy(policy), CooldownLayer::new(as_told())).layer(puppet());
    let calls = [pause(secs(600)).after(ms(1)), pause(secs(30)).after(ms(2))]
        .map(|play| send(&service, play));
    assert!(join_all(calls).await.into_iter().all(|result| result.unwrap_err().is::<Failure>()));
    assert_eq!(
        (reasons.all(), start.elapsed()),
        (vec![StopReason::HintTooLong, StopReason::Cooldown], ms(2))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlives_a_flood_of_keys_but_only_while_it_lasts() {
    let layer = CooldownLayer::new(as_told()).max_wait(Duration::ZERO).max_keys(2).unwrap();
    let layer = layer.per_key(|(key, _): &(u32, Play)| *key);
    let service = layer.layer(tower::service_fn(|(_, play): (u32, Play)| play.into_future()));
    // The first key to go, of those that are worth the same, is the lowest.
    send(&service, (9999, pause(secs(1)))).await.unwrap_err();
    send(&service, (0, pause(secs(60)))).await.unwrap_err();
    sleep(secs(1)).await;
    for key in 1..100 {
        send(&service, (key, OK)).await.unwrap();
    }
    assert!(send(&service, (0, OK)).await.unwrap_err().is::<Rejected>());
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_queue_behind_a_single_caller() {
    let service = CooldownLayer::new(as_told()).layer(puppet());
    send(&service, pause(secs(10))).await.unwrap_err();
    send(&service, OK).await.unwrap();
    assert!(send(&service, OK).now_or_never().is_some());
}

/// Sends calls one after another, none of which may be held or rejected.
fn assert_nothing_is_held(service: &(impl Service<Play> + Clone)) {
    for call in 0..10 {
        assert!(send(service, OK).now_or_never().is_some_and(|sent| sent.is_ok()), "call {call}");
    }
}

#[tokio::test(start_paused = true)]
async fn rejected_callers_hold_nobody_once_the_pause_is_over() {
    let service = CooldownLayer::new(as_told()).layer(puppet());
    send(&service, pause(secs(600))).await.unwrap_err();
    for _ in 0..10 {
        assert!(send(&service, OK).await.unwrap_err().is::<Rejected>());
    }
    sleep(secs(600)).await;
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn cancelled_callers_hold_nobody_once_the_pause_is_over() {
    let service = CooldownLayer::new(as_told()).layer(puppet());
    send(&service, pause(secs(50))).await.unwrap_err();
    let impatient = join_all((0..10).map(|_| timeout(secs(1), send(&service, OK)))).await;
    assert!(impatient.iter().all(Result::is_err));
    sleep(secs(49)).await;
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_goes_first_however_many_were_rejected_or_left_before() {
    let (start, service) = (Instant::now(), CooldownLayer::new(as_told()).layer(puppet()));
    send(&service, pause(secs(100))).await.unwrap_err();
    assert!(send(&service, OK).await.unwrap_err().is::<Rejected>());
    sleep(secs(50)).await;
    timeout(secs(1), send(&service, OK)).await.unwrap_err();
    send(&service, OK).await.unwrap();
    assert_eq!(start.elapsed(), secs(100));
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn a_pause_ends_with_its_last_waiter() {
    let (start, service) = (Instant::now(), CooldownLayer::new(as_told()).layer(puppet()));
    send(&service, pause(secs(10))).await.unwrap_err();
    join_all((0..2).map(|_| send(&service, OK))).await;
    assert!(start.elapsed() < secs(12));
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn calls_that_a_retry_gave_up_on_hold_nobody_once_the_pause_is_over() {
    let (policy, reasons) = with_reasons(quick());
    let service =
        (RetryLayer::new(as_told()).policy(policy), CooldownLayer::new(as_told())).layer(puppet());
    for play in [pause(secs(600)), OK, OK] {
        send(&service, play).await.unwrap_err();
    }
    assert_eq!(reasons.all()[1..], [StopReason::Cooldown; 2]);
    sleep(secs(600)).await;
    assert_nothing_is_held(&service);
}
