//! Replicas behind one name.

use std::{future::ready, net::SocketAddr, sync::Arc};

use http::Method;
use support::server::*;
use tokio::io::AsyncWriteExt;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs},
};
use tower_keel::{Dns, presets};

fn address_of(url: &str) -> SocketAddr {
    url.trim_start_matches("http://").parse().unwrap()
}

#[tokio::test]
async fn one_bad_address_of_three_loses_no_call_and_each_gets_the_services_host() {
    for (base, host) in [
        ("http://orders.test/v1", "orders.test"),
        ("http://orders.test:8080/v1", "orders.test:8080"),
    ] {
        let (all, (_port, closed)) =
            ([Upstream::statuses(&[503]).await, Upstream::statuses(&[200]).await], closed_port());
        let addresses = [&closed, &all[0].url, &all[1].url].map(|url| address_of(url));
        let dns = Dns::reqwest(base, |it| it.no_proxy().tls_certs_only([])).unwrap();
        let client = presets::client()
            .discover(dns.resolver(move |_, _| ready(Ok(addresses.into()))))
            .unwrap();
        for _ in 0..100 {
            let request = reqwest_client().get(format!("{base}/7")).bearer_auth("caller");
            assert_eq!(soon(client.send(request.build().unwrap())).await.unwrap().status(), 200);
        }
        assert!((1..5).contains(&all[0].seen.count()));
        for Seen { uri, headers, .. } in all.iter().flat_map(|it| it.seen.all()) {
            assert!(
                uri == "/v1/7"
                    && headers["host"] == host
                    && headers["authorization"] == "Bearer caller"
            );
        }
    }
}

#[tokio::test]
async fn tls_goes_by_the_services_name() {
    let own = rcgen::generate_simple_self_signed(["orders.test".to_owned()]).unwrap();
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(
        config.with_single_cert(vec![own.cert.der().clone()], key).unwrap(),
    ));
    let (url, _) = serve_raw(move |_, socket| {
        let acceptor = acceptor.clone();
        async move {
            let mut tls = acceptor.accept(socket).await?;
            let name = tls.get_ref().1.server_name().unwrap().to_owned();
            tokio::io::AsyncReadExt::read_u8(&mut tls).await?;
            tls.write_all(
                format!("HTTP/1.1 200 OK\r\ncontent-length: 11\r\n\r\n{name}").as_bytes(),
            )
            .await?;
            tokio::io::copy(&mut tls, &mut tokio::io::sink()).await
        }
    })
    .await;
    let (trusted, address) =
        (reqwest::Certificate::from_der(own.cert.der()).unwrap(), address_of(&url));
    let base = format!("https://orders.test:{}", address.port());
    let dns =
        Dns::reqwest(&base, move |it| it.no_proxy().tls_certs_only([trusted.clone()])).unwrap();
    let client =
        presets::client().discover(dns.resolver(move |_, _| ready(Ok(vec![address])))).unwrap();
    let response = soon(client.send(reqwest_request(Method::GET, &base))).await.unwrap();
    assert_eq!(response.text().await.unwrap(), "orders.test");
}

#[tokio::test]
async fn the_systems_resolver_is_the_default() {
    let upstream = Upstream::statuses(&[200]).await;
    let url = upstream.url.replace("127.0.0.1", "localhost");
    let client = presets::client()
        .discover(Dns::reqwest(&url, |it| it.no_proxy().tls_certs_only([])).unwrap())
        .unwrap();
    assert_eq!(soon(client.send(reqwest_request(Method::POST, &url))).await.unwrap().status(), 200);
}
