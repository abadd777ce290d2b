//! grpcio's client and ours, against one scripted server and under one service config.

use std::{env, fs, process::Stdio};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
};

use crate::process::example;

fn peer() -> Command {
    let mut python = Command::new(env::var("GRPCIO_PYTHON").unwrap_or("python3".into()));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/interop/grpcio_peer.py")).kill_on_drop(true);
    python
}

/// The codes that `client` prints, and the attempts that the server saw.
async fn run(script: &str, client: impl FnOnce(&str) -> Command) -> (String, usize) {
    let mut server = peer().args(["server", script]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut log, mut port, mut attempts) =
        (BufReader::new(server.stdout.take().unwrap()), String::new(), String::new());
    log.read_line(&mut port).await.unwrap();
    let output = client(port.trim()).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    server.kill().await.unwrap();
    log.read_to_string(&mut attempts).await.unwrap();
    (String::from_utf8(output.stdout).unwrap().trim().replace('\n', " "), attempts.lines().count())
}

fn config(service: &str, attempts: u32, throttling: Option<Value>) -> Value {
    let mut config = json!({ "methodConfig": [{
        "name": [{ "service": service }],
        "retryPolicy": {
            "maxAttempts": attempts,
            "initialBackoff": "0.01s",
            "maxBackoff": "0.05s",
            "backoffMultiplier": 2,
            "retryableStatusCodes": ["UNAVAILABLE", "ABORTED"],
        },
    }]});
    if let Some(throttling) = throttling {
        config["retryThrottling"] = throttling;
    }
    config
}

#[tokio::test]
#[ignore = "needs Python with grpcio, and the built examples"]
async fn a_failure_after_grpcios_headers_is_retried_only_on_request() {
    for (flags, script, code, attempts) in [
        (&[][..], "LATE,OK", "UNAVAILABLE", 1),
        (&["--retry-trailers"], "LATE,LATE,OK", "OK", 3),
        (&["--retry-trailers"], "LATE:-1,OK", "UNAVAILABLE", 1),
    ] {
        let ours = run(script, |port| {
            let mut client = example("grpc_health");
            client.arg(format!("http://127.0.0.1:{port}")).args(flags);
            client
        });
        assert_eq!(ours.await, (code.to_owned(), attempts), "{script}");
    }
}

#[tokio::test]
#[ignore = "needs Python with grpcio, and the built examples"]
async fn grpcio_and_we_get_the_same_codes_and_attempt_counts() {
    const HEALTH: &str = "grpc.health.v1.Health";
    let plain = || config(HEALTH, 4, None);
    // Only the rows about deadlines have one, since grpcio's client can stall for seconds.
    let timed = || {
        let mut config = plain();
        config["methodConfig"][0]["timeout"] = "8s".into();
        config
    };
    let throttled = || config(HEALTH, 4, Some(json!({ "maxTokens": 6, "tokenRatio": 0.6 })));
    for (config, script, codes, attempts) in [
        (plain(), "UNAVAILABLE,ABORTED,OK", "OK", 3),
        (plain(), "UNAVAILABLE", "UNAVAILABLE", 4),
        (plain(), "UNAVAILABLE,ALREADY_EXISTS", "ALREADY_EXISTS", 2),
        (plain(), "INTERNAL:5", "INTERNAL", 1),
        (plain(), "UNAVAILABLE:20", "UNAVAILABLE", 4),
        (plain(), "UNAVAILABLE:-1", "UNAVAILABLE", 1),
        (plain(), "UNAVAILABLE:soon", "UNAVAILABLE", 1),
        (plain(), "LATE", "UNAVAILABLE", 1),
        (timed(), "UNAVAILABLE,HANG", "DEADLINE_EXCEEDED", 2),
        (timed(), "STALL", "DEADLINE_EXCEEDED", 1),
        (config(HEALTH, 9, None), "UNAVAILABLE", "UNAVAILABLE", 5),
        (config("other.Service", 4, None), "UNAVAILABLE", "UNAVAILABLE", 1),
        (throttled(), "UNAVAILABLE", "UNAVAILABLE UNAVAILABLE UNAVAILABLE", 5),
        (throttled(), "UNAVAILABLE:-1,UNAVAILABLE", "UNAVAILABLE UNAVAILABLE", 3),
        (
            throttled(),
            "ABORTED,ABORTED,ABORTED,OK,OK,NOT_FOUND,ABORTED",
            "ABORTED OK OK NOT_FOUND ABORTED",
            8,
        ),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, config.to_string()).unwrap();
        let (path, calls) = (file.path().to_str().unwrap(), codes.split(' ').count().to_string());

        let theirs = run(script, |port| {
            let mut client = peer();
            client.args(["client", port, path, &calls]);
            client
        });
        let ours = run(script, |port| {
            let mut client = example("grpc_health");
            client.args([
                &format!("http://127.0.0.1:{port}"),
                "--service-config",
                path,
                "--calls",
                &calls,
            ]);
            client
        });
        let expected = (codes.to_owned(), attempts);
        assert_eq!(tokio::join!(theirs, ours), (expected.clone(), expected), "{script}");
    }
}
