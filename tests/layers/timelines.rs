//! What a call's summary says of its attempts and waits.

use std::time::Duration;

use futures_util::future::join_all;
use support::{log::Log, *};
use tokio::time::Instant;
use tower::{BoxError, Layer, ServiceExt};
use tower_keel::{
    CircuitBreaker, ConcurrencyLayer, CooldownLayer, DeadlineExceeded, DeadlineLayer, HedgeLayer,
    Member, Rejected, Retrier, RetryLayer, RetryPolicy, RetryPolicyBuilder, Summary, Verdict,
    find_error, presets,
    timeline::{StepKind, WaitCause},
};
use tower_keel_sim::Scripted;

use crate::failover::{Backend, SLOW_DOWN, backends, cooled, guarded, in_order, reserve};

fn every(delay: Duration) -> RetryPolicyBuilder {
    RetryPolicy::builder().fixed_delay(delay)
}

/// The policy, and the summary of each of its calls.
fn watched(policy: RetryPolicyBuilder) -> (RetryPolicy, Notes<Summary>) {
    let summaries = Notes::default();
    let notes = summaries.clone();
    (policy.on_finish(move |report| _ = notes.add(report.summary())).build().unwrap(), summaries)
}

fn line(error: BoxError) -> String {
    let line = Summary::find(&*error).unwrap().to_string();
    assert!(error.to_string().ends_with(&line), "{error}");
    line
}

#[tokio::test(start_paused = true)]
async fn an_error_tells_each_attempt_and_the_cause_of_each_wait() {
    let backend =
        Backend::new([FAIL.after(ms(170)), SLOW_DOWN.after(ms(30)), fail(Verdict::permanent())]);
    let preset = presets::client().protocol(as_told()).policy(every(ms(500)).build().unwrap());
    let error = preset.layer(backend).oneshot(()).await.unwrap_err();

    assert_eq!(find_error(&*error), Some(&Failure(Verdict::permanent())));
    let summary = Summary::find(&*error).unwrap();
    assert_eq!((summary.waited(), summary.elapsed()), (ms(5500), ms(5700)));
    assert_eq!(
        error.to_string(),
        "permanent; ended (not retryable) after 5.7s: transient after 170ms, waited 500ms (backoff), \
         throttled after 30ms, waited 5.0s (hint), permanent after 0ms"
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_in_either_queue_counts_and_is_no_part_of_the_attempt() {
    let slow = OK.after(ms(39_600));
    let cooldown = CooldownLayer::new(as_told()).rate("1/39600ms".parse().unwrap());
    let bulkhead = ConcurrencyLayer::new(as_told()).max(1).unwrap();
    for queued in [stacks::boxed(cooldown.layer(puppet())), stacks::boxed(bulkhead.layer(puppet()))]
    {
        let (policy, summaries) = watched(quick());
        let client = RetryLayer::new(as_told()).policy(policy).layer(queued);
        join_all([slow, OK.after(ms(70))].map(|play| send(&client, play))).await;

        let [first, second] = &summaries.all()[..] else { panic!() };
        assert_eq!((first.to_string(), first.timeline()), ("succeeded at once".into(), &[][..]));
        assert_eq!(second.waited(), ms(39_600));
        assert_eq!(
            second.to_string(),
            "succeeded after 39.7s: waited 39.6s (queue), success after 70ms"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn waits_for_a_probe_for_the_budget_and_for_readiness_have_their_own_causes() {
    let causes = |summaries: Notes<Summary>| {
        let steps = summaries.all().pop().unwrap().timeline().to_vec();
        let waits = steps.iter().filter_map(|it| {
            if let StepKind::Wait(cause) = it.kind() { Some(cause) } else { None }
        });
        waits.collect::<Vec<_>>()
    };
    let (policy, summaries) = watched(every(ms(100)).wait_out(secs(5)));
    let breaker =
        CircuitBreaker::builder().consecutive_failures(1).open_for(secs(1)).build().unwrap();
    let preset = presets::client().protocol(as_told()).policy(policy.clone());
    preset.breaker(breaker).layer(Backend::new([FAIL, OK])).oneshot(()).await.unwrap();
    assert!(causes(summaries.clone()).contains(&WaitCause::OpenCircuit), "{:?}", summaries.all());

    let preset = presets::client().protocol(as_told()).policy(policy).budget(reserve(0));
    preset.layer(Backend::new([FAIL])).oneshot(()).await.unwrap_err();
    assert_eq!(causes(summaries), [WaitCause::Backoff, WaitCause::Budget]);

    let (policy, summaries) = watched(every(ms(100)));
    let limited =
        tower::limit::ConcurrencyLimit::new(Backend::new([FAIL, OK.after(secs(3)), OK]), 1);
    let client = RetryLayer::new(as_told()).policy(policy.clone()).layer(limited);
    join_all([send(&client, ()), send(&client, ())]).await;
    assert_eq!(causes(summaries.clone()), [WaitCause::Backoff, WaitCause::Readiness]);

    let limited = tower::limit::ConcurrencyLimit::new(puppet(), 1);
    let client = RetryLayer::new(as_told()).policy(policy).layer(limited);
    join_all([OK.after(secs(2)), OK.after(ms(5))].map(|play| send(&client, play))).await;
    assert_eq!(
        summaries.all().pop().unwrap().to_string(),
        "succeeded after 2.0s: waited 2.0s (not ready), success after 5ms"
    );
}

#[tokio::test(start_paused = true)]
async fn each_attempt_and_rejection_names_its_member() {
    let [a, b] = backends([FAIL.after(ms(10)), FAIL.after(ms(20))]);
    let members = in_order([guarded(&a, secs(600)), stacks::boxed(b)]);
    let retry = RetryLayer::new(as_told()).policy(every(ms(100)).max_attempts(2).build().unwrap());
    let error = retry.detailed_errors().layer(members).oneshot(()).await.unwrap_err();
    assert_eq!(
        line(error.into()),
        "gave up (attempts exhausted) after 150ms: [0] transient after 10ms, [1] transient after 20ms, \
         waited 100ms (backoff), [0] rejected (circuit open), [1] transient after 20ms"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hedge_shows_both_of_its_attempts_whichever_wins() {
    for (plays, expected) in [
        (
            [HANG, OK.after(ms(20))],
            "succeeded after 70ms: cut off after 70ms, meanwhile from 50ms success after 20ms",
        ),
        (
            [OK.after(ms(80)), HANG],
            "succeeded after 80ms: success after 80ms, meanwhile from 50ms cut off after 30ms",
        ),
        ([OK.after(ms(10)), HANG], "succeeded at once"),
    ] {
        let (policy, summaries) = watched(quick());
        let layers =
            (RetryLayer::new(as_told()).policy(policy), HedgeLayer::new(as_told(), ms(50)));
        layers.layer(Backend::new(plays)).oneshot(()).await.unwrap();
        assert_eq!(summaries.all()[0].to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_tells_what_the_call_was_doing_when_it_was_cut_off() {
    let deadline = DeadlineLayer::new(as_told(), secs(3));
    let preset = presets::client().protocol(as_told()).policy(every(secs(1)).build().unwrap());
    let client = (&deadline, &preset).layer(Backend::new([FAIL, HANG]));
    let error = client.oneshot(()).await.unwrap_err();
    assert!(error.is::<DeadlineExceeded>());
    assert_eq!(
        line(error),
        "gave up (deadline) after 3.0s: transient after 0ms, waited 1.0s (backoff), cut off after 2.0s"
    );

    let members = preset
        .failover([Member::new("http://me:secret@only\n?secret", Backend::new([HANG]))])
        .unwrap();
    let error = deadline.layer(members).oneshot(()).await.unwrap_err();
    assert_eq!(line(error), "gave up (deadline) after 3.0s: [http://only_] cut off after 3.0s");

    let bulkhead = ConcurrencyLayer::new(as_told()).max(1).unwrap().layer(Backend::new([HANG]));
    let mut busy = Box::pin(send(&bulkhead, ()));
    assert!(futures_util::FutureExt::now_or_never(&mut busy).is_none());
    let error = (&deadline, &preset).layer(bulkhead.clone()).oneshot(()).await.unwrap_err();
    assert!(line(error).contains(": waited 3.0s (queue)"));
}

#[tokio::test(start_paused = true)]
async fn no_call_gets_the_steps_or_the_summary_of_another() {
    let preset = presets::client().protocol(as_told()).policy(quick().build().unwrap());
    let failing = preset.layer(puppet());
    send(&failing, FAIL).await.unwrap_err();
    let error =
        DeadlineLayer::new(as_told(), secs(1)).layer(puppet()).oneshot(HANG).await.unwrap_err();
    assert_eq!(error.to_string(), "deadline exceeded");

    let job =
        Retrier::new(as_told()).policy(quick().max_attempts(1).build().unwrap()).detailed_errors();
    let error = job.run(|| send(&failing, FAIL.after(ms(9)))).await.unwrap_err();
    assert_eq!(
        error.summary().to_string(),
        "gave up (attempts exhausted) after 39ms: transient after 39ms"
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_call_keeps_a_bounded_timeline_a_short_line_and_true_totals() {
    let retry =
        RetryLayer::new(as_told()).policy(every(ms(10)).max_attempts(1000).build().unwrap());
    let start = Instant::now();
    let summary =
        retry.detailed_errors().layer(puppet()).oneshot(FAIL).await.unwrap_err().summary();
    assert_eq!(
        (summary.timeline().len(), summary.waited(), summary.elapsed()),
        (256, ms(9990), start.elapsed())
    );
    let line = summary.to_string();
    assert!(line.contains(", 1983 more steps, ") && line.len() < 500, "{line}");
}

#[tokio::test(start_paused = true)]
async fn a_wait_at_a_member_is_in_the_timeline_with_its_name() {
    let backend = Scripted::new([SLOW_DOWN, SLOW_DOWN, OK]);
    let member = cooled(&backend);
    confirm(&member, ()).await;
    let (policy, summaries) = watched(quick());
    RetryLayer::new(as_told()).policy(policy).layer(in_order([member])).oneshot(()).await.unwrap();
    let summary = summaries.all().remove(0);
    assert!(
        summary.waited() >= secs(5) && summary.to_string().contains("[0] waited 5."),
        "{summary}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_forced_circuit_says_so_and_gives_no_time() {
    let preset = presets::client().protocol(as_told());
    preset.handle().force_open();
    let error = preset.layer(puppet()).oneshot(OK).await.unwrap_err();
    assert!(error.downcast_ref::<Rejected>().unwrap().is_forced());
    assert_eq!(
        error.to_string(),
        "circuit forced open; gave up (circuit open) after 0ms: rejected (circuit forced open)"
    );

    let tripped = guarded(&Backend::new([FAIL]), secs(4));
    send(&tripped, ()).await.unwrap_err();
    assert_eq!(
        send(&tripped, ()).await.unwrap_err().to_string(),
        "circuit open: try again in 4.0s"
    );
}

#[tokio::test(start_paused = true)]
async fn a_presets_name_is_that_of_all_its_layers_in_whatever_order_it_is_given() {
    let policy = quick().build().unwrap();
    let base = presets::llm().protocol(as_told());
    for preset in [
        base.clone().name("chat").policy(policy.clone()),
        base.clone().policy(policy).name("old").name("chat"),
    ] {
        let snapshot = serde_json::to_value(preset.handle().snapshot()).unwrap();
        assert_eq!(
            [&snapshot["circuits"][0]["name"], &snapshot["budgets"][0]["name"]],
            ["chat"; 2]
        );
    }
    let log = Log::capture();
    let preset = presets::client().protocol(as_told()).name("api").policy(quick().build().unwrap());
    let members = [("a", Backend::new([SLOW_DOWN])), ("b", Backend::new([FAIL]))];
    let client = preset.failover(members.map(|(name, it)| Member::new(name, it))).unwrap();
    join_all((0..3).map(|_| client.send(()))).await;
    let lines = log.lines();
    assert!(lines.iter().all(|line| line.contains(r#"layer="api""#)), "{lines:#?}");
    for target in ["retry", "failover"] {
        assert!(lines.concat().contains(&format!("tower_keel::{target}:")), "{target}");
    }
    assert_eq!(preset.handle().pauses()[0].name(), "api");

    let (breaker, budget) = (CircuitBreaker::default(), reserve(1));
    let handle = presets::client().breaker(breaker).name("api").budget(budget).handle();
    assert_eq!([handle.circuits()[0].name(), handle.budgets()[0].name()], ["api"; 2]);
    let given = CircuitBreaker::builder().name("shared").build().unwrap();
    assert_eq!(
        presets::client().breaker(given).name("api").handle().circuits()[0].name(),
        "shared"
    );
}
