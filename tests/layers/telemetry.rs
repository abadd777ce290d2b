use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use support::{log::Log, *};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, ConcurrencyLayer, CooldownLayer, HedgeLayer, Priority,
    RetryBudget, RetryBudgetLayer, RetryLayer, Verdict,
};
use tower_keel_sim::{MemoryStore, Scripted};
use tracing::Instrument;

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().set_buckets(&[1.0]).unwrap().build_recorder()
}

/// The samples, sorted, less the buckets. Each metric must be described.
fn samples(recorder: &PrometheusRecorder) -> Vec<String> {
    let page = recorder.handle().render();
    assert_eq!(page.matches("# HELP").count(), page.matches("# TYPE").count());
    let mut samples: Vec<_> = page
        .lines()
        .filter(|line| line.starts_with("keel_") && !line.contains("_bucket"))
        .map(|line| line.replace('"', ""))
        .collect();
    samples.sort();
    samples
}

#[tokio::test(start_paused = true)]
async fn a_scripted_outage_gives_exactly_these_metrics() {
    let breaker = CircuitBreaker::builder()
        .name("api")
        .consecutive_failures(4)
        .open_for(secs(30))
        .probes(1)
        .build()
        .unwrap();
    let layers = (
        RetryBudgetLayer::new(
            RetryBudget::ratio(0.0).reserve(3).window(secs(600)).name("api").build().unwrap(),
        ),
        RetryLayer::new(as_told())
            .policy(quick().name("api").max_attempts(3).fixed_delay(secs(1)).build().unwrap()),
        CircuitBreakerLayer::new(as_told()).breaker(breaker.clone()),
    );
    let service = layers.layer(Scripted::new([
        FAIL,
        OK,
        fail(Verdict::permanent()),
        FAIL,
        FAIL,
        FAIL,
        FAIL,
        OK,
        HANG,
    ]));
    // Installed after the layers were made, which must lose nothing.
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);

    // A blip, a refusal by the backend, a call that runs out of attempts, the one that
    // opens the circuit, and one that is rejected.
    for _ in 0..5 {
        let _ = send(&service, ()).await;
    }
    assert!(samples(&recorder).contains(&"keel_breaker_state{layer=api,state=open} 1".into()));
    sleep(secs(30)).await;
    send(&service, ()).await.unwrap();
    timeout(ms(500), send(&service, ())).await.unwrap_err();
    (layers.0, layers.1).layer(puppet()).oneshot(FAIL).await.unwrap_err();

    let expected = [
        "keel_attempts_total{layer=api} 11",
        "keel_breaker_rejections_total{layer=api,mode=enforced} 1",
        "keel_breaker_state{layer=api,state=half_open} 0",
        "keel_breaker_state{layer=api,state=open} 0",
        "keel_breaker_transitions_total{layer=api,state=closed} 1",
        "keel_breaker_transitions_total{layer=api,state=half_open} 1",
        "keel_breaker_transitions_total{layer=api,state=open} 1",
        "keel_budget_balance{layer=api} 0",
        "keel_budget_denials_total{layer=api} 1",
        "keel_call_duration_seconds_count{layer=api} 8",
        "keel_call_duration_seconds_sum{layer=api} 3.5",
        "keel_calls_total{layer=api,outcome=cancelled,error=none} 1",
        "keel_calls_total{layer=api,outcome=failure,error=permanent} 1",
        "keel_calls_total{layer=api,outcome=failure,error=refused} 1",
        "keel_calls_total{layer=api,outcome=failure,error=transient} 3",
        "keel_calls_total{layer=api,outcome=success,error=none} 2",
        "keel_give_ups_total{layer=api,reason=attempts_exhausted} 1",
        "keel_give_ups_total{layer=api,reason=budget_spent} 1",
        "keel_give_ups_total{layer=api,reason=circuit_open} 2",
        "keel_retries_total{layer=api,cause=transient} 3",
        "keel_retry_wait_seconds_count{layer=api} 3",
        "keel_retry_wait_seconds_sum{layer=api} 3",
    ];
    assert_eq!(samples(&recorder), expected);
}

#[tokio::test(start_paused = true)]
async fn hedges_and_cooldowns_are_counted() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    for script in [[HANG, OK], [OK.after(secs(2)), HANG]] {
        HedgeLayer::new(as_told(), secs(1))
            .name("h")
            .layer(Scripted::new(script))
            .oneshot(())
            .await
            .unwrap();
    }
    let cooled = CooldownLayer::new(as_told()).name("c").layer(puppet());
    for hint in [2, 2, 99, 99, 1] {
        send(&cooled, fail(Verdict::throttled().with_hint(secs(hint)))).await.unwrap_err();
    }
    let expected = [
        "keel_cooldown_rejections_total{layer=c} 1",
        "keel_cooldown_wait_seconds_count{layer=c} 1",
        "keel_cooldown_wait_seconds_sum{layer=c} 2",
        "keel_hedges_sent_total{layer=h} 2",
        "keel_hedges_won_total{layer=h} 1",
    ];
    assert_eq!(samples(&recorder), expected);
}

#[tokio::test(start_paused = true)]
async fn a_cooldowns_rate_and_queue_are_summed_over_its_keys_while_they_last() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let gauges = || Vec::from_iter(samples(&recorder).into_iter().take(2));
    let expected = |queue, rate| {
        [("queue", queue), ("rate", rate)]
            .map(|(name, value)| format!("keel_cooldown_{name}{{layer=default}} {value}"))
    };
    let layer = CooldownLayer::new(as_told()).per_key(char::clone).rate("2/s".parse().unwrap());
    let service = layer.layer(Scripted::new([OK]));
    let calls = futures_util::future::join_all("aaabb".chars().map(|key| send(&service, key)));
    let meanwhile = async { assert_eq!(gauges(), expected(3, 4)) };
    tokio::join!(biased; calls, meanwhile);
    assert_eq!(gauges(), expected(0, 4));
    drop((layer, service));
    assert_eq!(gauges(), expected(0, 0));
}

#[tokio::test(start_paused = true)]
async fn key_labels_are_opt_in_bounded_and_harmless() {
    let hostile = "a\"} 1\nWARN forged?token=secret";
    let unlabelled = ["keel_breaker_state{layer=default,state=open} 3"];
    let labelled = ["key=a_}_1_WARN_forged,state=open} 1", "key=other,state=open} 2"]
        .map(|end| format!("keel_breaker_state{{layer=default,{end}"));
    for (limit, expected) in [(0, unlabelled.map(String::from).to_vec()), (1, labelled.to_vec())] {
        let (recorder, log) = (recorder(), Log::capture());
        let _installed = metrics::set_default_local_recorder(&recorder);
        let breaker =
            CircuitBreaker::builder().consecutive_failures(1).label_keys(limit).build().unwrap();
        let service = CircuitBreakerLayer::new(as_told())
            .breaker(breaker.clone())
            .per_key(|key: &&str| key.to_string())
            .layer(Scripted::new([FAIL]));
        for key in [hostile, "b", "c"] {
            send(&service, key).await.unwrap_err();
        }
        let states = || {
            samples(&recorder)
                .into_iter()
                .filter(|line| line.starts_with("keel_breaker_state"))
                .collect::<Vec<_>>()
        };
        assert_eq!(states(), expected);
        assert!(log.lines().len() == 3 && !log.lines().concat().contains("secret"));

        drop((service, breaker));
        assert!(
            states().iter().all(|line| line.ends_with(" 0")),
            "a forgotten circuit is still counted"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn events_land_in_the_callers_span_and_each_attempt_has_its_own() {
    let log = Log::capture();
    let service = RetryLayer::new(as_told())
        .policy(quick().max_attempts(3).build().unwrap())
        .layer(tower::service_fn(|()| {
            tracing::info!(target: "caller", "sent");
            FAIL.into_future()
        }));
    service
        .oneshot(())
        .instrument(tracing::info_span!(target: "caller", "mine"))
        .await
        .unwrap_err();
    let starts = [
        "INFO mine:attempt: caller: sent",
        "DEBUG mine: tower_keel::retry: retrying",
        "INFO mine:attempt{http.request.resend_count=1}: caller: sent",
        "DEBUG mine: tower_keel::retry: retrying",
        "INFO mine:attempt{http.request.resend_count=2}: caller: sent",
        "DEBUG mine: tower_keel::retry: giving up",
    ];
    let lines = log.lines();
    assert!(
        lines.len() == 6 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{lines:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_at_10_000_calls_a_second_logs_only_transitions_at_the_default_level() {
    let log = Log::capture();
    let service = (
        RetryBudgetLayer::default(),
        RetryLayer::new(as_told()),
        CircuitBreakerLayer::new(as_told()),
    )
        .layer(puppet());
    for _ in 0..2500 {
        (0..10).for_each(|_| _ = tokio::spawn(service.clone().oneshot(FAIL)));
        sleep(ms(1)).await;
    }
    let loud: Vec<_> = log.lines().into_iter().filter(|line| !line.starts_with("DEBUG")).collect();
    assert!(
        loud[0].starts_with("WARN")
            && loud.len() <= 5
            && loud.iter().all(|line| line.contains("changed state"))
    );
}

#[tokio::test(start_paused = true)]
async fn the_balance_is_metered_at_a_withdrawal_and_at_its_refund() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let shows = |retries| {
        samples(&recorder).contains(&format!("keel_budget_balance{{layer=default}} {retries}"))
    };
    let layers = (RetryBudgetLayer::default(), RetryLayer::new(as_told()));
    let mut call = Box::pin(layers.layer(puppet()).oneshot(FAIL));

    assert!(futures_util::FutureExt::now_or_never(&mut call).is_none() && shows(9));
    drop(call);
    assert!(shows(10));
}

#[tokio::test(start_paused = true)]
async fn numbers_are_logged_as_i64_which_every_exporter_keeps_as_a_number() {
    let log = Log::capture();
    let retry = RetryLayer::new(as_told()).policy(quick().build().unwrap());
    _ = retry.layer(puppet()).oneshot(fail(Verdict::throttled().with_hint(ms(20)))).await;
    let breaker = CircuitBreaker::classic(1, secs(9), 1).unwrap();
    _ = CircuitBreakerLayer::new(as_told()).breaker(breaker).layer(puppet()).oneshot(FAIL).await;
    let resends = "http.request.resend_count";
    assert_eq!(
        log.signed_fields(),
        ["attempt", "attempts", "delay_ms", "hint_ms", resends, "open_for_ms", "waited_ms"]
    );

    let log = Log::capture();
    let cooldown = CooldownLayer::new(as_told()).layer(puppet());
    confirm(&cooldown, fail(Verdict::throttled().with_hint(ms(20)))).await;
    _ = send(&cooldown, OK).await;
    assert_eq!(log.signed_fields(), ["waited_ms"]);
}

#[tokio::test(start_paused = true)]
async fn a_failover_names_its_members_and_counts_moves_and_skips() {
    use crate::failover::{backends, guarded};
    let (recorder, log) = (recorder(), Log::capture());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let members = ["a\n", "b"].into_iter().zip(backends([FAIL, OK]));
    let members = (0..)
        .zip(members)
        .map(|(at, (name, it))| tower_keel::Member::new(name, guarded(&it, secs(60))).priority(at));
    let failover = tower_keel::Failover::named("api", as_told(), members).unwrap();
    for _ in 0..3 {
        send(&failover, ()).await.unwrap();
    }

    let mut samples = samples(&recorder);
    samples.retain(|sample| sample.starts_with("keel_failover"));
    let expected = [
        "keel_failover_answers_total{layer=api,member=b} 3",
        "keel_failover_moves_total{layer=api,member=a_,cause=transient} 1",
        "keel_failover_skips_total{layer=api,member=a_,reason=circuit_open} 2",
    ];
    assert_eq!(samples, expected);
    for line in [
        r#"call moved layer="api" from="a_" to="b" cause=transient"#,
        r#"outcome returned layer="api" member="b" moves=1"#,
        r#"member skipped layer="api" member="a_" reason=circuit open"#,
    ] {
        assert!(log.lines().iter().any(|it| it.ends_with(line)), "{:#?}", log.lines());
    }
}

#[tokio::test(start_paused = true)]
async fn a_fleet_tells_its_size_the_age_of_its_view_and_its_errors() {
    let (recorder, store) = (recorder(), MemoryStore::new().down(secs(10)..secs(20)));
    let _installed = metrics::set_default_local_recorder(&recorder);
    let process = |_| CooldownLayer::new(as_told()).shared(&store.fleet(7).unwrap(), "api");
    let processes = [0; 3].map(process);
    let value = |name: &str| {
        let samples = samples(&recorder);
        samples.iter().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
    };
    let (size, age) = ("keel_fleet_processes{layer=api}", "keel_fleet_view_age_seconds{layer=api}");
    let errors = "keel_fleet_errors_total{cause=unreachable}";

    sleep(secs(9)).await;
    assert!(value(size) == Some(3.0) && value(age) < Some(3.5) && value(errors).is_none());
    sleep(secs(10)).await;
    assert!(value(size) == Some(3.0) && value(age) > Some(8.0) && value(errors) >= Some(15.0));
    sleep(secs(8)).await;
    assert!(value(size) == Some(3.0) && value(age) < Some(3.5));
    drop(processes);
    assert_eq!((value(size), value(age)), (Some(0.0), Some(0.0)));
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_concurrency_shows_its_calls_by_priority() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let layer = ConcurrencyLayer::new(as_told()).max(1).unwrap().max_queue(1);
    let service = layer.layer(puppet());
    let calls =
        [Priority::Normal, Priority::High, Priority::Low].map(|it| it.scope(send(&service, HANG)));
    let mut calls = Box::pin(futures_util::future::join_all(calls));
    assert!(timeout(secs(1), &mut calls).await.is_err());

    let above_zero =
        || Vec::from_iter(samples(&recorder).into_iter().filter(|it| !it.ends_with(" 0")));
    let shed = "keel_concurrency_shed_total{layer=default,priority=low} 1";
    assert_eq!(
        above_zero(),
        [
            "keel_concurrency_in_flight{layer=default,priority=normal} 1",
            "keel_concurrency_limit{layer=default} 1",
            "keel_concurrency_queue{layer=default,priority=high} 1",
            shed,
        ]
    );
    drop(calls);
    drop((service, layer));
    assert_eq!(above_zero(), [shed]);
}
