use support::*;
use tokio::time::timeout;
use tower::{Layer, ServiceExt};
use tower_keel::{RetryLayer, RetryStats, StopReason, Verdict};
use tower_keel_sim::Scripted;

#[tokio::test(start_paused = true)]
async fn hooks_tell_the_story_of_a_call_in_order() {
    let story = Notes::default();
    let (attempts, retries, end) = (story.clone(), story.clone(), story.clone());
    let policy = quick()
        .custom_delay(|retry| secs(retry.into()))
        .on_attempt(move |a| {
            _ = attempts.add(format!("{} {} {:?}", a.number(), a.cause(), a.duration()))
        })
        .on_retry(move |r| {
            _ = retries.add(format!("sleep {} {} {:?}", r.attempt(), r.cause(), r.delay()))
        })
        .on_finish(move |report| {
            end.add(format!("{} in {:?}", report.summary().reason(), report.elapsed()));
            for a in report.history() {
                end.add(format!("at {:?} {} {:?}", a.started_after(), a.cause(), a.delay()));
            }
        });
    let backend = Scripted::new([
        fail(Verdict::transient().with_cause("deadlock")).after(ms(10)),
        FAIL,
        OK.after(ms(30)),
    ]);

    RetryLayer::new(as_told())
        .policy(policy.build().unwrap())
        .layer(backend)
        .oneshot(())
        .await
        .unwrap();

    let expected = [
        "1 deadlock 10ms",
        "sleep 1 deadlock 1s",
        "2 transient 0ns",
        "sleep 2 transient 2s",
        "3 success 30ms",
        "succeeded in 3.04s",
        "at 0ns deadlock Some(1s)",
        "at 1.01s transient Some(2s)",
        "at 3.01s success None",
    ];
    assert_eq!(story.all(), expected);
}

#[tokio::test(start_paused = true)]
async fn stats_total_all_calls() {
    let stats = RetryStats::new();
    let layer = RetryLayer::new(as_told()).policy(quick().stats(stats.clone()).build().unwrap());
    for script in
        [vec![OK], vec![FAIL, OK], vec![FAIL], vec![fail(Verdict::permanent())], vec![HANG]]
    {
        let _ = timeout(secs(1), layer.layer(Scripted::new(script)).oneshot(())).await;
    }
    let counts =
        [stats.calls(), stats.attempts(), stats.retries(), stats.successes(), stats.failures()];
    assert_eq!((counts, stats.waited()), ([5, 9, 4, 2, 2], ms(4)));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_finishes_once_as_cancelled() {
    let (policy, reasons) = with_reasons(quick().fixed_delay(secs(5)));
    let service = RetryLayer::new(as_told()).policy(policy).layer(puppet());
    timeout(secs(1), service.oneshot(FAIL)).await.unwrap_err();
    assert_eq!(reasons.all(), [StopReason::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn the_history_of_an_endless_call_is_bounded() {
    let numbers = Notes::default();
    let notes = numbers.clone();
    let policy = quick().max_attempts(2000).on_finish(move |report| {
        report.history().iter().for_each(|attempt| _ = notes.add(attempt.number()));
    });
    let service = RetryLayer::new(as_told()).policy(policy.build().unwrap()).layer(puppet());
    service.oneshot(FAIL).await.unwrap_err();
    assert_eq!(numbers.all(), (1..1024).chain([2000]).collect::<Vec<_>>());
}
