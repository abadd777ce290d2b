//! Two processes share their pauses through each kind of real store, and through its failures.

use support::{log::Log, server::soon, *};
use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_keel::{BoxClient, CooldownLayer, Rejected, Verdict, config::Config, redis::RedisStore};
use tower_keel_fleet::internal::{Store, Update};

use crate::redis::*;

struct Pair([BoxClient<(u32, Play), ()>; 2], u32);

impl Pair {
    fn new(store: &RedisStore) -> Self {
        let process = |()| {
            let layer = CooldownLayer::new(as_told()).per_key(|&(key, _): &(u32, Play)| key);
            let layer = layer.max_wait(ms(0)).shared(&store.fleet().unwrap(), "api");
            BoxClient::new(layer.layer(service_fn(|(_, play): (u32, Play)| play.into_future())))
        };
        Self([(); 2].map(process), 0)
    }

    /// Returns once the second has heard of the first's pauses, on enough new keys to reach every node.
    async fn share(&mut self) {
        let ([first, second], keys) = (&self.0, self.1..self.1 + 20);
        self.1 = keys.end;
        soon(async {
            let throttle = |key| first.send((key, fail(Verdict::throttled().with_hint(secs(600)))));
            // It takes two refusals to begin a pause.
            for key in keys.clone().chain(keys.clone()) {
                throttle(key).await.unwrap_err();
            }
            for key in keys {
                while second.send((key, OK)).await.is_ok() {
                    throttle(key).await.unwrap_err();
                    sleep(ms(20)).await;
                }
            }
        })
        .await;
    }
}

async fn until_logged(log: &Log, text: &str, times: usize) {
    let count = || log.lines().iter().filter(|line| line.contains(text)).count();
    soon(async {
        while count() < times {
            sleep(ms(20)).await;
        }
    })
    .await;
    assert_eq!(count(), times, "{:?}", log.lines());
}

fn trusting(tls: &Tls, url: &str) -> RedisStore {
    RedisStore::new(url).root_certificates(tls.0.clone())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_server_with_tls_that_comes_late_restarts_and_fills_up() {
    let (tls, log) = (Tls::new(), Log::capture());
    let mut server = Server::start(Some(&tls), "").await;
    server.kill().await;
    let mut pair = Pair::new(&trusting(&tls, &format!("{}/3", server.url())));
    until_logged(&log, r#"store lost cause="unreachable""#, 2).await;
    server.restart().await;
    pair.share().await;
    until_logged(&log, "store is back", 2).await;
    assert!(server.ask("info keyspace").await.contains("db3:keys=21,expires=21"));

    server.ask("config set maxmemory 1").await;
    until_logged(&log, r#"store lost cause="full""#, 2).await;
    server.restart().await;
    pair.share().await;
    until_logged(&log, "store is back", 4).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_with_tls_that_has_a_node_frozen_and_one_restarted() {
    let (tls, log) = (Tls::new(), Log::capture());
    let mut nodes = Server::cluster(Some(&tls)).await;
    let url = format!("rediss://app:pw@{},{}", nodes[0].address, nodes[1].address);
    let mut pair = Pair::new(&trusting(&tls, &url));
    pair.share().await;
    for node in &nodes {
        assert_ne!(node.ask("dbsize").await, "0");
    }
    nodes[0].freeze();
    until_logged(&log, "store lost", 2).await;
    nodes[0].thaw();
    until_logged(&log, "store is back", 2).await;
    nodes[1].kill().await;
    until_logged(&log, "store lost", 4).await;
    nodes[1].restart().await;
    pair.share().await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_whose_certificate_lacks_the_addresses_that_it_announces_even_as_it_grows() {
    let (tls, log) = (Tls::of("localhost"), Log::capture());
    let nodes = Server::cluster(Some(&tls)).await;
    let url = format!("rediss://app:pw@localhost:{}", nodes[0].address.port());
    let mut pair = Pair::new(&trusting(&tls, &url));
    pair.share().await;
    assert_eq!(log.lines().iter().find(|line| line.contains("store lost")), None);

    let (new, seed) = (Server::node(Some(&tls)).await, nodes[0].address);
    new.ask(&format!("--cluster add-node {} {seed}", new.address)).await;
    for node in nodes.iter().chain([&new]) {
        node.until("cluster info", "cluster_known_nodes:4").await;
        node.until("cluster info", "cluster_state:ok").await;
    }
    let ids = [nodes[0].ask("cluster myid").await, new.ask("cluster myid").await];
    let (from, to) = (format!("--cluster-from {}", ids[0]), format!("--cluster-to {}", ids[1]));
    new.ask(&format!("--cluster reshard {seed} {from} {to} --cluster-slots 3000 --cluster-yes"))
        .await;
    pair.share().await;
    pair.share().await;
    assert_ne!(new.ask("dbsize").await, "0");

    let (log, _pair) =
        (Log::capture(), Pair::new(&trusting(&tls, &format!("rediss://app:pw@{seed}"))));
    until_logged(&log, r#"store lost cause="tls""#, 2).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_whose_slot_is_moving_is_followed_with_the_documented_rights() {
    let nodes = Server::cluster(None).await;
    let store = RedisStore::new(format!("redis://app:pw@{}", nodes[0].address)).to_store().unwrap();
    let (key, gauges) = ("{b}".into(), [1.0; 6]);
    let update = [Update { key, gauges, replaces: None, pause: None, deadline: None }];
    let slot = nodes[0].ask("cluster keyslot b").await;
    let ids = [nodes[0].ask("cluster myid").await, nodes[1].ask("cluster myid").await];
    assert_eq!(nodes[1].ask(&format!("cluster setslot {slot} importing {}", ids[0])).await, "OK");
    assert_eq!(nodes[0].ask(&format!("cluster setslot {slot} migrating {}", ids[1])).await, "OK");

    let answers = store.connect().await.unwrap().exchange(&update).await;
    assert_eq!(answers[0].map(|it| it.gauges), Ok(gauges));
    assert_eq!(nodes[1].ask("dbsize").await, "1");
    for node in &nodes {
        let denied = node.ask("acl log").await;
        assert!(
            denied.lines().filter(|it| *it == "object").count()
                == denied.matches("client|").count(),
            "{denied}"
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_short_program_leaves_its_pause_to_the_next() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let lasting = runtime();
    let server = lasting.block_on(Server::start(None, ""));
    let program = |plays: &[Play]| {
        runtime().block_on(async {
            let fleet = RedisStore::new(server.url()).fleet().unwrap();
            let layer = CooldownLayer::new(as_told()).max_wait(secs(1)).shared(&fleet, "api");
            let (client, mut are_rejected) = (layer.layer(puppet()), Vec::new());
            for &play in plays {
                are_rejected.push(send(&client, play).await.is_err_and(|it| it.is::<Rejected>()));
            }
            are_rejected
        })
    };
    assert_eq!(program(&[fail(Verdict::throttled().with_hint(secs(600))); 2]), [false; 2]);
    assert_eq!(program(&[OK]), [true]);
    lasting.block_on(async { drop(server) });
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn sentinels_with_tls_whose_primary_dies() {
    let tls = Tls::new();
    let (mut primary, replica, sentinels) = Server::watched(Some(&tls)).await;
    let hosts = Vec::from_iter(sentinels.iter().map(|it| it.address.to_string())).join(",");
    let url = format!("rediss+sentinel://app:pw@{hosts}/main?sentinel_password={IN_URL}");
    let mut pair = Pair::new(&trusting(&tls, &url));
    pair.share().await;
    primary.kill().await;
    pair.share().await;
    assert!(replica.ask("role").await.starts_with("master"));
    // The first that is asked does not answer.
    sentinels[0].freeze();
    Pair::new(&trusting(&tls, &url)).share().await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_log_names_the_cause_and_not_the_password() {
    let tls = Tls::new();
    let server = Server::start(
        Some(&tls),
        "user limited on >hunter2 ~other:* +@all\nuser blind on >hunter2 ~* +@all -get",
    )
    .await;
    let (url, address) = (server.url(), server.address);
    let as_cluster = format!("{url},{address}");
    let as_sentinel = format!("rediss+sentinel://{address}/main?sentinel_password=hunter2");
    for (store, cause) in [
        (trusting(&tls, &url.replace(IN_URL, "hunter2")), "denied"),
        (trusting(&tls, &format!("rediss://{address}")), "denied"),
        (trusting(&tls, &format!("rediss://limited:hunter2@{address}")), "denied"),
        (trusting(&tls, &format!("rediss://blind:hunter2@{address}")), "denied"),
        (trusting(&tls, &as_cluster.replace(IN_URL, "hunter2")), "denied"),
        (trusting(&tls, &as_sentinel), "denied"),
        (trusting(&tls, &format!("{url}/99")), "database"),
        (trusting(&tls, &as_cluster), "no_cluster"),
        (trusting(&Tls::new(), &url), "tls"),
        (trusting(&Tls::new(), &as_cluster), "tls"),
        (trusting(&Tls::new(), &as_sentinel), "tls"),
        (RedisStore::new(url.replace("rediss", "redis")), "unreachable"),
    ] {
        let (log, _pair) = (Log::capture(), Pair::new(&store));
        until_logged(&log, "store lost", 2).await;
        let line = format!(r#"WARN tower_keel::fleet: store lost cause="{cause}""#);
        assert_eq!(log.lines(), [&*line; 2]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_files_store_is_joined_kept_through_a_reload_and_left() {
    let server = Server::start(None, &user("any")).await;
    let config = |more: &str| {
        let text =
            format!("[cooldown]\n[redis]\nurl = 'redis://app:pw@{}/2'\n{more}", server.address);
        toml::from_str::<Config>(&text).unwrap()
    };
    let clients = async || {
        sleep(secs(2)).await;
        let list = server.ask("client list").await;
        let ours = list.lines().filter(|line| line.contains("user=app"));
        Vec::from_iter(ours.map(|line| line.split(' ').next().unwrap().to_owned()))
    };
    let layer = config("").to_layer(as_told());
    let service = layer.layer(puppet());
    send(&service, OK).await.unwrap();
    let first = clients().await;
    assert_eq!((first.len(), &*server.ask("-n 2 dbsize").await), (1, "3"));

    layer.reload(&config("[retry]\nmax_attempts = 2"));
    send(&service, OK).await.unwrap();
    assert_eq!(clients().await, first);
    layer.reload(&config("enabled = false"));
    send(&service, OK).await.unwrap();
    assert_eq!(clients().await, [""; 0]);
}
