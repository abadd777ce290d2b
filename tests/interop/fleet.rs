//! Twenty proxies, each a process, keep to one budget and one rate while their store fails.

use std::{cell::Cell, fs, process::Stdio, time::Duration};

use axum::{Router, routing::get};
use futures_util::future::join_all;
use http::StatusCode;
use support::{server::*, *};
use tempfile::NamedTempFile;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::{process::*, redis::Server};

const PROXIES: usize = 20;
const RATE: f64 = 40.0;
const SETTINGS: &str = "
name = 'api'
retry.fixed_delay = '5ms'
breaker.enabled = false
cooldown.rate = '40/s'
routes.'/flaky'.cooldown.enabled = false
";

#[tokio::test]
#[ignore = "needs redis-server and the built examples"]
async fn twenty_proxies_keep_to_one_budget_and_one_rate_while_the_store_fails() {
    let (limited, attempts) = (Notes::default(), Notes::default());
    let (of_limited, of_flaky) = (limited.clone(), attempts.clone());
    let flaky =
        async move || [StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE][of_flaky.add(()) % 2];
    let app = Router::new().route("/limited", get(async move || _ = of_limited.add(())));
    let upstream = serve(app.route("/flaky", get(flaky))).await;

    let (mut store, settings) = (Server::start(None, "").await, NamedTempFile::new().unwrap());
    fs::write(&settings, SETTINGS).unwrap();
    let mut proxies = Vec::new();
    for _ in 0..PROXIES {
        let (address, mut proxy) = (reserved_address(), example("proxy"));
        proxy.args(["--listen", &address.to_string(), "--upstream", &upstream]);
        proxy.args(["--redis", &store.url(), "--config"]).arg(settings.path());
        proxies.push((address, proxy.stderr(Stdio::piped()).spawn().unwrap()));
        until_listening(address).await;
    }

    let (client, is_over, times) =
        (reqwest_client(), Cell::new(false), Notes::<Duration>::default());
    let call = async |proxy: usize, path: &str| {
        let url = format!("http://{}{path}", proxies[proxy % PROXIES].0);
        client.get(url).send().await.unwrap().status()
    };
    let as_fast_as_allowed = async |proxy| {
        while !is_over.get() {
            assert_eq!(call(proxy, "/limited").await, 200);
        }
    };
    let five_a_second = async |proxy| {
        sleep(ms(10) * proxy as u32).await;
        let mut ticks = interval(ms(200));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !is_over.get() {
            ticks.tick().await;
            let start = Instant::now();
            assert!([200, 503].contains(&call(proxy, "/flaky").await.as_u16()));
            times.add(start.elapsed());
        }
    };
    let watch = async |phase: &str| {
        let (start, before) = (Instant::now(), [limited.count(), attempts.count(), times.count()]);
        sleep(secs(12)).await;
        let paced = limited.count() - before[0];
        let rate = paced as f64 / start.elapsed().as_secs_f64();
        let mut times = times.all().split_off(before[2]);
        let load = (paced + attempts.count() - before[1]) as f64 / (paced + times.len()) as f64;
        times.sort();
        let slow = times[times.len() * 19 / 20];
        println!("{phase}: {rate:.1} calls a second, load {load:.3}, 95% within {slow:?}");
        assert!((0.8..=1.05).contains(&(rate / RATE)) && (1.05..=1.15).contains(&load), "{phase}");
        // A call that waited for a frozen store would take its timeout, which is longer.
        assert!(slow < secs(1), "{phase}");
    };
    let trouble = async {
        sleep(secs(4)).await;
        watch("up").await;
        store.kill().await;
        watch("killed").await;
        store.restart().await;
        watch("restarted").await;
        store.freeze();
        watch("frozen").await;
        store.thaw();
        watch("thawed").await;
        is_over.set(true);
    };
    tokio::join!(
        join_all((0..2 * PROXIES).map(as_fast_as_allowed)),
        join_all((0..PROXIES).map(five_a_second)),
        trouble
    );

    for (_, mut proxy) in proxies {
        proxy.start_kill().unwrap();
        let log = String::from_utf8(proxy.wait_with_output().await.unwrap().stderr).unwrap();
        let counts = ["store lost", "store is back", "hunter2"].map(|it| log.matches(it).count());
        assert_eq!(counts, [2, 2, 0], "{log}");
    }
}
