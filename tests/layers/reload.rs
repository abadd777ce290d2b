//! A new config on a running stack.

use futures_util::future::join_all;
use support::*;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt};
use tower_keel::{BoxClient, CircuitState, Member, Rejected, Verdict, config::ConfigLayer};
use tower_keel_sim::Scripted;

use crate::config::config;

fn running(text: &str) -> (ConfigLayer<AsTold, Play>, BoxClient<Play, ()>) {
    let layer = config(text).to_layer(as_told());
    (layer.clone(), BoxClient::new(layer.layer(puppet())))
}

#[tokio::test(start_paused = true)]
async fn new_settings_reach_every_clone_and_a_call_under_way_keeps_its_own() {
    let text = |attempts, routes| {
        format!(
            "retry = {{ fixed_delay = '1s', max_attempts = {attempts} }}\nbudget.enabled = false\n{routes}"
        )
    };
    let (layer, backend) = (config(&text(3, "")).to_layer(as_told()), Scripted::new([FAIL]));
    let mut service = layer.layer(backend.clone());
    let under_way = tokio::spawn(service.clone().oneshot(()));
    service.ready().await.unwrap();
    sleep(ms(1)).await;

    for (attempts, routes, total) in [(1, "", 4), (2, "[routes.'/a']", 6), (5, "", 11)] {
        layer.reload(&config(&text(attempts, routes)));
        service.ready().await.unwrap().call(()).await.unwrap_err();
        sleep(secs(5)).await;
        assert_eq!(backend.attempts(), total);
    }
    under_way.await.unwrap().unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_survives_the_same_file_and_another_and_then_keeps_the_new_rules() {
    let text = |failures, seconds| {
        format!(
            "retry.enabled = false\nbreaker = {{ consecutive_failures = {failures}, open_for = '{seconds}s', probes = 1 }}"
        )
    };
    let ((layer, client), heard) = (running(&text(2, 60)), Notes::default());
    let notes = heard.clone();
    layer.handle().on_transition(move |change| _ = notes.add(change.to()));
    // The same file does not even disturb the count.
    for _ in 0..2 {
        client.send(FAIL).await.unwrap_err();
        layer.reload(&config(&text(2, 60)));
    }
    for (next, left) in [(text(1, 90), 60), (text(1, 10), 10)] {
        layer.reload(&config(&next));
        assert_eq!(
            Rejected::find(&*client.send(OK).await.unwrap_err()).unwrap().retry_after(),
            secs(left)
        );
    }
    sleep(secs(10)).await;
    client.send(OK).await.unwrap();
    client.send(FAIL).await.unwrap_err();
    use CircuitState::*;
    assert_eq!(heard.all(), [Open, HalfOpen, Closed, Open]);
}

#[tokio::test(start_paused = true)]
async fn forcing_and_balances_survive() {
    for (before, after, left) in [
        ("ratio = 0, reserve = 5", "ratio = 0, reserve = 9", 6),
        ("capacity = 5", "capacity = 4", 1),
    ] {
        let text = |budget, probes| {
            format!("retry.fixed_delay = '1ms'\nbudget = {{ {budget} }}\nbreaker.probes = {probes}")
        };
        let (layer, client) = running(&text(before, 1));
        let handle = layer.handle();
        client.send(FAIL).await.unwrap_err();
        handle.force_open();
        layer.reload(&config(&text(after, 2)));
        assert_eq!(
            (handle.budgets()[0].balance(), handle.circuits()[0].state()),
            (left, CircuitState::ForcedOpen)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_survives_whether_or_not_callers_come_to_take_turns() {
    for (before, after) in
        [("max_wait = '1m'", "rate = '1000/s'"), ("learn_rate = true", "max_queue = 5")]
    {
        let text = |cooldown| format!("retry.enabled = false\ncooldown.{cooldown}");
        let ((layer, client), start) = (running(&text(before)), Instant::now());
        confirm(&client, fail(Verdict::throttled().with_hint(secs(5)))).await;
        let waiting = tokio::spawn(client.send(OK));
        sleep(secs(1)).await;
        layer.reload(&config(&text(after)));
        sleep(secs(1)).await;
        assert_eq!(layer.handle().pauses()[0].waiting(), 1);
        waiting.await.unwrap().unwrap();
        assert_eq!(start.elapsed().as_secs(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_their_turn_go_at_the_new_rate_and_share_it_with_new_ones() {
    let (layer, backend) =
        (config("cooldown.rate = '10/s'").to_layer(as_told()), Scripted::new([OK]));
    let client = BoxClient::new(layer.layer(backend.clone()));
    let early: Vec<_> = (0..20).map(|_| tokio::spawn(client.send(()))).collect();
    sleep(ms(950)).await;
    layer.reload(&config("cooldown.rate = '1/s'"));
    assert!(join_all((0..5).map(|_| client.send(()))).await.iter().all(Result::is_ok));
    assert!(join_all(early).await.iter().flatten().all(Result::is_ok));
    assert_eq!(backend.gaps()[10..], [secs(1); 14]);
}

#[tokio::test(start_paused = true)]
async fn a_failovers_members_keep_their_circuits_and_the_programs_deadline_stays() {
    let text =
        |seconds| format!("breaker = {{ consecutive_failures = 1, open_for = '{seconds}s' }}");
    let (layer, hanging) =
        (config(&text(60)).or_attempt_deadline(secs(2)).to_layer(as_told()), Scripted::new([HANG]));
    let client = layer
        .failover([
            Member::new("a", hanging.clone()),
            Member::new("b", Scripted::new([OK])).priority(1),
        ])
        .unwrap();
    for seconds in [61, 62] {
        layer.reload(&config(&text(seconds)));
        client.send(()).await.unwrap();
    }
    assert_eq!(hanging.attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn per_host_means_nothing_to_members_so_they_keep_their_state_when_it_changes() {
    let slow_down = Scripted::new([fail(Verdict::throttled().with_hint(secs(30)))]);
    let backends = [Scripted::new([OK]), slow_down, Scripted::new([OK])];
    let members = (0..).zip(backends.clone());
    let layer = config("").to_layer(as_told());
    let client =
        layer.failover(members.map(|(at, it)| Member::new(at.to_string(), it).priority(at)));
    layer.handle().circuits()[0].circuit().force_open();
    confirm(client.as_ref().unwrap(), ()).await;
    layer.reload(&config("breaker.per_host = false\ncooldown.per_host = false"));
    client.unwrap().send(()).await.unwrap();
    assert_eq!(backends.map(|it| it.attempts()), [0, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_cools_down_is_skipped_under_a_file_with_routes() {
    let slow_down = Scripted::new([fail(Verdict::throttled().with_hint(secs(30)))]);
    let members = [Member::new("a", slow_down), Member::new("b", Scripted::new([OK])).priority(1)];
    let (client, start) =
        (config("[routes.'/a']").to_layer(as_told()).failover(members).unwrap(), Instant::now());
    assert!(
        client.send(()).await.is_ok() && client.send(()).await.is_ok() && start.elapsed().is_zero()
    );
}

#[tokio::test(start_paused = true)]
async fn reloading_one_layer_leaves_the_others_of_its_config_alone() {
    let (old, new) = (config("preset = 'default'"), config("breaker.probes = 1"));
    let (reloaded, other) = (old.to_layer::<_, ()>(as_told()), new.to_layer::<_, ()>(as_told()));
    reloaded.handle().force_open();
    reloaded.reload(&new);
    assert_eq!(other.handle().circuits()[0].state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn forcing_holds_for_breakers_that_a_reload_adds_until_it_is_reset() {
    let (layer, _) = running("breaker.enabled = false");
    let states = || layer.handle().circuits().iter().map(|it| it.state()).collect::<Vec<_>>();
    layer.handle().force_open();
    layer.reload(&config("[routes.'/a'.breaker]"));
    assert_eq!(states(), [CircuitState::ForcedOpen; 2]);
    layer.handle().reset();
    layer.reload(&config("[routes.'/b'.breaker]"));
    assert_eq!(states(), [CircuitState::Closed; 2]);
}

#[tokio::test(start_paused = true)]
async fn the_retries_of_a_call_under_way_meet_the_new_breaker() {
    for routes in ["", "[routes.'/a']"] {
        let text =
            |probes| format!("retry.fixed_delay = '1s'\nbreaker.probes = {probes}\n{routes}");
        let (layer, backend) = (config(&text(1)).to_layer(as_told()), Scripted::new([FAIL]));
        let under_way = tokio::spawn(BoxClient::new(layer.layer(backend.clone())).send(()));
        sleep(ms(1)).await;
        layer.reload(&config(&text(2)));
        layer.handle().force_open();
        under_way.await.unwrap().unwrap_err();
        assert_eq!(backend.attempts(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_is_asked_for_after_a_reload_holds_new_calls() {
    let settings = ["max_wait = '1m'", "learn_rate = true"];
    for (before, after) in settings.into_iter().flat_map(|it| settings.map(|other| (it, other))) {
        let (layer, client) = running(&format!("retry.enabled = false\ncooldown.{before}"));
        let slow_down = fail(Verdict::throttled().with_hint(secs(5))).after(secs(2));
        let under_way = [(); 2].map(|()| tokio::spawn(client.send(slow_down)));
        sleep(secs(1)).await;
        layer.reload(&config(&format!("cooldown = {{ max_keys = 9, {after} }}")));
        for call in under_way {
            call.await.unwrap().unwrap_err();
        }
        let start = Instant::now();
        client.send(OK).await.unwrap();
        assert!(start.elapsed() >= secs(5), "{before}, then {after}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_leaves_takes_its_pauses_along() {
    let member = |name| Member::new(name, Scripted::new([OK]));
    let layer = config("").to_layer(as_told());
    let client = layer.failover([member("a"), member("ab")]).unwrap();
    join_all([client.send(()), client.send(())]).await;
    client.replace([member("ab")]).unwrap();
    let pauses = layer.handle().pauses();
    assert_eq!(pauses.iter().map(|it| it.key()).collect::<Vec<_>>(), [Some("ab")]);
}

#[tokio::test(start_paused = true)]
async fn a_half_open_circuit_and_one_that_is_forced_closed_stay_so() {
    let text = |probes| {
        format!("breaker = {{ consecutive_failures = 1, open_for = '10s', probes = {probes} }}")
    };
    let (layer, client) = running(&text(2));
    let state = || layer.handle().circuits()[0].state();
    client.send(FAIL).await.unwrap_err();
    sleep(secs(10)).await;
    client.send(OK).await.unwrap();
    layer.reload(&config(&text(3)));
    assert_eq!(state(), CircuitState::HalfOpen);

    layer.handle().force_closed();
    layer.reload(&config(&text(4)));
    assert_eq!(state(), CircuitState::ForcedClosed);
}

#[tokio::test(start_paused = true)]
async fn the_budget_of_each_host_survives() {
    let text = |reserve| format!("budget = {{ per_host = true, reserve = {reserve} }}");
    let layer = config(&text(5)).to_layer(tower_keel::http::Http::client());
    let client = layer.layer(tower::service_fn(async |_: http::Request<()>| {
        Ok::<_, Failure>(http::Response::new(()))
    }));
    for host in ["http://a", "http://b", "http://c"] {
        send(&client, http::Request::get(host).body(()).unwrap()).await.unwrap();
    }
    layer.reload(&config(&text(6)));
    assert_eq!(layer.handle().budgets().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn quick_reloads_do_not_starve_those_who_wait() {
    let text = |number: u64| format!("cooldown = {{ rate = '10/s', max_queue = {} }}", 99 + number);
    let ((layer, client), start) = (running(&text(0)), Instant::now());
    let calls = async { (join_all((0..11).map(|_| client.send(OK))).await, start.elapsed()) };
    let reloads = async {
        for number in 1..100 {
            sleep(ms(30)).await;
            layer.reload(&config(&text(number)));
        }
    };
    let ((results, took), ()) = tokio::join!(calls, reloads);
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(took, secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_leaves_takes_no_state_of_another_whose_name_begins_with_its_own() {
    let long = "a".repeat(300);
    for (leaves, stays) in [("a", "a?b"), ("a?b", "a"), (&long[1..], &long[..])] {
        let member = |name: &str| Member::new(name, Scripted::new([OK]));
        let layer = config("").to_layer(as_told());
        let client = layer.failover([member(leaves), member(stays)]).unwrap();
        join_all([client.send(()), client.send(())]).await;
        layer.handle().circuits().iter().for_each(|it| it.circuit().force_open());
        client.replace([member(stays)]).unwrap();
        let states: Vec<_> = layer.handle().circuits().iter().map(|it| it.state()).collect();
        assert_eq!((states, layer.handle().pauses().len()), (vec![CircuitState::ForcedOpen], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_is_turned_off_or_removed_lets_its_waiters_go() {
    for without in ["preset = 'default'", "cooldown = { enabled = false, rate = '1/s' }"] {
        let ((layer, client), start) = (running("cooldown.rate = '1/s'"), Instant::now());
        let reload = async {
            sleep(ms(1500)).await;
            layer.reload(&config(without));
        };
        let (results, ()) = tokio::join!(join_all((0..9).map(|_| client.send(OK))), reload);
        assert!(results.iter().all(Result::is_ok));
        assert_eq!(start.elapsed(), ms(1500), "{without}");
    }
}
