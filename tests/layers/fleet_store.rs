//! What a fleet asks of its store, and its background task.

use std::time::Duration;

use futures_util::future::join_all;
use support::{log::Log, *};
use tokio::{
    runtime::{Builder, Handle},
    time::{sleep, timeout},
};
use tower::{Layer, service_fn};
use tower_keel::{
    BoxClient, CooldownLayer, Fleet, Rate, Rejected, RetryBudget, presets, redis::RedisStore,
};
use tower_keel_core::internal::random::seed_this_thread;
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

#[tokio::test(start_paused = true)]
async fn a_processs_first_calls_wait_for_its_first_view_once_and_for_250_ms_at_most() {
    let (store, always) = (MemoryStore::new, || secs(0)..Duration::MAX);
    for (store, waits) in [
        (store().round_trip(ms(40)), 40..=80),
        (store().round_trip(secs(1)), 250..=250),
        (store().frozen(always()), 250..=250),
        (store().down(always()), 0..=2),
    ] {
        let [fleet] = fleets(&store, 1);
        let (first, other_name) =
            (client(&fleet), CooldownLayer::new(as_told()).shared(&fleet, "b"));
        for wait in join_all([(); 3].map(|()| wait_of(&first))).await {
            within(waits.clone(), wait.as_millis() as usize);
        }
        let other_name = BoxClient::new(other_name.layer(puppet()));
        assert_eq!([wait_of(&first).await, wait_of(&other_name).await], [ms(0); 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_view_takes_half_of_a_calls_time_at_most_and_no_budget_waits_for_it() {
    let [a, b] = fleets(&MemoryStore::new().frozen(secs(0)..Duration::MAX), 1);
    let hasty = CooldownLayer::new(as_told()).max_wait(ms(100)).shared(&a, "api");
    assert_eq!(wait_of(&BoxClient::new(hasty.layer(puppet()))).await, ms(50));
    let unpaced = presets::client().protocol(as_told()).shared(&b, "api");
    assert_eq!(wait_of(&BoxClient::new(unpaced.layer(puppet()))).await, ms(0));
}

#[tokio::test(start_paused = true)]
async fn each_pause_is_sent_at_once_even_by_a_process_that_is_ending() {
    let store = MemoryStore::new();
    let [fleet] = fleets(&store, 1);
    let ending = client(&fleet);
    // The first takes the round's one exchange for short pauses.
    for hint in [ms(150), secs(30)] {
        confirm(&ending, throttled_for(hint)).await;
    }
    drop((ending, fleet));
    sleep(ms(5)).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);

    let [fleet] = fleets(&store, 1);
    let next =
        CooldownLayer::new(as_told()).max_wait(ms(500)).shared(&fleet, "api").layer(puppet());
    assert!(send(&next, OK).await.unwrap_err().is::<Rejected>());
}

#[tokio::test(start_paused = true)]
async fn a_program_that_starts_in_a_pause_does_not_test_it_in_its_first_minute() {
    for (pause, waits) in [(30, 30..=36), (500, 60..=60)] {
        let [told, late] = fleets(&MemoryStore::new(), 1);
        confirm(&client(&told), throttled_for(secs(pause))).await;
        let layer = CooldownLayer::new(as_told()).max_wait(secs(600)).shared(&late, "api");
        let wait = wait_of(&BoxClient::new(layer.layer(puppet()))).await;
        within(waits, wait.as_secs_f64().round() as usize);
    }
}

/// The calls that get through in 10 s, of programs that start `apart` and each make so many `calls` at once.
async fn sent_by(programs: u32, apart: Duration, calls: usize, rate: Rate, assumed: u32) -> usize {
    seed_this_thread(1);
    let (store, sent) = (MemoryStore::new(), Notes::default());
    let program = async |number: u32| {
        sleep(apart * number).await;
        let layer =
            CooldownLayer::new(as_told()).rate(rate).shared(&store.fleet(assumed).unwrap(), "api");
        let client = layer.layer(puppet());
        join_all((0..calls).map(async |_| send(&client, OK).await.map(|()| sent.add(())))).await;
    };
    _ = timeout(secs(10), join_all((0..programs).map(program))).await;
    sent.count()
}

#[tokio::test(start_paused = true)]
async fn programs_that_start_together_or_soon_end_keep_to_the_rate() {
    let (bursty, steady) =
        (Rate::per_minute(50).unwrap().burst(50).unwrap(), Rate::per_second(5).unwrap());
    // The first allows 58 calls in that time, and the second 51.
    for (programs, apart, calls, rate, assumed, expected) in [
        (10, ms(0), 60, bursty, 1, 50..=66),
        (10, ms(30), 60, bursty, 1, 50..=66),
        (10, ms(0), 60, bursty, 10, 45..=60),
        (100, ms(0), 1, steady, 1, 40..=53),
        (200, ms(50), 1, steady, 1, 40..=53),
        (20, ms(490), 1, steady, 1, 20..=20),
    ] {
        within(expected, sent_by(programs, apart, calls, rate, assumed).await);
    }
}

#[tokio::test(start_paused = true)]
async fn programs_in_a_row_that_make_one_call_each_keep_to_the_rate() {
    for (rate, most) in [("12/m", 25), ("1/s", 121), ("10/s", 1201)] {
        let (store, sent) = (MemoryStore::new(), Notes::default());
        let programs = async {
            loop {
                let layer = CooldownLayer::new(as_told()).rate(rate.parse().unwrap());
                send(&layer.shared(&store.fleet(1).unwrap(), "api").layer(puppet()), OK)
                    .await
                    .unwrap();
                sent.add(());
            }
        };
        _ = timeout(secs(120), programs).await;
        within(most * 2 / 3..=most, sent.count());
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_call_waits_no_longer_once_the_store_has_refused_another_key() {
    let [fleet] = fleets(&MemoryStore::new().round_trip(ms(20)).down(secs(0)..Duration::MAX), 1);
    let client = client(&fleet);
    sleep(ms(5)).await;
    assert_eq!(wait_of(&client).await, ms(5));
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
