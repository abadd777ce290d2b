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
    let (upstream, address) = (serve(Router::new().fallback(count)).await, free_address().await);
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
