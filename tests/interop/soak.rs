//! A thousand connections through the proxy, while its upstream is killed and restarted.

use std::{
    collections::HashSet,
    env, fs,
    io::Write,
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{Router, body::Bytes, extract::Path as Id, http::Method};
use futures_util::{future::try_join_all, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, client::conn::http1};
use hyper_util::rt::TokioIo;
use support::{server::*, *};
use tokio::{
    net::{TcpSocket, TcpStream},
    process::{Child, Command},
    time::sleep,
};

use crate::process::*;

const CONNECTIONS: u64 = 1000;
const RESTARTS: usize = 8;

/// Up to 8 KiB that only this request has.
fn body_of(id: u64) -> Bytes {
    (0..1 + id * 7919 % 1024).flat_map(|word| (id << 16 | word).to_le_bytes()).collect()
}

/// Writes each request down, and then echoes it.
async fn be_the_upstream(address: &str, ledger: &str) {
    let ledger = Arc::new(fs::OpenOptions::new().append(true).open(ledger).unwrap());
    let echo = move |method: Method, Id(id): Id<u64>, body: Bytes| async move {
        let line =
            format!("{} {id}\n", if body == body_of(id) { method.as_str() } else { "ALTERED" });
        (&*ledger).write_all(line.as_bytes()).unwrap();
        // Time for a kill to catch requests that are processed and not yet answered.
        sleep(ms(50)).await;
        body
    };
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address.parse().unwrap()).unwrap();
    let serving = axum::serve(
        socket.listen(2048).unwrap(),
        Router::new().route("/{id}", axum::routing::any(echo)),
    );
    // It ends by itself, should the soak not live to kill it.
    _ = tokio::time::timeout(secs(120), serving).await;
}

/// Runs this test again, as a process that can be killed.
fn start_upstream(address: SocketAddr, ledger: &Path) -> Child {
    let mut upstream = Command::new(env::current_exe().unwrap());
    upstream.args(["--ignored", "soak::"]).stdout(std::process::Stdio::null());
    upstream.env("SOAK_ADDRESS", address.to_string()).env("SOAK_LEDGER", ledger);
    upstream.kill_on_drop(true).spawn().unwrap()
}

#[derive(Default)]
struct Progress {
    successes: AtomicUsize,
    failures: AtomicUsize,
    stop: AtomicBool,
}

/// Sends PUT and POST by turns, in chunks, and returns the POSTs that succeeded.
async fn caller(number: u64, proxy: SocketAddr, progress: Arc<Progress>) -> Vec<u64> {
    let (mut sender, mut posted) = (None, Vec::new());
    for (id, turn) in (number..).step_by(CONNECTIONS as usize).zip(number..) {
        sleep(ms(100 + number % 400)).await;
        if progress.stop.load(Relaxed) {
            break;
        }
        // The proxy closes a connection whose request it has not read to the end.
        let connection =
            match sender.take_if(|sender: &mut http1::SendRequest<_>| !sender.is_closed()) {
                Some(open) => sender.insert(open),
                None => {
                    let (new, connection) =
                        http1::handshake(TokioIo::new(TcpStream::connect(proxy).await.unwrap()))
                            .await
                            .unwrap();
                    tokio::spawn(connection);
                    sender.insert(new)
                }
            };
        let (method, body) = (if turn % 2 == 0 { Method::POST } else { Method::PUT }, body_of(id));
        let chunks =
            [body.slice(..3), body.slice(3..)].map(|chunk| Ok::<_, Failure>(Frame::data(chunk)));
        let request =
            request(method.clone(), &format!("/{id}"), StreamBody::new(stream::iter(chunks)));
        let answer = async {
            connection.ready().await.ok()?;
            let response = connection.send_request(request).await.ok()?;
            assert!([200, 502, 503].contains(&response.status().as_u16()), "{response:?}");
            let succeeded = response.status() == 200;
            Some(response.collect().await.ok()?.to_bytes()).filter(|_| succeeded)
        };
        match answer.await {
            Some(echo) => {
                assert!(echo == body, "the answer to {id} was altered");
                posted.extend((method == Method::POST).then_some(id));
                progress.successes.fetch_add(1, Relaxed);
            }
            None => _ = progress.failures.fetch_add(1, Relaxed),
        }
    }
    posted
}

/// The proxy's resident KiB and its open descriptors.
fn footprint(proxy: &Child) -> (u64, u64) {
    let id = proxy.id().unwrap();
    (memory(id, "VmRSS"), fs::read_dir(format!("/proc/{id}/fd")).unwrap().count() as u64)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux, 4,096 descriptors and the built examples"]
async fn no_post_is_processed_twice_no_body_is_altered_and_nothing_grows() {
    if let (Ok(address), Ok(ledger)) = (env::var("SOAK_ADDRESS"), env::var("SOAK_LEDGER")) {
        return be_the_upstream(&address, &ledger).await;
    }
    let (address, behind) = (free_address().await, free_address().await);
    let (ledger, progress) =
        (tempfile::NamedTempFile::new().unwrap(), Arc::new(Progress::default()));
    let mut upstream = start_upstream(behind, ledger.path());
    let mut proxy = example("proxy");
    proxy.args(["--listen", &address.to_string(), "--upstream", &format!("http://{behind}")]);
    let proxy = proxy.env("RUST_LOG", "error").spawn().unwrap();
    until_listening(behind).await;
    until_listening(address).await;
    let idle = footprint(&proxy).1;

    let callers =
        (0..CONNECTIONS).map(|number| tokio::spawn(caller(number, address, progress.clone())));
    let callers = try_join_all(callers);
    let mut footprints = Vec::new();
    let soak = async {
        for restart in 0..=RESTARTS {
            let goal = progress.successes.load(Relaxed) + 3 * CONNECTIONS as usize;
            while progress.successes.load(Relaxed) < goal {
                sleep(ms(20)).await;
            }
            footprints.push(footprint(&proxy));
            if restart < RESTARTS {
                upstream.kill().await.unwrap();
                // Blips, and outages that open the circuit.
                sleep(if restart % 2 == 0 { ms(200) } else { ms(2500) }).await;
                upstream = start_upstream(behind, ledger.path());
            }
        }
        progress.stop.store(true, Relaxed);
        Ok(())
    };
    let whole = tokio::time::timeout(secs(600), async { tokio::try_join!(callers, soak) });
    let (posted, ()) = whole.await.expect("the proxy did not recover").unwrap();
    upstream.kill().await.unwrap();

    let ledger = fs::read_to_string(ledger.path()).unwrap();
    let (mut processed, mut repeats) = (HashSet::new(), 0);
    for line in ledger.lines() {
        assert!(!line.starts_with("ALTERED"), "{line}");
        if !processed.insert(line) {
            assert!(line.starts_with("PUT"), "{line} was processed twice");
            repeats += 1;
        }
    }
    let posted = posted.concat();
    assert!(posted.iter().all(|id| processed.contains(&*format!("POST {id}"))));
    let unanswered =
        processed.iter().filter(|line| line.starts_with("POST")).count() - posted.len();
    println!(
        "{:?} succeeded and {:?} failed; {repeats} PUTs were repeated and {unanswered} POSTs lost their answer; KiB and descriptors: {footprints:?}",
        progress.successes, progress.failures
    );
    assert!(repeats > 0 && unanswered > 0, "no kill caught a request in flight");

    // The allocator keeps what the worst moment took, so the first half is the warm-up.
    let (early, late) = footprints.split_at(RESTARTS / 2 + 1);
    let most =
        |footprints: &[(u64, u64)]| footprints.iter().map(|(memory, _)| *memory).max().unwrap();
    assert!(most(late) * 100 <= most(early) * 115);
    assert!(footprints.iter().all(|(_, descriptors)| *descriptors <= idle + 3 * CONNECTIONS));
    soon(async {
        while footprint(&proxy).1 > idle {
            sleep(ms(20)).await;
        }
    })
    .await;
}
