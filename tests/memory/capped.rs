//! Many uploads at once, in a process that can't have more than 1 GiB.

use std::{env, fs, process::Command, thread};

use futures_util::future::join_all;
use support::server::retry;
use tower::{Layer, ServiceExt, util::option_layer};
use tower_keel::{HedgeLayer, http::Http};

use crate::upload::*;

const UPLOADS: usize = 10_000;
const IS_CAPPED: &str = "KEEL_TEST_IS_CAPPED";

/// Runs the current test again in a child under the cap, and there runs `test`.
async fn capped(test: impl Future<Output = ()>) {
    if env::var_os(IS_CAPPED).is_some() {
        test.await;
        let status = fs::read_to_string("/proc/self/status").unwrap();
        return println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
    }
    let child = Command::new("sh")
        .args(["-c", r#"ulimit -c 0 && ulimit -v 1048576 && exec "$0" "$@""#])
        .arg(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(IS_CAPPED, "1")
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout);
    println!("{output}{}", String::from_utf8_lossy(&child.stderr));
    assert!(child.status.success() && output.contains("1 passed"), "{}", child.status);
}

/// Every upload must arrive whole, and as many be retried as the default limit has room for.
async fn upload_all(hedge: Option<HedgeLayer<Http>>, attempts_if_kept: usize) {
    let backend = Backend::new();
    let service = (retry(Http::client()), option_layer(hedge)).layer(backend.service());
    let calls = (0..UPLOADS).map(|_| tokio::spawn(service.clone().oneshot(put(frames(MIB)))));
    let statuses = join_all(calls).await.into_iter().map(|call| call.unwrap().unwrap().status());

    let kept = statuses.filter(|status| status.is_success()).count();
    assert!((240..=256).contains(&kept), "{kept} were kept");
    assert!(backend.received.all().iter().all(|&length| length == MIB));
    assert_eq!(backend.received.count(), UPLOADS - kept + kept * attempts_if_kept);
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_uploads_fit_in_a_gibibyte() {
    capped(upload_all(None, 2)).await;
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_hedged_uploads_fit_in_a_gibibyte() {
    capped(upload_all(Some(hedge()), 4)).await;
}
