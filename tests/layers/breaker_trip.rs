//! When a closed circuit opens.

use std::time::Duration;

use support::*;
use tokio::time::{Instant, advance, sleep, timeout};
use tower::ServiceExt;
use tower_keel::{CircuitBreaker, CircuitState::*, Verdict, Window};

/// Starts a call every `gap` for `time`, and returns when the circuit first opened.
async fn traffic(
    gap: Duration,
    time: Duration,
    patience: Duration,
    play: impl Fn(u32) -> Play,
) -> Option<Duration> {
    let rig = Rig::new(CircuitBreaker::builder().seed(1));
    let (start, opened) = (Instant::now(), Notes::default());
    let notes = opened.clone();
    rig.breaker.on_transition(move |_| _ = notes.add(start.elapsed()));
    for number in (0..).take_while(|_| start.elapsed() < time) {
        tokio::spawn(timeout(patience, rig.service.clone().oneshot(play(number))));
        sleep(gap).await;
    }
    opened.all().first().copied()
}

const FOR_EVER: Duration = Duration::MAX;

#[tokio::test(start_paused = true)]
async fn the_default_opens_after_half_a_second_of_failures() {
    assert_eq!(traffic(ms(10), secs(5), FOR_EVER, |_| FAIL).await, Some(ms(500)));
}

#[tokio::test(start_paused = true)]
async fn the_default_needs_twenty_calls_after_the_first_failure() {
    assert_eq!(traffic(secs(60), secs(3600), FOR_EVER, |_| FAIL).await, Some(secs(20 * 60)));
    let slow = FAIL.after(secs(30));
    assert_eq!(traffic(secs(60), secs(3600), FOR_EVER, |_| slow).await, Some(secs(20 * 60 + 30)));
    assert_eq!(
        traffic(secs(60), secs(3600), FOR_EVER, |n| if n < 20 { FAIL } else { OK }).await,
        None
    );
}

#[tokio::test(start_paused = true)]
async fn the_default_rides_out_a_blip_and_a_brownout() {
    assert_eq!(traffic(ms(1), secs(3), FOR_EVER, |n| if n < 450 { FAIL } else { OK }).await, None);
    assert_eq!(
        traffic(ms(10), secs(30), FOR_EVER, |n| if n % 10 == 0 { OK } else { FAIL }).await,
        None
    );
}

#[tokio::test(start_paused = true)]
async fn the_default_opens_although_a_few_calls_succeed() {
    assert!(
        traffic(ms(10), secs(2), FOR_EVER, |n| if n % 25 == 0 { OK } else { FAIL }).await.is_some()
    );
}

#[tokio::test(start_paused = true)]
async fn fast_failures_do_not_outvote_slow_successes() {
    let play = |n| if n % 3 == 0 { FAIL } else { OK.after(secs(10)) };
    assert_eq!(traffic(ms(10), secs(25), FOR_EVER, play).await, None);
}

#[tokio::test(start_paused = true)]
async fn hangs_under_an_outer_timeout_open_it_however_long_that_is() {
    for patience in [secs(2), secs(600)] {
        let opened = traffic(ms(40), patience * 3, patience, |_| HANG).await.unwrap();
        assert!(opened <= patience * 2 + secs(1), "{opened:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_early_cancellation_is_no_failure() {
    assert_eq!(traffic(ms(10), secs(10), ms(999), |_| HANG).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_watch_whose_calls_stay_out_makes_way_for_the_next() {
    let play = |n| if (1..50).contains(&n) { HANG } else { FAIL };
    let opened = traffic(ms(10), secs(40), FOR_EVER, play).await.unwrap();
    assert!((secs(31)..secs(33)).contains(&opened), "{opened:?}");
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_failed_long_ago_does_not_open_it() {
    for (silence, state) in [(ms(750), Open), (secs(60), Closed)] {
        let rig = Rig::new(CircuitBreaker::builder());
        rig.play([FAIL; 30]).await;
        advance(silence).await;
        assert_eq!(rig.breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn throttled_calls_neither_fail_nor_dilute_a_watch() {
    let throttled = fail(Verdict::throttled());
    assert_eq!(
        traffic(ms(10), secs(5), FOR_EVER, |n| if n == 0 { FAIL } else { throttled }).await,
        None
    );
    let play = |n| if n % 2 == 0 { FAIL } else { throttled };
    assert_eq!(traffic(ms(10), secs(5), FOR_EVER, play).await, Some(ms(500)));
}

#[tokio::test(start_paused = true)]
async fn a_healthy_answer_ends_a_streak_and_an_uncounted_one_does_not() {
    let rig = Rig::new(CircuitBreaker::builder().consecutive_failures(3));
    assert_eq!(
        rig.play([FAIL, FAIL, OK, FAIL, FAIL, fail(Verdict::permanent()), FAIL]).await,
        Closed
    );
    assert_eq!(
        rig.play([fail(Verdict::throttled()), fail(Verdict::local()), fail(Verdict::unsent())])
            .await,
        Closed
    );
    assert_eq!(rig.play([fail(Verdict::broken())]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_success_admitted_before_a_streak_still_ends_it() {
    let rig = Rig::new(CircuitBreaker::builder().consecutive_failures(2));
    let slow = rig.start(OK.after(secs(1))).await;
    rig.play([FAIL]).await;
    slow.await.unwrap().unwrap();
    assert_eq!(rig.play([FAIL]).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn a_count_window_slides() {
    let rig = Rig::new(CircuitBreaker::builder().failure_rate(0.5, Window::Calls(10), 10));
    rig.play([FAIL; 4]).await;
    rig.play([OK; 1000]).await;
    assert_eq!(rig.play([FAIL; 4]).await, Closed);
    assert_eq!(rig.play([FAIL]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_time_window_forgets_and_needs_its_minimum() {
    let rig = Rig::new(CircuitBreaker::builder().failure_rate(0.5, Window::Time(secs(10)), 4));
    assert_eq!(rig.play([FAIL; 3]).await, Closed);
    advance(secs(10)).await;
    assert_eq!(rig.play([FAIL, OK, OK, OK, FAIL]).await, Closed);
    assert_eq!(rig.play([FAIL]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it_and_a_slow_probe_reopens_it() {
    let builder = CircuitBreaker::builder().slow_call_rate(secs(2), 0.5, Window::Calls(4), 4);
    let rig = Rig::new(builder.open_for(secs(5)));
    assert_eq!(rig.play([OK.after(secs(2)), OK, OK, OK.after(ms(1999))]).await, Closed);
    assert_eq!(rig.play([OK.after(secs(2)), OK.after(secs(2))]).await, Open);
    advance(secs(5)).await;
    assert_eq!(rig.play([OK.after(secs(2))]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn any_of_several_rules_opens_it() {
    let both =
        || CircuitBreaker::builder().consecutive_failures(2).failure_rate(0.5, Window::Calls(4), 4);
    assert_eq!(Rig::new(both()).play([FAIL, FAIL]).await, Open);
    assert_eq!(Rig::new(both()).play([OK, FAIL, OK, FAIL]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn fast_failures_mixed_with_long_hangs_open_it() {
    let opened =
        traffic(ms(50), secs(130), secs(60), |n| if n % 10 == 9 { HANG } else { FAIL }).await;
    assert!(opened.unwrap() < secs(100));
}

#[tokio::test(start_paused = true)]
async fn an_outage_takes_more_evidence_right_after_a_brownout_but_not_later() {
    // At 10 calls a second, two in three fail for 2.5 s.
    let outage_from = |start| move |n| if n >= start || (n < 25 && n % 3 != 2) { FAIL } else { OK };
    let soon_after =
        traffic(ms(100), secs(30), FOR_EVER, outage_from(25)).await.unwrap() - ms(2500);
    let later = traffic(ms(100), secs(30), FOR_EVER, outage_from(200)).await.unwrap() - secs(20);
    assert!(
        (secs(9)..secs(13)).contains(&soon_after) && later == secs(2),
        "{soon_after:?} {later:?}"
    );
}
