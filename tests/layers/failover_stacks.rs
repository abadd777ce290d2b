//! A failover beneath the other layers, and in the presets and configs.

use support::{server::retry, stacks::*, *};
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_keel::{
    CircuitBreaker, CircuitState, HedgeLayer, Member, RetryBudget, RetryBudgetLayer, RetryLayer,
    StopReason, Verdict, config::Config, presets,
};
use tower_keel_sim::Scripted;

use crate::failover::*;

#[tokio::test(start_paused = true)]
async fn the_retry_sleeps_only_after_a_whole_pass_and_its_summary_counts_all_moves() {
    let (all, summaries) = ([Scripted::new([FAIL]), Scripted::new([FAIL, OK])], Notes::default());
    let notes = summaries.clone();
    let policy = quick().on_finish(move |report| _ = notes.add(report.summary())).build().unwrap();
    let service = RetryLayer::new(as_told()).policy(policy).layer(in_order(all.clone()));
    send(&service, ()).await.unwrap();
    send(&service, ()).await.unwrap();

    assert_eq!(all[0].arrivals(), all[1].arrivals());
    let told: Vec<_> = summaries
        .all()
        .iter()
        .map(|it| (it.attempts(), it.moves(), it.member().map(String::from)))
        .collect();
    assert_eq!(told, [(2, 2, Some("1".into())), (1, 1, Some("1".into()))]);
}

#[tokio::test(start_paused = true)]
async fn the_last_members_trouble_does_not_end_a_retry_that_another_could_answer() {
    let long_wait = Verdict::throttled().with_hint(secs(3000));
    for last in [Verdict::quota_spent(), Verdict::broken(), long_wait, Verdict::transient()] {
        let all = [Scripted::new([FAIL, OK]), Scripted::new([fail(last)])];
        let failover = in_order([boxed(all[0].clone()), guarded(&all[1], secs(600))]);
        let (service, start) = (retry(as_told()).layer(failover), Instant::now());
        assert!(send(&service, ()).await.is_ok() && start.elapsed() == ms(1), "{last:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_retry_waits_for_the_shortest_hint_of_the_pass() {
    let long = fail(Verdict::throttled().with_hint(secs(50)));
    for plays in [[SLOW_DOWN, long], [long, SLOW_DOWN]] {
        let all = plays.map(|play| Scripted::new([play, OK]));
        let (service, start) =
            (retry(as_told()).layer(in_order(all.each_ref().map(cooled))), Instant::now());
        send(&service, ()).await.unwrap();
        assert_eq!(start.elapsed(), secs(5));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_sleeps_for_a_pass_that_is_bound_to_fail() {
    for (plays, reason) in [
        ([FAIL, FAIL], StopReason::CircuitOpen),
        ([FAIL, fail(Verdict::quota_spent())], StopReason::NotRetryable),
        ([fail(Verdict::quota_spent()), FAIL], StopReason::CircuitOpen),
        ([SLOW_DOWN, fail(Verdict::permanent())], StopReason::NotRetryable),
    ] {
        let (all, (policy, reasons)) = (backends(plays), with_reasons(quick()));
        let failover = in_order(all.each_ref().map(|it| guarded(it, secs(60))));
        let start = Instant::now();
        let error =
            send(&RetryLayer::new(as_told()).policy(policy).layer(failover), ()).await.unwrap_err();
        assert!(error.is::<Failure>() && start.elapsed().is_zero());
        assert_eq!(reasons.all(), [reason], "{plays:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bucket_hears_of_each_failure_once_and_of_no_free_move() {
    let budget =
        RetryBudget::token_bucket(100.0).retry_cost(1.0).failure_cost(10.0).build().unwrap();
    let all = backends([fail(Verdict::unsent()), FAIL, FAIL, FAIL]);
    let once = RetryLayer::new(as_told()).policy(quick().max_attempts(1).build().unwrap());
    send(&(RetryBudgetLayer::new(budget.clone()), once).layer(in_order(all)), ())
        .await
        .unwrap_err();
    // Three failures and two moves, in retries of 11 tokens each.
    assert_eq!(budget.balance(), (100 - 3 * 10 - 2) / 11);
}

#[tokio::test(start_paused = true)]
async fn a_hedges_copy_goes_to_the_next_member_and_the_summary_names_the_winner() {
    let (all, budget) = (backends([HANG, OK]), reserve(5));
    let members = [Member::new("slow", all[0].clone()), Member::new("quick", all[1].clone())];
    let names = Notes::default();
    let notes = names.clone();
    let policy =
        quick().on_finish(move |report| _ = notes.add(report.summary().member().map(String::from)));
    let preset = presets::client()
        .protocol(as_told())
        .budget(budget.clone())
        .policy(policy.build().unwrap());
    let failover = tower_keel::Failover::new(as_told(), members).unwrap();
    send(&preset.layer(HedgeLayer::new(as_told(), secs(1)).layer(failover)), ()).await.unwrap();
    assert_eq!((names.all(), budget.balance()), (vec![Some("quick".into())], 4));
}

#[tokio::test(start_paused = true)]
async fn a_presets_member_keeps_its_circuit_by_name_and_loses_it_on_leaving() {
    let (all, breaker) = (backends([FAIL, OK]), CircuitBreaker::classic(1, secs(60), 1).unwrap());
    let members = |names: &[&str]| -> Vec<_> {
        names.iter().map(|&name| Member::new(name, all[usize::from(name != "a")].clone())).collect()
    };
    let preset = presets::client().protocol(as_told()).breaker(breaker.clone());
    let client = preset.failover(members(&["a", "b"])).unwrap();
    client.send(()).await.unwrap();

    client.replace(members(&["a", "c"])).unwrap();
    client.replace(members(&["b", "b"])).unwrap_err();
    for _ in 0..4 {
        client.send(()).await.unwrap();
    }
    assert_eq!(attempts(&all), [1, 5]);
    assert_eq!(
        breaker.states(),
        [("a".into(), CircuitState::Open), ("c".into(), CircuitState::Closed)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_configs_members_each_have_a_deadline_a_circuit_and_a_cooldown() {
    for (file, first, expected) in [
        (
            "deadline.attempt = '1s'\nbreaker = { consecutive_failures = 1, open_for = '1m' }",
            HANG,
            1,
        ),
        ("", SLOW_DOWN, 2),
        ("cooldown.enabled = false", SLOW_DOWN, 3),
    ] {
        let (all, config) = (backends([first, OK]), toml::from_str::<Config>(file).unwrap());
        let members =
            [Member::new("a", all[0].clone()), Member::new("b", all[1].clone()).priority(1)];
        let client = config.to_layer(as_told()).failover(members).unwrap();
        for _ in 0..3 {
            client.send(()).await.unwrap();
            sleep(secs(1)).await;
        }
        assert_eq!(attempts(&all), [expected, 3], "{file}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_fallback_costs_a_busy_or_paused_primary_no_call() {
    for fallback in [FAIL, fail(Verdict::unsent()), fail(Verdict::broken())] {
        let all = backends([OK.after(secs(1)), fallback]);
        let busy = in_order([
            boxed(tower::limit::ConcurrencyLimit::new(all[0].clone(), 1)),
            boxed(all[1].clone()),
        ]);
        let service = (RetryBudgetLayer::new(reserve(0)), retry(as_told())).layer(busy);
        let results = futures_util::future::join_all((0..20).map(|_| send(&service, ()))).await;
        assert!(results.iter().all(Result::is_ok) && attempts(&all) == [20, 19], "{fallback:?}");

        // The first call meets the pause, and the second is skipped past it.
        let all = [Scripted::new([SLOW_DOWN, OK]), Scripted::new([fallback])];
        let paused = in_order([cooled(&all[0]), boxed(all[1].clone())]);
        let service = (RetryBudgetLayer::new(reserve(0)), retry(as_told())).layer(paused);
        let (first, second) = tokio::join!(send(&service, ()), send(&service, ()));
        assert!(first.is_ok() && second.is_ok(), "{fallback:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_primarys_blip_does_not_wait_for_a_paused_fallback() {
    let all = [Scripted::new([FAIL, OK]), Scripted::new([SLOW_DOWN, SLOW_DOWN, OK])];
    let (paused, start) = (cooled(&all[1]), Instant::now());
    confirm(&paused, ()).await;
    send(&retry(as_told()).layer(in_order([boxed(all[0].clone()), paused])), ()).await.unwrap();
    assert_eq!(start.elapsed(), ms(1));
}

#[tokio::test(start_paused = true)]
async fn a_hedges_copies_go_to_members_that_the_call_has_not_had() {
    let all = backends([FAIL, HANG, HANG, OK]);
    let hedge = HedgeLayer::new(as_told(), secs(1)).max_attempts(3).unwrap();
    let (service, start) = (hedge.layer(in_order(all.clone())), Instant::now());
    for calls in [1, 2] {
        send(&service, ()).await.unwrap();
        assert_eq!((attempts(&all), start.elapsed()), ([calls; 4], secs(2 * calls as u64)));
    }
    let only = Scripted::new([HANG, OK]);
    send(&hedge.layer(in_order([only])), ()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_member_sheds_moves_for_free() {
    let all = backends([OK.after(secs(1)), OK]);
    let shedding =
        tower::ServiceBuilder::new().load_shed().concurrency_limit(2).service(all[0].clone());
    let service =
        RetryBudgetLayer::new(reserve(0)).layer(in_order([boxed(shedding), boxed(all[1].clone())]));
    futures_util::future::try_join_all((0..20).map(|_| send(&service, ()))).await.unwrap();
    assert_eq!(attempts(&all), [2, 18]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_sleeps_if_any_members_circuit_will_take_it_by_then() {
    let all = [Scripted::new([FAIL, OK]), Scripted::new([FAIL])];
    let failover = in_order([guarded(&all[0], secs(1)), guarded(&all[1], secs(60))]);
    let retry = RetryLayer::new(as_told()).policy(quick().fixed_delay(secs(2)).build().unwrap());
    send(&retry.layer(failover), ()).await.unwrap();
    assert_eq!(attempts(&all), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_skips_a_member_counts_once_in_a_budget_that_the_members_share() {
    let (all, budget) = (backends([FAIL, OK]), RetryBudget::ratio(1.0).reserve(0).build().unwrap());
    let members = all.each_ref().map(|it| guarded(it, secs(60)));
    send(&members[0], ()).await.unwrap_err();
    let failover = in_order(members.map(|it| RetryBudgetLayer::new(budget.clone()).layer(it)));
    for _ in 0..10 {
        send(&failover, ()).await.unwrap();
    }
    assert_eq!(budget.balance(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_member_is_asked_last_only_for_the_kinds_that_fail_and_is_probed_by_a_call_that_can_move()
{
    use http::{Method, Request, Response};

    let asked = Notes::default();
    let member = |name: &'static str, priority| {
        let asked = asked.clone();
        let answer = move |request: Request<()>| {
            let fails = name == "primary" && request.uri() != "/well";
            (name == "primary").then(|| asked.add(request.method().clone()));
            std::future::ready(Response::builder().status(if fails { 503 } else { 200 }).body(()))
        };
        Member::new(name, tower::service_fn(answer)).priority(priority)
    };
    let client = presets::client().failover([member("primary", 0), member("fallback", 1)]).unwrap();
    let call = async |method, path| client.send(server::request(method, path, ())).await.unwrap();
    for _ in 0..600 {
        call(Method::POST, "/").await;
        call(Method::GET, "/").await;
        sleep(ms(100)).await;
    }
    let writes = asked.all().iter().filter(|&it| it == Method::POST).count();
    assert!(writes == 2 && (6..12).contains(&asked.count()), "{:?}", asked.all());
    assert_eq!(
        tower_keel::http::summary(&call(Method::GET, "/well").await).member(),
        Some("primary")
    );
}

#[tokio::test(start_paused = true)]
async fn among_equals_the_one_with_fewer_calls_in_flight_is_chosen() {
    let all = [Scripted::new([OK.after(secs(60))]), Scripted::new([OK])];
    let members = [Member::new("busy", all[0].clone()), Member::new("idle", all[1].clone())];
    let client = presets::client().protocol(as_told()).failover(members).unwrap();
    for _ in 0..20 {
        tokio::spawn(client.send(()));
        sleep(ms(10)).await;
    }
    assert_eq!(attempts(&all), [1, 19]);
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_hangs_goes_elsewhere_while_the_member_answers_others() {
    use http::{Method, Request, Response};

    let (start, stuck) = (Instant::now(), Notes::default());
    let member = |name: &'static str, priority| {
        let stuck = stuck.clone();
        let answer = move |request: Request<()>| {
            let hangs = name == "primary" && request.uri() == "/large" && start.elapsed() > secs(5);
            hangs.then(|| stuck.add(()));
            async move {
                sleep(if hangs { secs(9999) } else { ms(100) }).await;
                Response::builder().body(())
            }
        };
        Member::new(name, tower::service_fn(answer)).priority(priority)
    };
    let client = presets::client().failover([member("primary", 0), member("fallback", 1)]).unwrap();
    for _ in 0..600 {
        tokio::spawn(client.send(server::request(Method::GET, "/large", ())));
        let small = client.send(server::request(Method::GET, "/small", ())).await.unwrap();
        assert_eq!(tower_keel::http::summary(&small).member(), Some("primary"));
    }
    assert!(stuck.count() < 20, "{}", stuck.count());
}
