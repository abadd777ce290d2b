//! One suite for the simulator's store and for the script in a real server, so that they can't drift apart.

use std::time::Duration;

use support::*;
use tokio::time::sleep;
use tower_keel::redis::RedisStore;
use tower_keel_fleet::internal::*;
use tower_keel_sim::MemoryStore;

use crate::redis::Server;

/// A process's side of one key.
struct Process {
    connection: Box<dyn Connection>,
    update: Update,
}

impl Process {
    async fn new(store: &impl Store, key: &str) -> Self {
        let (key, gauges) = (key.into(), Gauges::default());
        let update = Update { key, gauges, replaces: None, pause: None, deadline: None };
        Self { connection: store.connect().await.unwrap(), update }
    }

    async fn send(&mut self) -> Totals {
        self.connection.exchange(std::slice::from_ref(&self.update)).await.remove(0).unwrap()
    }

    /// Reports `figure`, and gives the number of processes, the sum, and whether it replaced its last one.
    async fn report(&mut self, figure: f64) -> (f64, f64, bool) {
        self.update.gauges = [1.0, figure, 2.0 * figure, 0.0, 1e15, -0.0];
        let totals = self.send().await;
        self.update.replaces = Some(Entry { epoch: totals.epoch, gauges: self.update.gauges });
        let [processes, sum, rest @ ..] = totals.gauges;
        assert_eq!(rest, [2.0 * sum, 0.0, processes * 1e15, 0.0]);
        (processes, sum, totals.has_replaced)
    }

    /// Asks for a pause, and gives the seconds that are left of the key's.
    async fn pause(&mut self, ends: Duration, left: Duration) -> f64 {
        self.update.pause = Some(Pause { ends, left });
        self.send().await.pause.as_secs_f64().round()
    }
}

async fn sums_are_of_each_live_processs_last_report(store: &impl Store) {
    let (mut a, mut b) = (Process::new(store, "sums").await, Process::new(store, "sums").await);
    assert_eq!(a.report(0.25).await, (1.0, 0.25, false));
    assert_eq!(b.report(10.0).await, (2.0, 10.25, false));
    assert_eq!(a.report(0.5).await, (2.0, 10.5, true));
    assert_eq!(Process::new(store, "other").await.report(7.0).await, (1.0, 7.0, false));
    sleep(EPOCH + ms(10)).await;
    assert_eq!(a.report(1.0).await, (2.0, 11.0, true));
    assert!((EPOCH..2 * EPOCH).contains(&a.send().await.age));
    sleep(EPOCH + ms(10)).await;
    assert_eq!(a.report(2.0).await, (1.0, 2.0, true));
    assert_eq!(b.report(20.0).await, (2.0, 22.0, false));
}

async fn a_pause_outlasts_the_sums_of_a_key_that_nobody_uses(store: &impl Store) {
    let (mut a, mut b) = (Process::new(store, "idle").await, Process::new(store, "idle").await);
    a.report(1.0).await;
    a.pause(Duration::MAX, secs(100)).await;
    sleep(2 * EPOCH + ms(10)).await;
    assert_eq!(b.report(2.0).await, (1.0, 2.0, false));
    assert!((secs(80)..secs(90)).contains(&b.send().await.pause));
}

async fn the_longest_pause_holds_within_its_bounds(store: &impl Store) {
    let mut a = Process::new(store, "pauses").await;
    let now = a.send().await.now;
    assert_eq!(a.pause(now, secs(500)).await, 0.0);
    assert_eq!(a.pause(now + secs(500), secs(60)).await, 60.0);
    assert!((55.0..=60.0).contains(&a.pause(now + secs(500), secs(5)).await));
    assert_eq!(a.pause(Duration::MAX, Duration::MAX).await, LONGEST_PAUSE.as_secs_f64());
}

async fn a_late_update_changes_nothing(store: &impl Store) {
    let (mut a, mut b) = (Process::new(store, "late").await, Process::new(store, "late").await);
    let now = b.send().await.now;
    sleep(ms(10)).await;
    a.update.gauges = [1.0; 6];
    a.update.deadline = Some(now);
    let totals = a.send().await;
    assert!(
        a.update.is_late(totals.now) && totals == Totals { now: totals.now, ..Totals::default() }
    );
    b.update.deadline = Some(now + secs(60));
    assert_eq!(b.report(3.0).await, (1.0, 3.0, false));
}

async fn many_updates_are_answered_in_order(store: &impl Store) {
    let Process { mut connection, update } = Process::new(store, "").await;
    let nth =
        |n: u32| Update { key: n.to_string().into(), gauges: [n.into(); 6], ..update.clone() };
    let updates = Vec::from_iter((0..500).map(nth));
    let answers = connection.exchange(&updates).await;
    assert!(answers.iter().map(|it| it.unwrap().gauges).eq(updates.iter().map(|it| it.gauges)));
}

async fn suite(store: impl Store) {
    many_updates_are_answered_in_order(&store).await;
    tokio::join!(
        sums_are_of_each_live_processs_last_report(&store),
        a_pause_outlasts_the_sums_of_a_key_that_nobody_uses(&store),
        the_longest_pause_holds_within_its_bounds(&store),
        a_late_update_changes_nothing(&store),
    );
}

#[tokio::test(start_paused = true)]
async fn the_simulators_store_passes() {
    suite(MemoryStore::new()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_real_server_passes_and_its_keys_expire() {
    let server = Server::start(None, "").await;
    suite(RedisStore::new(server.url()).prefix("app").to_store().unwrap()).await;
    sleep(ms(500)).await;
    let keys = server.ask("keys *").await;
    let mut keys = Vec::from_iter(keys.lines());
    keys.sort();
    assert_eq!(keys, ["app:v1:idle", "app:v1:pauses", "app:v1:sums"]);
    assert!((1..=10).contains(&server.ask("ttl app:v1:sums").await.parse().unwrap()));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_real_cluster_passes() {
    let nodes = Server::cluster(None).await;
    suite(RedisStore::new(nodes[0].url()).to_store().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn garbage_in_a_key_is_overwritten_and_a_lost_script_is_sent_again() {
    let server = Server::start(None, "").await;
    let mut process = Process::new(&RedisStore::new(server.url()).to_store().unwrap(), "k").await;
    let filled = |word: &str| format!("{word} ").repeat(15);
    let values = ["nan", "inf", "-1", "1e29", "1e300", "é"].map(filled);
    let values = values.into_iter().chain(["".into(), "1 2 3".into(), "9".repeat(100_000)]);
    let others = [["hset", "keel:v1:k", "a", "b"], ["rpush", "keel:v1:k", "a", "b"]];
    let values = Vec::from_iter(values);
    let sets = values.iter().map(|value| vec!["set", "keel:v1:k", value]);
    for garbage in sets.chain(others.map(Vec::from)) {
        server.ask("flushall").await;
        server.ask("script flush").await;
        server.ask_with(garbage).await;
        assert_eq!(process.report(1.0).await, (1.0, 1.0, false));
        assert_eq!(process.report(2.0).await, (1.0, 2.0, true));
        assert!((1..=10).contains(&server.ask("ttl keel:v1:k").await.parse().unwrap()));
    }
}

/// Processes of other releases read and write the same values, so this holds for as long as `v1` does.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_value_of_format_1_is_read() {
    let server = Server::start(None, "").await;
    let mut process = Process::new(&RedisStore::new(server.url()).to_store().unwrap(), "k").await;
    let now = process.send().await.now;
    let [present, last, pause] = [now, now - EPOCH, now + secs(100)].map(|at| at.as_micros());
    let value = format!("{present} {last} {pause} 1 2 3 4 5 6.5 10 20 30 40 50 60 ");
    server.ask_with(["set", "keel:v1:k", &value]).await;
    let totals = process.send().await;
    assert_eq!((totals.epoch, totals.gauges), (now, [11.0, 22.0, 33.0, 44.0, 55.0, 66.5]));
    assert_eq!(totals.now + totals.pause, now + secs(100));
    assert_eq!(server.ask("get keel:v1:k").await, value.trim());
}
