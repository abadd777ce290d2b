use axum::{Router, extract::Request, http::StatusCode};
use support::{server::*, *};

use crate::forward::*;

async fn proxy_to(upstream: &str) -> String {
    serve(
        plain(upstream.parse().unwrap(), &tower_keel::presets::client().protocol(protocol()))
            .unwrap(),
    )
    .await
}

#[tokio::test]
async fn a_blip_is_hidden_and_the_request_arrives_as_it_was_sent() {
    let upstream = Upstream::start(|n| {
        (status(if n == 1 { 503 } else { 201 }), [("x-from", "upstream")], "made")
    })
    .await;
    let request = reqwest_client().put(proxy_to(&upstream.url).await).body("data");
    let response = request
        .header("x-kept", "1")
        .header("x-hop", "1")
        .header("connection", "x-hop")
        .send()
        .await
        .unwrap();

    assert_eq!(
        (response.status(), response.headers()["x-from"].as_bytes()),
        (StatusCode::CREATED, &b"upstream"[..])
    );
    assert_eq!(response.text().await.unwrap(), "made");
    for Seen { body, headers, .. } in upstream.seen.all() {
        assert!(body == "data" && headers.contains_key("x-kept") && !headers.contains_key("x-hop"));
        assert!(upstream.url.ends_with(headers["host"].to_str().unwrap()));
    }
}

#[tokio::test]
async fn the_path_and_query_go_below_the_upstreams_path() {
    let upstream =
        serve(Router::new().fallback(async |request: Request| request.uri().to_string())).await;
    let url = proxy_to(&format!("{upstream}/v1/")).await + "//a%2Fb?c=d";
    assert_eq!(
        reqwest_client().get(url).send().await.unwrap().text().await.unwrap(),
        "/v1//a%2Fb?c=d"
    );
}

#[tokio::test]
async fn a_transport_failure_is_502_until_the_circuit_opens_with_503() {
    let (upstream, _) =
        serve_raw(|_, mut socket| async move { answer(&mut socket, "").await }).await;
    let url = proxy_to(&upstream).await;
    let mut statuses = Vec::new();
    while statuses.last() != Some(&503) && statuses.len() < 100 {
        // A lone call would wait for the next probe, and be it.
        let calls = [(); 8].map(|()| reqwest_client().post(&url).send());
        let responses = futures_util::future::join_all(calls).await.into_iter().flatten();
        let response = responses.max_by_key(|response| response.status()).unwrap();
        assert_eq!(response.headers().contains_key("retry-after"), response.status() == 503);
        statuses.push(response.status().as_u16());
        skip(ms(100)).await;
    }
    statuses.dedup();
    assert_eq!(statuses, [502, 503]);
}

#[tokio::test]
async fn no_answer_in_30_seconds_is_504() {
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let hang = async move || {
        arrived.send(()).unwrap();
        std::future::pending::<()>().await;
    };
    let url = proxy_to(&serve(Router::new().fallback(hang)).await).await;
    let call = tokio::spawn(reqwest_client().post(url).send());
    arrivals.recv().await;
    skip(secs(25)).await;
    tokio::time::sleep(ms(20)).await;
    assert!(!call.is_finished());
    skip(secs(5)).await;
    assert_eq!(tokio::time::timeout(secs(5), call).await.unwrap().unwrap().unwrap().status(), 504);
}

#[tokio::test]
async fn a_malformed_body_is_the_clients_fault() {
    use tokio::io::AsyncWriteExt;
    let url = proxy_to(&Upstream::statuses(&[200]).await.url).await;
    let mut socket = tokio::net::TcpStream::connect(&url["http://".len()..]).await.unwrap();
    socket
        .write_all(b"PUT / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nnot a chunk\r\n")
        .await
        .unwrap();
    assert!(read_head(&mut socket).await.unwrap().starts_with("HTTP/1.1 400"));
}

#[tokio::test]
async fn the_sample_config_file_applies() {
    let config = toml::from_str(&include_str!("proxy.toml").replace("250ms", "1ms")).unwrap();
    let upstream = Upstream::statuses(&[503]).await;
    let url = serve(configured(upstream.url.parse().unwrap(), &layers(config)).unwrap()).await;
    for (path, total) in [("/", 3), ("/payments/7", 4)] {
        reqwest_client().get(format!("{url}{path}")).send().await.unwrap();
        assert_eq!(upstream.seen.count(), total);
    }
}

#[tokio::test]
async fn upstreams_take_turns_and_the_fallback_waits_until_they_fail() {
    let flaky = || Upstream::statuses(&[200, 200, 503]);
    let (a, b, spare) = (flaky().await, flaky().await, Upstream::statuses(&[200]).await);
    let [equals, fallbacks] = [&[&a, &b][..], &[&spare]]
        .map(|group| group.iter().map(|it| it.url.parse().unwrap()).collect::<Vec<_>>());
    let url = serve(failover(&equals, &fallbacks, &layers(Default::default())).unwrap()).await;

    for (calls, expected) in [(4, [2, 2, 0]), (1, [3, 3, 1])] {
        for _ in 0..calls {
            let response = reqwest_client().get(&url).bearer_auth("caller").send().await;
            assert_eq!(response.unwrap().status(), 200);
        }
        assert_eq!([&a, &b, &spare].map(|it| it.seen.count()), expected);
    }
    assert_eq!(spare.seen.all()[0].headers["authorization"], "Bearer caller");
}
