//! Config files in a fleet.

use std::time::Duration;

use support::*;
use tokio::time::sleep;
use tower::Layer;
use tower_keel::{
    BoxClient, Fleet,
    config::{Config, ConfigLayer},
};
use tower_keel_sim::MemoryStore;

use crate::{config::config, fleet::*};

fn running(text: &str, fleet: &Fleet) -> (ConfigLayer<AsTold, Play>, BoxClient<Play, ()>) {
    let layer = config(text).shared(fleet).to_layer(as_told());
    (layer.clone(), BoxClient::new(layer.layer(puppet())))
}

#[tokio::test(start_paused = true)]
async fn files_with_one_name_share_their_cooldown_unless_it_says_no() {
    let plain = "name = 'api'\nretry.enabled = false\n[cooldown]\n";
    for (other, is_shared) in [
        (plain.into(), true),
        (format!("{plain}shared = false"), false),
        (plain.replace("api", "other"), false),
    ] {
        let [a, b] = fleets(&MemoryStore::new(), 1);
        let ((_, a), (_, b)) = (running(plain, &a), running(&other, &b));
        b.send(OK).await.unwrap();
        confirm(&a, throttled_for(secs(6))).await;
        sleep(secs(3)).await;
        assert_eq!(wait_of(&b).await > secs(2), is_shared, "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn so_they_do_their_budget() {
    let plain =
        "retry.fixed_delay = '1ms'\nbreaker.enabled = false\n[budget]\nratio = 0\nreserve = 6\n";
    for (text, left) in [(plain.into(), 0), (format!("{plain}shared = false"), 6)] {
        let [(_, a), (layer, b)] = fleets(&MemoryStore::new(), 1).map(|it| running(&text, &it));
        b.send(OK).await.unwrap();
        sleep(secs(3)).await;
        for _ in 0..3 {
            a.send(FAIL).await.unwrap_err();
        }
        sleep(secs(3)).await;
        assert_eq!(layer.handle().budgets()[0].balance(), left, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_fleet_and_the_processs_one_share() {
    let text = |rate| format!("cooldown.rate = '{rate}/s'");
    let [(a, of_a), (b, of_b)] = fleets(&MemoryStore::new(), 2).map(|it| running(&text(100), &it));
    for rate in [100, 100, 200, 50, 100] {
        [&a, &b].iter().for_each(|layer| layer.reload(&config(&text(rate))));
        let calls = tokio::join!(flood(&of_a, 20, secs(5)), flood(&of_b, 20, secs(5)));
        within(rate * 45 / 10..=rate * 51 / 10, calls.0 + calls.1);
    }
    a.reload(&config(&(text(100) + "\ncooldown.shared = false")));
    within(490..=501, flood(&of_a, 20, secs(5)).await);
}

#[tokio::test(start_paused = true)]
async fn a_routes_own_cooldown_is_shared_with_that_route_alone() {
    let text = "retry.enabled = false\n[cooldown]\n[routes.'/slow'.cooldown]\nmax_wait = '0s'";
    let backend = tower::service_fn(async |request: http::Request<String>| {
        let status = if request.body().is_empty() { 200 } else { 429 };
        http::Response::builder().status(status).header("retry-after", "6").body(String::new())
    });
    let [a, b] = fleets(&MemoryStore::new(), 1).map(|fleet| {
        config(text).shared(&fleet).to_layer(tower_keel::http::Http::client()).layer(backend)
    });
    let request = |path, body: &str| {
        http::Request::get(format!("http://api.example{path}")).body(body.to_owned()).unwrap()
    };
    for path in ["/slow", "/other"] {
        send(&b, request(path, "")).await.unwrap();
    }
    confirm(&a, request("/slow", "too many")).await;
    sleep(secs(2)).await;
    let start = tokio::time::Instant::now();
    send(&b, request("/slow", "")).await.unwrap_err();
    send(&b, request("/other", "")).await.unwrap();
    assert_eq!(start.elapsed(), ms(0));
}

#[test]
fn a_bad_setting_is_named() {
    for (text, key) in [
        ("[redis]", "redis.url"),
        ("redis.url = 'localhost:6379'", "redis.url"),
        ("redis = { url = 'redis://a', processes = 0 }", "redis.processes"),
        ("redis = { url = 'redis://a', prefix = 'a b' }", "redis.prefix"),
        ("redis = { url = 'rediss://a', root_certificates = 'ca.pem' }", "redis.root_certificates"),
        ("redis = { url = 'redis://a', proceses = 2 }", "redis.proceses"),
        ("budget = { capacity = 10, shared = true }", "budget.shared"),
    ] {
        let error = toml::from_str::<Config>(text).unwrap_err();
        assert!(error.message().contains(key), "{text}: {error}");
    }
    config("redis.enabled = false");
}

/// The calls that each of two processes makes in 20 s, while the first reloads so many `times`.
async fn calls_amid_reloads(assumed_processes: u32, times: u64, gap: Duration) -> (usize, usize) {
    let text = |seconds| format!("cooldown = {{ rate = '20/s', max_wait = '{seconds}s' }}");
    let [(a, of_a), (_, of_b)] =
        fleets(&MemoryStore::new(), assumed_processes).map(|it| running(&text(60), &it));
    let reload = async {
        for number in 1..=times {
            sleep(gap).await;
            a.reload(&config(&text(60 + number)));
        }
    };
    let calls = tokio::join!(flood(&of_a, 10, secs(20)), flood(&of_b, 10, secs(20)), reload);
    (calls.0, calls.1)
}

#[tokio::test(start_paused = true)]
async fn a_process_that_reloads_often_is_still_counted_once() {
    let calls = calls_amid_reloads(1, 9, secs(2)).await;
    within(360..=410, calls.0 + calls.1);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_reloads_often_keeps_its_share() {
    let calls = calls_amid_reloads(2, 99, ms(200)).await;
    within(185..=205, calls.0);
    within(185..=205, calls.1);
}
