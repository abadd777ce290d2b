//! Pacing, failover, event streams and downloads through a fleet of two proxies. Meanwhile their upstreams
//! and their store die, and their settings are reloaded.

use std::{
    cell::{Cell, RefCell},
    fs,
    net::SocketAddr,
};

use futures_util::future::join_all;
use http::Method;
use support::{server::*, *};
use tempfile::NamedTempFile;
use tokio::time::{sleep, timeout};

use super::{
    upstream::{OVERLOADED, body_of},
    *,
};
use crate::{process::*, redis::Server};

const CALLERS: u64 = 64;
const ROUNDS: usize = 12;
/// The successes of each kind that a round waits for.
const GOAL: u64 = 100;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Post,
    Put,
    Events,
    Download,
}

/// Each section that has state differs from one round to the next.
fn settings(round: usize) -> String {
    let step = round % 3;
    format!(
        "retry.base_delay = '20ms'
        budget.ratio = 0.{}
        breaker = {{ consecutive_failures = {}, open_for = '300ms' }}
        cooldown = {{ rate = '{}/s', learn_rate = {} }}
        buffer = {{ limit = '16 KiB', only = [429], event_streams = '3s' }}
        resume = {{}}
        {}",
        5 + step,
        5 + step,
        150 + 50 * step,
        step == 1,
        if step == 2 { "routes.'/events/{id}'.budget.ratio = 1" } else { "" },
    )
}

/// Checks whatever arrives, and tells whether that was the whole of a good answer.
async fn call(client: &reqwest::Client, proxy: SocketAddr, kind: Kind, id: u64) -> bool {
    let request = |method, path| client.request(method, format!("http://{proxy}/{path}/{id}"));
    let request = match kind {
        Kind::Post => request(Method::POST, "limited").body(body_of(id)),
        Kind::Put => request(Method::PUT, "limited").body(body_of(id)),
        Kind::Events => request(Method::GET, "events"),
        Kind::Download => request(Method::GET, "file"),
    };
    // The proxy closes a connection whose answer it can't finish.
    let Ok(response) = request.send().await else { return false };
    let status = response.status().as_u16();
    assert!([200, 429, 502, 503].contains(&status), "{response:?}");
    let (200, Ok(body)) = (status, response.bytes().await) else { return false };
    if let Kind::Events = kind {
        let (mark, rest) = str::from_utf8(&body).unwrap().split_once("\n\n").unwrap();
        assert!(rest == OVERLOADED || rest == format!("data: {id}\n\n{mark}\n\n"), "{body:?}");
        return rest != OVERLOADED;
    }
    assert!(body == body_of(id), "the answer to {kind:?} {id} was altered");
    true
}

#[tokio::test]
#[ignore = "needs Linux, redis-server and the built examples"]
async fn no_post_is_processed_twice_no_body_is_altered_and_nothing_grows() {
    let [ledger, file] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    let (mut store, mut upstreams, mut proxies) = (Server::start(None, "").await, vec![], vec![]);
    fs::write(&file, settings(0)).unwrap();
    for _ in 0..3 {
        let address = reserved_address();
        upstreams.push((address, upstream::start(address, ledger.path())));
        until_listening(address).await;
    }
    for _ in 0..2 {
        let (address, mut proxy) = (reserved_address(), example("proxy"));
        for (flag, (upstream, _)) in
            ["--upstream", "--upstream", "--fallback"].iter().zip(&upstreams)
        {
            proxy.args([flag, &*format!("http://{upstream}")]);
        }
        proxy.args(["--listen", &address.to_string(), "--redis", &store.url(), "--config"]);
        proxies.push((address, proxy.arg(file.path()).env("RUST_LOG", "error").spawn().unwrap()));
        until_listening(address).await;
    }

    let (client, is_over, posted) = (reqwest_client(), Cell::new(false), RefCell::new(Vec::new()));
    let [calls, successes] = [(); 2].map(|()| RefCell::new([0; 4]));
    let caller = async |number: u64| {
        let kinds = [Kind::Post, Kind::Put, Kind::Events, Kind::Download].into_iter().cycle();
        let work = (number..).step_by(CALLERS as usize).zip(kinds.skip(number as usize / 2));
        for (id, kind) in work.take_while(|_| !is_over.get()) {
            calls.borrow_mut()[kind as usize] += 1;
            if call(&client, proxies[number as usize % 2].0, kind, id).await {
                successes.borrow_mut()[kind as usize] += 1;
                posted.borrow_mut().extend(matches!(kind, Kind::Post).then_some(id));
            } else {
                sleep(ms(200)).await;
            }
        }
    };
    let progress = async || {
        let before = *successes.borrow();
        while successes.borrow().iter().zip(before).any(|(now, before)| now - before < GOAL) {
            sleep(ms(20)).await;
        }
    };
    let mut footprints = Vec::new();
    let trouble = async {
        for round in 1..=ROUNDS {
            match round % 4 {
                1 => store.kill().await,
                2 => store.restart().await,
                3 => store.freeze(),
                _ => store.thaw(),
            }
            // One of the equals, the other, and then both, which leaves the fallback.
            let victims = &mut upstreams[[0..1, 1..2, 0..2][round % 3].clone()];
            for (_, victim) in &mut *victims {
                victim.kill().await.unwrap();
            }
            fs::write(&file, settings(round)).unwrap();
            proxies.iter().for_each(|(_, proxy)| signal(proxy, "HUP"));
            progress().await;
            for (address, victim) in victims {
                *victim = upstream::start(*address, ledger.path());
            }
            progress().await;
            footprints.push(footprint(&proxies[0].1));
        }
        is_over.set(true);
    };
    let whole = async { tokio::join!(join_all((0..CALLERS).map(caller)), trouble) };
    timeout(secs(600), whole).await.expect("the proxies did not recover");

    let (calls, successes) = (calls.into_inner(), successes.into_inner());
    println!("of {calls:?} POSTs, PUTs, streams and downloads, {successes:?} succeeded");
    // Left alone, an eighth of the streams would fail, and half of the downloads.
    assert!(successes.iter().zip(calls).all(|(good, all)| good * 100 >= all * 92));
    check_ledger(ledger.path(), &posted.into_inner());
    assert_memory_is_flat(&footprints);
}
