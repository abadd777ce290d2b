use std::{
    fs,
    hash::{DefaultHasher, Hasher},
    io::Write,
    net::SocketAddr,
    process::Stdio,
};

use futures_util::future::join_all;
use http::Method;
use support::{server::*, *};
use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    time::sleep,
};
use tower::Layer;
use tower_keel::{RetryPolicy, RetryStats, http::summary, presets};

use crate::process::*;

struct Nginx {
    home: TempDir,
    address: SocketAddr,
}

impl Nginx {
    async fn configure() -> Self {
        let (home, address) = (TempDir::new().unwrap(), reserved_address());
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
            http {{
                access_log off; {temp_paths}
                limit_req_zone $server_port zone=all:1m rate=5r/s;
                limit_req_zone $server_port zone=batch:1m rate=50r/s;
                server {{
                    listen {address}; root .;
                    location = /limited {{ limit_req zone=all burst=4 nodelay; limit_req_status 429; error_page 429 @wait; try_files /page =404; }}
                    location = /batch {{ limit_req zone=batch burst=10 nodelay; limit_req_status 429; try_files /page =404; }}
                    location @wait {{ add_header Retry-After 1 always; return 429; }}
                }}
            }}"
        );
        fs::write(home.path().join("nginx.conf"), config).unwrap();
        fs::write(home.path().join("page"), "hello").unwrap();
        Self { home, address }
    }

    async fn start(&self) -> Child {
        let mut nginx = Command::new("nginx");
        nginx
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(self.home.path())
            .kill_on_drop(true);
        let child = nginx.spawn().expect("nginx is not installed");
        until_listening(self.address).await;
        child
    }

    fn get(&self, path: &str) -> reqwest::Request {
        reqwest_request(Method::GET, &format!("http://{}{path}", self.address))
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn limit_req_is_waited_out() {
    let (nginx, retries) = (Nginx::configure().await, Notes::default());
    let _running = nginx.start().await;
    let notes = retries.clone();
    let policy = RetryPolicy::builder().seed(1).on_retry(move |retry| _ = notes.add(retry.clone()));
    let client = presets::client().policy(policy.build().unwrap()).layer(reqwest_client());

    let responses = join_all((0..12).map(|_| send(&client, nginx.get("/limited")))).await;

    assert!(responses.into_iter().all(|response| response.unwrap().status() == 200));
    assert!(retries.count() > 0);
    assert!(
        retries
            .all()
            .iter()
            .all(|retry| retry.cause().code() == Some(429) && retry.delay() >= secs(1))
    );
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_batch_loses_no_call_to_a_limit_that_it_is_not_told() {
    let nginx = Nginx::configure().await;
    let _running = nginx.start().await;
    // The first has no hint, and the second `Retry-After`.
    let batch = async |path, calls| {
        let client = presets::llm().layer(reqwest_client());
        let responses = join_all((0..calls).map(|_| send(&client, nginx.get(path)))).await;
        let responses: Vec<_> = responses.into_iter().map(Result::unwrap).collect();
        assert!(responses.iter().all(|response| response.status() == 200), "{path}");
        assert!(responses.iter().any(|response| summary(response).attempts() > 1), "{path}");
    };
    tokio::join!(batch("/batch", 400), batch("/limited", 50));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_restart_under_load_fails_no_get() {
    let (nginx, stats) = (Nginx::configure().await, RetryStats::new());
    let mut running = nginx.start().await;
    let policy = RetryPolicy::builder().seed(1).stats(stats.clone()).build().unwrap();
    let client = presets::client().policy(policy).layer(reqwest_client());

    let worker = async |_| {
        for _ in 0..500 {
            assert_eq!(send(&client, nginx.get("/page")).await.unwrap().status(), 200);
        }
    };
    let restart = async {
        while stats.calls() < 2000 {
            sleep(ms(1)).await;
        }
        running.kill().await.unwrap();
        sleep(ms(100)).await;
        nginx.start().await
    };
    tokio::join!(join_all((0..8).map(worker)), restart);

    assert_eq!((stats.successes(), stats.failures()), (4000, 0));
    assert!(stats.retries() >= 8);
}

#[tokio::test]
#[ignore = "needs nginx, Linux and the built examples"]
async fn a_256_mib_file_arrives_whole_in_under_40_mb_while_nginx_is_killed_again_and_again() {
    const MIB: usize = 1 << 20;
    let nginx = Nginx::configure().await;
    let (mut file, mut expected) =
        (fs::File::create(nginx.home.path().join("big")).unwrap(), DefaultHasher::new());
    let mut block: Vec<u8> =
        (0..MIB as u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for _ in 0..256 {
        block.rotate_left(4099);
        file.write_all(&block).unwrap();
        expected.write(&block);
    }
    let mut running = nginx.start().await;
    let mut fetch = example("fetch");
    fetch
        .args(["--resume", nginx.get("/big").url().as_str()])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut fetch = fetch.spawn().unwrap();

    let (mut output, mut hash, mut peak) = (fetch.stdout.take().unwrap(), DefaultHasher::new(), 0);
    for done in 1..=256 {
        soon(output.read_exact(&mut block)).await.unwrap();
        hash.write(&block);
        if done % 48 == 0 {
            peak = memory(fetch.id().unwrap(), "VmHWM");
            running.kill().await.unwrap();
            running = nginx.start().await;
        }
    }
    assert_eq!(output.read(&mut block).await.unwrap(), 0);
    let end = fetch.wait_with_output().await.unwrap();
    let cuts = String::from_utf8_lossy(&end.stderr).matches("response body cut").count();
    println!("{cuts} cuts, and {peak} KiB of memory at most");
    assert!(end.status.success() && hash.finish() == expected.finish());
    assert!(cuts >= 4 && peak * 1024 < 40_000_000);
}
