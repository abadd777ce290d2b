use axum::{Router, body::Body};
use futures_util::{TryStreamExt, stream};
use support::server::*;

use crate::process::*;

#[tokio::test]
#[ignore = "needs Linux and the built examples"]
async fn a_64_mib_upload_passes_the_proxy_in_under_40_mb() {
    let count = async |body: Body| {
        body.into_data_stream()
            .try_fold(0, async |sum, data| Ok(sum + data.len()))
            .await
            .unwrap()
            .to_string()
    };
    let (upstream, address) = (serve(Router::new().fallback(count)).await, reserved_address());
    let proxy = example("proxy")
        .args(["--listen", &address.to_string(), "--upstream", &upstream])
        .spawn()
        .unwrap();
    until_listening(address).await;

    let chunked = stream::iter((0..1024).map(|_| Ok::<_, std::io::Error>(vec![7; 64 << 10])));
    for body in [reqwest::Body::from(vec![7; 64 << 20]), reqwest::Body::wrap_stream(chunked)] {
        let response =
            reqwest_client().put(format!("http://{address}")).body(body).send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), (64 << 20).to_string());
    }
    let peak = memory(proxy.id().unwrap(), "VmHWM");
    println!("peak memory of the proxy: {peak} KiB");
    assert!(peak * 1024 < 40_000_000);
}

fn file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn promtool(check: &[&str], input: &tempfile::NamedTempFile) {
    let output = std::process::Command::new("promtool")
        .arg("check")
        .args(check)
        .stdin(input.reopen().unwrap())
        .output();
    let output = output.expect("promtool is not installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs promtool and the built examples"]
async fn promtool_accepts_the_proxys_metrics_after_an_outage() {
    let config = file(
        "retry.fixed_delay = '1ms'\nbreaker = { preset = 'classic', label_keys = 5 }\nbudget.reserve = 3",
    );
    let (upstream, address, metrics) =
        (Upstream::statuses(&[200, 503]).await, reserved_address(), reserved_address());
    let mut proxy = example("proxy");
    proxy.args([
        "--listen",
        &address.to_string(),
        "--upstream",
        &upstream.url,
        "--metrics",
        &metrics.to_string(),
    ]);
    let _running = proxy.arg("--config").arg(config.path()).spawn().unwrap();
    until_listening(address).await;
    for _ in 0..5 {
        reqwest_client().get(format!("http://{address}/?key=secret")).send().await.unwrap();
    }

    let page = reqwest_client()
        .get(format!("http://{metrics}/metrics"))
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    let open =
        format!(r#"keel_breaker_state{{layer="default",key="{}",state="open"}} 1"#, upstream.url);
    assert!(page.contains(&open) && !page.contains("secret"), "{page}");
    promtool(&["metrics"], &file(&page));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_manuals_alert_rules() {
    let page = include_str!("../../docs/telemetry.md");
    let rules = file(page.split("```yaml").nth(1).unwrap().split("```").next().unwrap());
    promtool(&["rules", rules.path().to_str().unwrap()], &rules);
}

#[tokio::test]
#[ignore = "needs the built examples"]
async fn a_bad_config_file_is_a_clear_message_and_a_failure() {
    let (config, mut proxy) = (file("[retry]\nbase_delay = 250"), example("proxy"));
    proxy
        .args(["--listen", "127.0.0.1:0", "--upstream", &closed_port().1, "--config"])
        .arg(config.path());
    let output = soon(proxy.output()).await.unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && message.contains("`retry.base_delay` is 250"),
        "{message}"
    );
}

#[tokio::test]
#[ignore = "needs Unix and the built examples"]
async fn sigterm_ends_a_backoff_lets_an_attempt_finish_and_exits() {
    use axum::routing::get;
    use tokio::sync::{Notify, mpsc};
    let ((arrival, mut arrivals), release) =
        (mpsc::unbounded_channel(), std::sync::Arc::new(Notify::new()));
    let (other, gate) = (arrival.clone(), release.clone());
    let slow = async move || {
        arrival.send(()).unwrap();
        gate.notified().await;
        "finished"
    };
    let down = async move || {
        other.send(()).unwrap();
        (status(503), "busy")
    };
    let upstream = serve(Router::new().route("/slow", get(slow)).route("/down", get(down))).await;
    let (config, address, mut proxy) =
        (file("retry.fixed_delay = '1h'"), reserved_address(), example("proxy"));
    proxy
        .args(["--listen", &address.to_string(), "--upstream", &upstream, "--config"])
        .arg(config.path());
    let proxy = proxy.stderr(std::process::Stdio::piped()).spawn().unwrap();
    until_listening(address).await;
    let [slow, down] = ["slow", "down"].map(|path| {
        tokio::spawn(reqwest_client().get(format!("http://{address}/{path}?key=secret")).send())
    });
    for _ in 0..2 {
        soon(arrivals.recv()).await;
    }

    signal(&proxy, "TERM");
    assert_eq!(soon(down).await.unwrap().unwrap().text().await.unwrap(), "busy");
    release.notify_one();
    assert_eq!(soon(slow).await.unwrap().unwrap().text().await.unwrap(), "finished");
    let output = soon(proxy.wait_with_output()).await.unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && arrivals.is_empty(), "{log}");
    assert!(
        log.contains("call gave up (shutting down)")
            && log.contains("drained")
            && !log.contains("secret"),
        "{log}"
    );
}

#[tokio::test]
#[ignore = "needs Unix and the built examples"]
async fn sighup_reloads_the_file_and_keeps_an_open_circuit_which_is_listed() {
    use tokio::io::AsyncBufReadExt;
    let settings = |attempts: &str| {
        format!(
            "retry = {{ fixed_delay = '1ms', max_attempts = {attempts} }}\nbreaker = {{ consecutive_failures = 6, open_for = '1h' }}"
        )
    };
    let (config, upstream) = (file(&settings("1")), Upstream::statuses(&[503]).await);
    let (address, pages, mut proxy) = (reserved_address(), reserved_address(), example("proxy"));
    proxy.args([
        "--listen",
        &address.to_string(),
        "--upstream",
        &upstream.url,
        "--metrics",
        &pages.to_string(),
    ]);
    let mut proxy = proxy
        .arg("--config")
        .arg(config.path())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = tokio::io::BufReader::new(proxy.stderr.take().unwrap()).lines();
    until_listening(address).await;

    for (attempts, message, total) in [
        ("3", "reloaded", 3),
        ("'many'", "`retry.max_attempts` is", 6),
        ("", "the file is empty", 6),
        ("2", "reloaded", 6),
    ] {
        std::fs::write(
            &config,
            if attempts.is_empty() { String::new() } else { settings(attempts) },
        )
        .unwrap();
        signal(&proxy, "HUP");
        while !soon(log.next_line()).await.unwrap().unwrap().contains(message) {}
        reqwest_client().get(format!("http://{address}")).send().await.unwrap();
        assert_eq!(upstream.seen.count(), total);
    }
    let page = reqwest_client()
        .get(format!("http://{pages}/circuits"))
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert_eq!(page, format!(r#"[{{"name":"default","key":"{}","state":"open"}}]"#, upstream.url));
}

#[tokio::test]
#[ignore = "needs Unix and the built examples"]
async fn it_is_a_gateway_to_two_providers_from_a_file_alone() {
    let first = Upstream::start(|n| match n {
        1 => (status(200), "first"),
        _ => (status(404), r#"{"error":{"code":"model_not_found"}}"#),
    });
    let (first, second, address) =
        (first.await, Upstream::start(|_| "second").await, reserved_address());
    let text = include_str!("../../examples/proxy/gateway.toml");
    let (config, mut proxy) = (file(text), example("proxy"));
    proxy.args(["--listen", &address.to_string(), "--config"]).arg(config.path());
    proxy.envs([
        ("OPENAI_UPSTREAM", first.url.clone() + "/v1"),
        ("OPENROUTER_UPSTREAM", second.url.clone() + "/api/v1"),
    ]);
    let proxy = proxy
        .envs([("OPENAI_API_KEY", "key-1"), ("OPENROUTER_API_KEY", "key-2"), ("NO_PROXY", "*")])
        .spawn()
        .unwrap();
    until_listening(address).await;

    let ask = async || {
        let request = reqwest_client()
            .post(format!("http://{address}/v1/chat/completions"))
            .bearer_auth("caller");
        let request =
            request.header("content-type", "application/json").body(r#"{"model": "gpt-4o"}"#);
        request.send().await.unwrap().text().await.unwrap()
    };
    assert_eq!([ask().await, ask().await], ["first", "second"]);
    let seen = [&first, &second].map(|it| it.seen.all().remove(0));
    let seen = seen
        .each_ref()
        .map(|it| (it.uri.path(), it.headers["authorization"].to_str().unwrap(), &it.body[..]));
    assert_eq!(seen[0], ("/v1/chat/completions", "Bearer key-1", &br#"{"model": "gpt-4o"}"#[..]));
    assert_eq!(
        seen[1],
        ("/api/v1/chat/completions", "Bearer key-2", &br#"{"model": "openai/gpt-4o"}"#[..])
    );

    std::fs::write(&config, text.replace("openai/gpt-4o", "reloaded")).unwrap();
    signal(&proxy, "HUP");
    soon(async {
        while second.seen.all().pop().unwrap().body != r#"{"model": "reloaded"}"# {
            assert_eq!(ask().await, "second");
        }
    })
    .await;
}
