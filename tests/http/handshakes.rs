//! TLS and proxies: a refusal of the client's credentials lasts, and damage on the wire passes.

use std::{io, sync::Arc};

use http::Method;
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, proxy::SocksV5},
    },
    rt::TokioExecutor,
};
use rcgen::{CertifiedKey, KeyPair};
use support::server::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::aws_lc_rs,
        server::{NoClientAuth, WebPkiClientVerifier, danger::ClientCertVerifier},
        version::TLS13,
    },
};
use tower::{Layer, ServiceExt};
use tower_keel::http::Http;

fn certificate() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

/// A TLS 1.3 server that speaks `protocol`, and a client that trusts it.
fn peers(
    protocol: &str,
    clients: Arc<dyn ClientCertVerifier>,
) -> (TlsAcceptor, reqwest::ClientBuilder) {
    let own = certificate();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&TLS13])
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![own.cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![protocol.into()];
    let trusted = reqwest::Certificate::from_der(own.cert.der()).unwrap();
    (Arc::new(config).into(), reqwest_builder().tls_certs_only([trusted]))
}

/// The error of a GET over TLS.
async fn error_of(client: reqwest::ClientBuilder, url: &str) -> String {
    let request = reqwest_request(Method::GET, &url.replace("http:", "https:"));
    let call = retry(Http::client()).layer(client.build().unwrap()).oneshot(request);
    format!("{:?}", soon(call).await.unwrap_err())
}

/// Closing with unread data would reset the connection, and lose what was written.
async fn drain(socket: &mut TcpStream) -> io::Result<usize> {
    socket.read_to_end(&mut Vec::new()).await
}

#[tokio::test]
async fn a_server_that_wants_a_client_certificate_gets_one_attempt() {
    for protocol in ["http/1.1", "h2"] {
        let mut roots = RootCertStore::empty();
        roots.add(certificate().cert.der().clone()).unwrap();
        let provider = aws_lc_rs::default_provider().into();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        let (tls, client) = peers(protocol, clients.build().unwrap());
        let (url, connections) = serve_raw(move |_, socket| {
            let handshake = tls.accept(socket).into_fallible();
            async move { drain(&mut handshake.await.unwrap_err().1).await }
        })
        .await;

        let error = error_of(client, &url).await;
        assert!(error.contains("CertificateRequired"), "{protocol}: {error}");
        assert_eq!(connections.count(), 1, "{protocol}");
    }
}

#[tokio::test]
async fn a_corrupted_tls_record_is_retried() {
    for protocol in ["http/1.1", "h2"] {
        let (tls, client) = peers(protocol, Arc::new(NoClientAuth));
        let (url, connections) = serve_raw(move |_, socket| {
            let handshake = tls.accept(socket);
            async move {
                let mut stream = handshake.await?;
                stream.read_u8().await?;
                let (socket, _) = stream.get_mut();
                socket.write_all(&[&[23, 3, 3, 0, 32][..], &[7; 32]].concat()).await?;
                drain(socket).await
            }
        })
        .await;

        let error = error_of(client, &url).await;
        assert!(error.to_lowercase().contains("decrypt"), "{protocol}: {error}");
        assert_eq!(connections.count(), 4, "{protocol}");
    }
}

#[tokio::test]
async fn a_proxy_that_wants_credentials_gets_one_attempt_and_one_that_fails_gets_all() {
    for (code, attempts) in [(407, 1), (502, 4)] {
        let (proxy, connections) = serve_raw(move |_, mut socket| async move {
            answer(&mut socket, &format!("HTTP/1.1 {code} No\r\ncontent-length: 0\r\n\r\n")).await
        })
        .await;
        let (_port, url) = closed_port();
        error_of(reqwest_builder().proxy(reqwest::Proxy::all(proxy).unwrap()), &url).await;
        assert_eq!(connections.count(), attempts, "{code}");
    }
}

#[tokio::test]
async fn a_socks_proxy_that_refuses_the_password_gets_one_attempt() {
    let (proxy, connections) = serve_raw(|_, mut socket| async move {
        // "Send a password", then "wrong".
        for reply in [[5, 2], [1, 1]] {
            _ = socket.read(&mut [0; 64]).await?;
            socket.write_all(&reply).await?;
        }
        drain(&mut socket).await
    })
    .await;
    let socks = SocksV5::new(proxy.parse().unwrap(), HttpConnector::new())
        .with_auth("me".into(), "wrong".into());
    let client = retry(Http::client()).layer(Client::builder(TokioExecutor::new()).build(socks));
    let (_port, url) = closed_port();
    soon(client.oneshot(request(Method::GET, &url, String::new()))).await.unwrap_err();
    assert_eq!(connections.count(), 1);
}
