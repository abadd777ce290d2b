//! A thousand connections through the proxy, while its upstream is killed and restarted.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use futures_util::{future::try_join_all, stream};
use http::Method;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, client::conn::http1};
use hyper_util::rt::TokioIo;
use support::{server::*, *};
use tokio::{net::TcpStream, time::sleep};

use super::{upstream::body_of, *};
use crate::process::*;

const CONNECTIONS: u64 = 1000;
const RESTARTS: usize = 8;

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
            request(method.clone(), &format!("/echo/{id}"), StreamBody::new(stream::iter(chunks)));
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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux, 4,096 descriptors and the built examples"]
async fn no_post_is_processed_twice_no_body_is_altered_and_nothing_grows() {
    if upstream::serves().await {
        return;
    }
    let (address, behind) = (reserved_address(), reserved_address());
    let (ledger, progress) =
        (tempfile::NamedTempFile::new().unwrap(), Arc::new(Progress::default()));
    let mut upstream = upstream::start(behind, ledger.path());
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
                upstream = upstream::start(behind, ledger.path());
            }
        }
        progress.stop.store(true, Relaxed);
        Ok(())
    };
    let whole = tokio::time::timeout(secs(600), async { tokio::try_join!(callers, soak) });
    let (posted, ()) = whole.await.expect("the proxy did not recover").unwrap();
    upstream.kill().await.unwrap();

    println!("{:?} succeeded and {:?} failed", progress.successes, progress.failures);
    check_ledger(ledger.path(), &posted.concat());
    assert_memory_is_flat(&footprints);
    assert!(footprints.iter().all(|(_, descriptors)| *descriptors <= idle + 3 * CONNECTIONS));
    soon(async {
        while footprint(&proxy).1 > idle {
            sleep(ms(20)).await;
        }
    })
    .await;
}
