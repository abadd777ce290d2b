use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, Service, ServiceExt, limit::ConcurrencyLimit};
use tower_keel::{CooldownLayer, RejectReason, Rejected, RetryLayer, StopReason, Verdict};
use tower_keel_sim::Scripted;

fn pause(hint: Duration) -> Play {
    fail(Verdict::throttled().with_hint(hint))
}

#[tokio::test(start_paused = true)]
async fn a_failure_with_no_hint_holds_nobody() {
    let service = CooldownLayer::new(as_told()).layer(puppet());
    send(&service, fail(Verdict::throttled())).await.unwrap_err();
    assert!(send(&service, OK).now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_limit_is_refused_at_once_and_no_pause_outlasts_an_hour() {
    let service = CooldownLayer::new(as_told()).max_wait(secs(5)).layer(puppet());
    confirm(&service, pause(Duration::MAX)).await;
    let error = send(&service, OK).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&Rejected::new(RejectReason::Cooldown, secs(3600))));
    sleep(secs(3600)).await;
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn a_held_call_takes_no_capacity_from_other_keys() {
    let backend = ConcurrencyLimit::new(Scripted::new([pause(secs(5)), pause(secs(5)), OK]), 1);
    let service = CooldownLayer::new(as_told()).per_key(|key: &char| *key).layer(backend);
    confirm(&service, 'a').await;
    let held = tokio::spawn(service.clone().oneshot('a'));
    sleep(secs(1)).await;
    assert!(send(&service, 'b').now_or_never().unwrap().is_ok() && !held.is_finished());
    held.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_queues_while_the_others_leave() {
    let (start, service) = (Instant::now(), CooldownLayer::new(as_told()).layer(puppet()));
    confirm(&service, pause(secs(5))).await;
    (0..10).for_each(|_| _ = tokio::spawn(service.clone().oneshot(OK)));
    sleep(ms(5001)).await;
    send(&service, OK).await.unwrap();
    assert!((ms(5050)..=secs(6)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlives_a_flood_of_keys_but_only_while_it_lasts() {
    let layer = CooldownLayer::new(as_told()).max_wait(Duration::ZERO).max_keys(2).unwrap();
    let layer = layer.per_key(|(key, _): &(u32, Play)| *key);
    let service = layer.layer(tower::service_fn(|(_, play): (u32, Play)| play.into_future()));
    // The first key to go, of those that are worth the same, is the lowest.
    confirm(&service, (9999, pause(secs(1)))).await;
    confirm(&service, (0, pause(secs(6)))).await;
    sleep(secs(1)).await;
    for key in 1..100 {
        send(&service, (key, OK)).await.unwrap();
    }
    assert!(send(&service, (0, OK)).await.unwrap_err().is::<Rejected>());
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_queue_behind_a_single_caller() {
    let service = CooldownLayer::new(as_told()).layer(puppet());
    confirm(&service, pause(secs(5))).await;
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
    confirm(&service, pause(secs(600))).await;
    for _ in 0..10 {
        assert!(send(&service, OK).await.unwrap_err().is::<Rejected>());
    }
    sleep(secs(600)).await;
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn cancelled_callers_hold_nobody_once_the_pause_is_over() {
    let service = CooldownLayer::new(as_told()).layer(puppet());
    confirm(&service, pause(secs(5))).await;
    let impatient = join_all((0..10).map(|_| timeout(ms(500), send(&service, OK)))).await;
    assert!(impatient.iter().all(Result::is_err));
    sleep(ms(4500)).await;
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_goes_first_however_many_were_rejected_or_left_before() {
    let (start, service) =
        (Instant::now(), CooldownLayer::new(as_told()).max_wait(ms(500)).layer(puppet()));
    confirm(&service, pause(secs(1))).await;
    assert!(send(&service, OK).await.unwrap_err().is::<Rejected>());
    sleep(ms(600)).await;
    timeout(ms(100), send(&service, OK)).await.unwrap_err();
    send(&service, OK).await.unwrap();
    assert_eq!(start.elapsed(), secs(1));
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn a_pause_ends_with_its_last_waiter() {
    let (start, service) = (Instant::now(), CooldownLayer::new(as_told()).layer(puppet()));
    confirm(&service, pause(secs(5))).await;
    join_all((0..2).map(|_| send(&service, OK))).await;
    assert!(start.elapsed() < secs(6));
    assert_nothing_is_held(&service);
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_hint_holds_every_caller_and_then_lets_them_go_gradually() {
    let backend = Scripted::new([pause(secs(5)), pause(secs(5)), OK]);
    let service = CooldownLayer::new(as_told()).layer(backend.clone());
    confirm(&service, ()).await;
    assert!(join_all((0..100).map(|_| send(&service, ()))).await.iter().all(Result::is_ok));
    let arrivals = backend.arrivals();
    assert!(arrivals[2] == secs(5) && (ms(5900)..=secs(6)).contains(&arrivals[101]));
    assert!(backend.gaps()[2..].iter().all(|gap| (ms(5)..ms(50)).contains(gap)));
}

#[tokio::test(start_paused = true)]
async fn one_calls_hints_hold_nobody_else_however_often_it_gets_them() {
    let service = (RetryLayer::new(as_told()), CooldownLayer::new(as_told())).layer(puppet());
    tokio::spawn(service.clone().oneshot(pause(secs(50))));
    for _ in 0..3 {
        sleep(secs(61)).await;
        assert!(send(&service, OK).now_or_never().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn hints_among_successes_hold_nobody() {
    let service = CooldownLayer::new(as_told()).layer(puppet());
    for play in [vec![pause(secs(3600)), OK], [pause(secs(3600)), pause(secs(3600)), OK].repeat(50)]
        .concat()
    {
        assert!(
            send(&service, play)
                .now_or_never()
                .is_some_and(|it| !it.is_err_and(|it| it.is::<Rejected>()))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_as_much_of_a_wait_holds_as_two_calls_were_told() {
    for (hints, held) in [(vec![3600, 2], 2), (vec![2, 3600], 2), (vec![5, 5, 1], 5)] {
        let (start, service) = (Instant::now(), CooldownLayer::new(as_told()).layer(puppet()));
        join_all(hints.iter().map(|&hint| send(&service, pause(secs(hint)).after(ms(1))))).await;
        send(&service, OK).await.unwrap();
        assert_eq!(start.elapsed(), secs(held) + ms(1), "{hints:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_is_probed_ever_more_rarely_and_ends_with_a_probe_that_is_not_refused() {
    let (start, hint) = (Instant::now(), pause(secs(60)));
    let backend =
        Scripted::from_fn(
            move |_| if start.elapsed() < secs(10) { hint } else { OK.after(secs(30)) },
        );
    let service = CooldownLayer::new(as_told()).max_wait(secs(600)).layer(backend.clone());
    confirm(&service, ()).await;
    join_all((0..20).map(|_| send(&service, ()))).await;
    let arrivals = backend.arrivals();
    assert_eq!(arrivals[2..8], [1000, 2000, 4000, 8000, 16_000, 16_050].map(ms));
    assert!(arrivals[21] < secs(20));
}

#[tokio::test(start_paused = true)]
async fn a_new_pause_catches_those_who_have_not_left_yet() {
    let backend = Scripted::new([[pause(secs(5)); 4].as_slice(), &[OK]].concat());
    let service = CooldownLayer::new(as_told()).layer(backend.clone());
    confirm(&service, ()).await;
    join_all((0..10).map(|_| send(&service, ()))).await;
    assert!(
        backend.arrivals()[4..].iter().all(|&arrival| (secs(10)..=secs(11)).contains(&arrival))
    );
}

#[tokio::test(start_paused = true)]
async fn callers_leave_one_by_one_also_close_to_the_limit() {
    let backend = Scripted::new([pause(secs(5)), pause(secs(5)), OK]);
    let service = CooldownLayer::new(as_told()).max_wait(ms(5500)).layer(backend.clone());
    confirm(&service, ()).await;
    assert!(join_all((0..50).map(|_| send(&service, ()))).await.iter().all(Result::is_ok));
    assert!(backend.gaps()[1..].iter().all(|gap| !gap.is_zero()));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_call_comes_back_for_the_next_probe_until_the_pause_is_beyond_doubt() {
    let (hint, cooldown) = (pause(secs(3600)), CooldownLayer::new(as_told()));
    for (is_true, age, took) in
        [(false, 0, ms(1000)..ms(1600)), (true, 0, ms(0)..secs(4)), (true, 121, ms(0)..ms(1))]
    {
        let backend = Scripted::new([hint, hint, if is_true { hint } else { OK }]);
        let service =
            (RetryLayer::new(as_told()), cooldown.clone().name("anew")).layer(backend.clone());
        confirm(&service, ()).await;
        sleep(secs(age)).await;
        let start = Instant::now();
        let results = join_all((0..50).map(|_| send(&service, ()))).await;
        assert!(results.iter().all(|result| result.is_err() == is_true));
        assert!(
            took.contains(&start.elapsed()) && (!is_true || backend.attempts() <= 6),
            "{:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_sleep_for_an_attempt_that_the_pause_would_reject() {
    let ((policy, reasons), start) = (with_reasons(quick()), Instant::now());
    let service =
        (RetryLayer::new(as_told()).policy(policy), CooldownLayer::new(as_told())).layer(puppet());
    let calls = [600, 600, 30].map(|hint| send(&service, pause(secs(hint)).after(ms(2))));
    assert!(join_all(calls).await.into_iter().all(|result| result.unwrap_err().is::<Failure>()));
    assert_eq!((reasons.all()[2], start.elapsed()), (StopReason::Cooldown, ms(2)));
}
