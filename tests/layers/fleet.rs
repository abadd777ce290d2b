//! Budgets and cooldowns that a few processes share.

use std::{ops::RangeInclusive, time::Duration};

use futures_util::future::join_all;
use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    BoxClient, CircuitState, CooldownLayer, Fleet, Member, Rate, Rejected, RetryBudget, RetryLayer,
    Verdict, presets,
};
use tower_keel_core::internal::random::seed_this_thread;
use tower_keel_sim::{MemoryStore, Scripted};

/// Connecting to the store and one exchange.
const FIRST_VIEW: Duration = ms(4);

pub fn fleets<const N: usize>(store: &MemoryStore, assumed: u32) -> [Fleet; N] {
    seed_this_thread(1);
    [(); N].map(|()| store.fleet(assumed).unwrap())
}

pub fn throttled_for(time: Duration) -> Play {
    fail(Verdict::throttled().with_hint(time))
}

/// How long a call that succeeds takes.
pub async fn wait_of(client: &BoxClient<Play, ()>) -> Duration {
    let start = Instant::now();
    client.send(OK).await.unwrap();
    start.elapsed()
}

/// The calls that so many `workers` get through in a `time`.
pub async fn flood(client: &BoxClient<Play, ()>, workers: usize, time: Duration) -> usize {
    let done = Notes::default();
    let work = async |_| {
        while client.send(OK).await.is_ok() {
            done.add(());
        }
        panic!("a call was rejected");
    };
    timeout(time, join_all((0..workers).map(work))).await.unwrap_err();
    done.count()
}

#[track_caller]
pub fn within(range: RangeInclusive<usize>, found: usize) {
    assert!(range.contains(&found), "{found} is not in {range:?}");
}

fn pausing(fleet: &Fleet, name: &str) -> BoxClient<Play, ()> {
    BoxClient::new(CooldownLayer::new(as_told()).shared(fleet, name).layer(puppet()))
}

fn paced(fleet: &Fleet) -> BoxClient<Play, ()> {
    let layer = CooldownLayer::new(as_told()).rate(Rate::per_second(100).unwrap());
    BoxClient::new(layer.shared(fleet, "api").layer(puppet()))
}

/// It has only a reserve, of 40.
fn reserve(fleet: &Fleet) -> RetryBudget {
    RetryBudget::ratio(0.0).reserve(40).window(secs(600)).shared(fleet, "api").build().unwrap()
}

/// The retries that ten failing calls a second get in a `time`.
async fn retries(budget: RetryBudget, time: Duration) -> usize {
    let backend = Scripted::new([FAIL]);
    let layer = RetryLayer::new(as_told()).policy(quick().max_attempts(2).build().unwrap());
    let (service, calls) = (layer.budget(budget).layer(backend.clone()), time.as_secs() * 10);
    for _ in 0..calls {
        send(&service, ()).await.unwrap_err();
        sleep(ms(100)).await;
    }
    backend.attempts() - calls as usize
}

#[tokio::test(start_paused = true)]
async fn there_is_one_reserve_which_one_process_may_spend_alone() {
    // What it has spent counts for the whole window, even once it is idle.
    for idle in [secs(2), secs(120)] {
        let [a, b, c, d] = fleets(&MemoryStore::new(), 1).each_ref().map(reserve);
        sleep(secs(5)).await;
        assert_eq!(retries(a.clone(), secs(10)).await, 40);
        sleep(idle).await;
        let others = join_all([b, c, d].map(|budget| retries(budget, secs(10)))).await;
        // The first call of each comes before it has read the key.
        within(0..=3, others.iter().sum());
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_store_each_process_spends_its_share_of_the_reserve() {
    for (down_from, assumed) in [(0, 4), (5, 1)] {
        let store = MemoryStore::new().down(secs(down_from)..Duration::MAX);
        let budgets = fleets::<4>(&store, assumed).each_ref().map(reserve);
        sleep(secs(10)).await;
        assert_eq!(join_all(budgets.map(|budget| retries(budget, secs(10)))).await, [10; 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_reaches_those_with_the_name_and_no_others() {
    let [a, b, c] = fleets(&MemoryStore::new(), 1);
    let (told, same, other) = (pausing(&a, "api"), pausing(&b, "api"), pausing(&c, "API"));
    for client in [&told, &same, &other] {
        assert!(wait_of(client).await <= FIRST_VIEW);
    }
    sleep(secs(3)).await;
    confirm(&told, throttled_for(secs(6))).await;
    sleep(ms(1100)).await;
    assert_eq!(wait_of(&other).await, ms(0));
    let wait = wait_of(&same).await;
    assert!((ms(4800)..ms(6300)).contains(&wait), "{wait:?}");
    sleep(secs(3)).await;
    assert_eq!((wait_of(&told).await, wait_of(&same).await), (ms(0), ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_of_one_key_and_outlives_a_restart_of_the_store() {
    let [a, b] = fleets(&MemoryStore::new().down(secs(2)..secs(5)), 1).map(|fleet| {
        let layer = CooldownLayer::new(as_told()).per_key(|&(key, _): &(char, Play)| key);
        let backend = service_fn(|(_, play): (char, Play)| play.into_future());
        layer.max_wait(ms(0)).shared(&fleet, "api").layer(backend)
    });
    confirm(&a, ('x', throttled_for(secs(25)))).await;
    sleep(secs(8)).await;
    for is_known in [false, true] {
        let result = send(&b, ('x', OK)).await;
        assert_eq!(result.is_err_and(|error| error.is::<Rejected>()), is_known);
        send(&b, ('y', OK)).await.unwrap();
        sleep(ms(900)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_goes_to_the_processes_that_need_it() {
    let [a, b, idle] = fleets(&MemoryStore::new(), 1).each_ref().map(paced);
    assert!(wait_of(&idle).await <= FIRST_VIEW);
    sleep(secs(3)).await;
    within(1800..=2000, flood(&a, 50, secs(20)).await);
    let (of_a, of_b) = tokio::join!(flood(&a, 50, secs(20)), flood(&b, 50, secs(20)));
    within(1800..=2050, of_a + of_b);
    within(800..=1200, of_b);
    assert_eq!(wait_of(&idle).await, ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_process_that_dies_leaves_its_share_to_the_others() {
    let [a, b] = fleets(&MemoryStore::new(), 1).each_ref().map(paced);
    tokio::join!(flood(&a, 50, secs(10)), flood(&b, 50, secs(10)));
    drop(b);
    flood(&a, 50, secs(11)).await;
    within(990..=1001, flood(&a, 50, secs(10)).await);
}

#[tokio::test(start_paused = true)]
async fn whatever_ails_the_store_the_processes_keep_to_the_rate_and_use_it() {
    let (store, during) = (MemoryStore::new, || secs(10)..secs(25));
    let slow = store().round_trip(ms(1500));
    for store in [store().down(during()), store().frozen(during()), store().full(during()), slow] {
        let clients = fleets::<4>(&store, 4).each_ref().map(paced);
        for _ in 0..8 {
            let calls = join_all(clients.iter().map(|client| flood(client, 20, secs(5)))).await;
            within(450..=525, calls.iter().sum());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_assumes_a_number_until_the_store_appears() {
    let [fleet] = fleets(&MemoryStore::new().down(secs(0)..secs(10)), 5);
    let client = paced(&fleet);
    within(190..=201, flood(&client, 50, secs(10)).await);
    flood(&client, 50, secs(5)).await;
    within(990..=1001, flood(&client, 50, secs(10)).await);
}

#[tokio::test(start_paused = true)]
async fn nobody_is_turned_away_by_the_assumed_number_before_the_store_has_been_tried() {
    let [fleet] = fleets(&MemoryStore::new(), 20);
    let layer = CooldownLayer::new(as_told()).rate(Rate::per_minute(60).unwrap());
    let (service, start) = (layer.shared(&fleet, "api").layer(puppet()), Instant::now());
    assert!(join_all((0..10).map(|_| send(&service, OK))).await.iter().all(Result::is_ok));
    assert!(start.elapsed() < secs(12), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn processes_whose_rates_differ_each_get_a_share_of_their_own() {
    let [old, new] = fleets(&MemoryStore::new(), 2);
    let [old, new] = [(old, 100), (new, 10)].map(|(fleet, rate)| {
        let layer = CooldownLayer::new(as_told()).rate(Rate::per_second(rate).unwrap());
        BoxClient::new(layer.shared(&fleet, "api").layer(puppet()))
    });
    let calls = tokio::join!(flood(&old, 200, secs(20)), flood(&new, 20, secs(20)));
    within(850..=1100, calls.0);
    within(85..=110, calls.1);
}

#[tokio::test(start_paused = true)]
async fn a_pause_goes_out_with_a_processs_first_exchange() {
    let [brief, other] = fleets(&MemoryStore::new(), 1);
    let (told, other) = (pausing(&brief, "api"), pausing(&other, "api"));
    other.send(OK).await.unwrap();
    confirm(&told, throttled_for(secs(6))).await;
    sleep(ms(10)).await;
    drop((told, brief));
    sleep(secs(2)).await;
    assert!(wait_of(&other).await > secs(3));
}

#[tokio::test(start_paused = true)]
async fn no_later_call_waits_for_a_store_that_is_frozen() {
    let [fleet] = fleets(&MemoryStore::new().frozen(secs(3)..Duration::MAX), 1);
    let preset = presets::client().protocol(as_told()).policy(quick().build().unwrap());
    let layers =
        (preset.shared(&fleet, "api"), CooldownLayer::new(as_told()).shared(&fleet, "api"));
    layers.layer(Scripted::new([OK])).oneshot(()).await.unwrap();
    for _ in 0..30 {
        let start = Instant::now();
        layers.layer(Scripted::new([FAIL, OK])).oneshot(()).await.unwrap();
        assert_eq!(start.elapsed(), ms(1));
        sleep(secs(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failover_shares_each_members_pause_and_no_circuit() {
    let [a, b] = fleets(&MemoryStore::new(), 1);
    let (limited, dead, spare) =
        (Scripted::new([throttled_for(secs(60))]), Scripted::new([FAIL]), Scripted::new([OK]));
    let [(a, _), (b, handle)] = [a, b].map(|fleet| {
        let preset = presets::client().protocol(as_told()).shared(&fleet, "api");
        let preset = preset.budget(RetryBudget::ratio(1.0).build().unwrap());
        let members = [("limited", &limited), ("dead", &dead), ("spare", &spare)];
        let members =
            (0..).zip(members).map(|(at, (name, it))| Member::new(name, it.clone()).priority(at));
        (preset.failover(members).unwrap(), preset.handle())
    });
    for _ in 0..40 {
        send(&a, ()).await.unwrap();
        sleep(ms(100)).await;
    }
    let probes = dead.attempts();
    assert!(limited.attempts() == 4 && probes < 30, "{probes} {:?}", limited.arrivals());
    sleep(secs(20)).await;
    send(&b, ()).await.unwrap();
    assert!(handle.circuits().iter().all(|circuit| circuit.state() == CircuitState::Closed));
    assert_eq!(dead.attempts(), probes + 1);
    sleep(secs(2)).await;
    let paused = handle.pauses().iter().filter_map(|key| key.pause()).max();
    assert!(paused > Some(secs(25)), "{paused:?}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_is_cleared_does_not_come_back_from_the_store() {
    let [a, b] = fleets(&MemoryStore::new(), 1);
    let layer = CooldownLayer::new(as_told()).shared(&b, "api");
    let (told, cleared) = (pausing(&a, "api"), BoxClient::new(layer.layer(puppet())));
    cleared.send(OK).await.unwrap();
    confirm(&told, throttled_for(secs(20))).await;
    sleep(secs(3)).await;
    let key = &layer.handle().keys()[0];
    assert!(key.pause().is_some());
    key.clear_pause();
    sleep(secs(3)).await;
    assert_eq!(wait_of(&cleared).await, ms(0));
}
