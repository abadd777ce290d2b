//! What a fleet asks of its store, and its background task.

use std::time::Duration;

use futures_util::future::join_all;
use support::{log::Log, *};
use tokio::{
    runtime::{Builder, Handle},
    time::sleep,
};
use tower::{Layer, service_fn};
use tower_keel::{BoxClient, CooldownLayer, Fleet, RetryBudget, presets, redis::RedisStore};
use tower_keel_fleet::internal::{Connection, Fault, Pending, Store, Totals, Update};
use tower_keel_sim::MemoryStore;

use crate::fleet::*;

fn client(fleet: &Fleet) -> BoxClient<Play, ()> {
    BoxClient::new(CooldownLayer::new(as_told()).shared(fleet, "api").layer(puppet()))
}

#[tokio::test(start_paused = true)]
async fn traffic_grows_with_the_keys_in_use_and_not_with_the_calls() {
    let store = MemoryStore::new();
    let [fleet] = fleets(&store, 1);
    let layer = CooldownLayer::new(as_told()).per_key(|&(key, _): &(u32, Play)| key);
    let backend = service_fn(|(_, play): (u32, Play)| play.into_future());
    let service = layer.shared(&fleet, "api").layer(backend);
    // A new pause is the one thing that is sent ahead of the next round.
    for (keys, play, range) in
        [(1, OK, 25..=45), (10, OK, 290..=330), (1, throttled_for(ms(150)), 50..=75)]
    {
        let before = store.commands();
        for call in 0..3000 {
            let service = service.clone();
            tokio::spawn(tower::ServiceExt::oneshot(service, (call % keys, play)));
            sleep(ms(10)).await;
        }
        within(range, (store.commands() - before) as usize);
        sleep(secs(400)).await;
    }
    let before = store.commands();
    sleep(secs(30)).await;
    assert_eq!(store.commands() - before, 10, "only the count of processes goes on");
}

#[tokio::test(start_paused = true)]
async fn one_line_is_logged_when_the_store_is_lost_and_one_when_it_is_back() {
    let (store, during) = (MemoryStore::new, || secs(5)..secs(30));
    for (store, cause) in [
        (store().down(during()), "unreachable"),
        (store().frozen(during()), "timeout"),
        (store().full(during()), "full"),
    ] {
        let (log, [client]) = (Log::capture(), fleets(&store, 1).each_ref().map(client));
        for _ in 0..60 {
            client.send(OK).await.unwrap();
            sleep(secs(1)).await;
        }
        let lost = format!(r#"WARN tower_keel::fleet: store lost cause="{cause}""#);
        assert_eq!(log.lines(), [&lost, "INFO tower_keel::fleet: store is back"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_task_ends_with_its_last_handle() {
    let tasks = async || {
        sleep(ms(2503)).await;
        Handle::current().metrics().num_alive_tasks()
    };
    let [fleet] = fleets(&MemoryStore::new(), 1);
    assert_eq!(tasks().await, 0);
    let budget = RetryBudget::ratio(0.1).shared(&fleet, "api").build().unwrap();
    let client = client(&fleet);
    client.send(OK).await.unwrap();
    drop((fleet, budget));
    assert_eq!(tasks().await, 1);
    drop(client);
    assert_eq!(tasks().await, 0);
}

#[test]
fn a_fleet_is_made_outside_a_runtime_and_goes_on_in_the_next_one() {
    let store = MemoryStore::new();
    let [client] = fleets(&store, 1).each_ref().map(client);
    for _ in 0..2 {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let before = store.commands();
        runtime.unwrap().block_on(async {
            client.send(OK).await.unwrap();
            sleep(ms(500)).await;
        });
        assert!(store.commands() > before);
    }
}

/// Notes its connections and the keys that it is sent, and answers each with a fault.
#[derive(Clone)]
struct Spy {
    fault: Fault,
    connections: Notes<()>,
    keys: Notes<String>,
}

impl Spy {
    fn new(fault: Fault) -> Self {
        Self { fault, connections: Notes::default(), keys: Notes::default() }
    }
}

impl Store for Spy {
    fn connect(&self) -> Pending<'_, Result<Box<dyn Connection>, Fault>> {
        self.connections.add(());
        Box::pin(async { Ok(Box::new(self.clone()) as _) })
    }
}

impl Connection for Spy {
    fn exchange<'a>(
        &'a mut self,
        updates: &'a [Update],
    ) -> Pending<'a, Vec<Result<Totals, Fault>>> {
        updates.iter().for_each(|update| _ = self.keys.add(update.key.to_string()));
        Box::pin(async { vec![Err(self.fault); updates.len()] })
    }
}

/// A primary that has become a replica keeps its connections, and refuses every write.
#[tokio::test(start_paused = true)]
async fn a_store_that_refuses_everything_is_connected_anew_unless_it_is_only_full() {
    for (fault, connections) in [(Fault::Other, 10..=11), (Fault::Full, 1..=1)] {
        let spy = Spy::new(fault);
        let client = client(&tower_keel_fleet::internal::join(spy.clone(), 1).unwrap());
        client.send(OK).await.unwrap();
        sleep(secs(10)).await;
        within(connections, spy.connections.count());
    }
}

#[tokio::test(start_paused = true)]
async fn pauses_that_begin_together_all_reach_the_store_ahead_of_the_next_round() {
    let store = MemoryStore::new();
    let [fleet] = fleets(&store, 1);
    let layer = CooldownLayer::new(as_told()).per_key(|&(key, _): &(u32, Play)| key);
    let backend = service_fn(|(_, play): (u32, Play)| play.into_future());
    let service = layer.shared(&fleet, "api").layer(backend);
    let play_all = |play| join_all([0, 1, 2].map(|key| send(&service, (key, play))));
    play_all(OK).await;
    sleep(secs(3)).await;
    let earlier = store.commands();
    while store.commands() == earlier {
        sleep(ms(10)).await;
    }
    sleep(ms(100)).await;

    let after_a_round = store.commands();
    for _ in 0..2 {
        play_all(throttled_for(secs(60))).await;
    }
    sleep(ms(100)).await;
    assert_eq!(store.commands() - after_a_round, 3);
}

/// Processes of different releases must find each other, so these never change within a format.
#[tokio::test(start_paused = true)]
async fn keys_are_the_same_digests_in_every_process_and_hold_no_credential() {
    let spy = Spy::new(Fault::Full);
    let preset = presets::llm()
        .shared(&tower_keel_fleet::internal::join(spy.clone(), 1).unwrap(), "my {llm}\n");
    let backend = service_fn(async |_| Ok::<_, Failure>(http::Response::new(String::new())));
    let request = http::Request::post("https://api.example/v1/chat?key=hunter2")
        .header("authorization", "Bearer hunter2")
        .body(r#"{"model":"small"}"#.to_owned());
    send(&preset.layer(backend), request.unwrap()).await.unwrap();
    sleep(secs(2)).await;
    let keys = Vec::from_iter(std::collections::BTreeSet::from_iter(spy.keys.all()));
    let expected =
        ["budget:0562699fbad7f9ce", "cooldown:5f8b85816cca1746", "processes:8cc0fba1b14e48f1"];
    assert_eq!(keys, expected.map(|rest| format!("my__llm__:{rest}")));
}

#[test]
fn bad_settings_are_errors_at_once_and_show_no_password() {
    let store = |scheme| RedisStore::new(format!("{scheme}://:hunter2@127.0.0.1:1"));
    for (store, setting) in [
        (store("http"), "url"),
        (store("redis").processes(0), "processes"),
        (store("redis").prefix(""), "prefix"),
        (store("redis").prefix("a b"), "prefix"),
        (store("redis").root_certificates("-"), "root_certificates"),
        (store("rediss").root_certificates("not PEM"), "root_certificates"),
    ] {
        let error = store.fleet().unwrap_err();
        assert_eq!(error.setting(), setting);
        assert!(!format!("{store:?} {error} {error:?}").contains("hunter2"));
    }
    let fleet = store("redis").fleet().unwrap();
    assert!(!format!("{:?}", presets::llm().shared(&fleet, "api")).contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn a_wild_hint_is_shared_for_an_hour_at_most() {
    let [a, b] = fleets(&MemoryStore::new(), 1).map(|fleet| {
        let layer = CooldownLayer::new(as_told()).shared(&fleet, "api");
        (layer.handle(), layer.layer(puppet()))
    });
    send(&b.1, OK).await.unwrap();
    confirm(&a.1, throttled_for(Duration::MAX)).await;
    sleep(secs(3)).await;
    assert_eq!(b.0.keys()[0].pause().map(|pause| pause.as_secs().div_ceil(10)), Some(360));
}

#[tokio::test(start_paused = true)]
async fn a_key_with_no_new_calls_is_exchanged_for_as_long_as_some_wait() {
    let pause = throttled_for(secs(90));
    for (rate, first, waiters, is_exchanged) in [
        (Some("1/s"), OK, 90, true),
        (Some("1/s"), OK, 0, false),
        (None, pause, 20, true),
        (None, pause, 0, false),
    ] {
        let store = MemoryStore::new();
        let [fleet] = fleets(&store, 1);
        let layer = CooldownLayer::new(as_told()).max_wait(secs(600));
        let layer = rate.iter().fold(layer, |layer, rate| layer.rate(rate.parse().unwrap()));
        let service = layer.shared(&fleet, "api").layer(puppet());
        confirm(&service, first).await;
        for _ in 0..waiters {
            tokio::spawn(tower::ServiceExt::oneshot(service.clone(), first));
        }
        sleep(secs(40)).await;
        let before = store.commands();
        sleep(secs(30)).await;
        // Ten of them count the processes.
        let expected = if is_exchanged { 39..=41 } else { 10..=10 };
        within(expected, (store.commands() - before) as usize);
    }
}
