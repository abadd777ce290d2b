//! Where requests go, and the client that takes them there.

use std::str::FromStr;

use axum::{
    body::Body,
    http::{self, Uri, uri::Scheme},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};

#[derive(Clone)]
pub struct Upstream(Uri);

impl Upstream {
    /// The upstream's URL for a request that came in as `uri`.
    pub fn locate(&self, uri: &Uri) -> Result<Uri, http::Error> {
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        let mut parts = self.0.clone().into_parts();
        parts.path_and_query =
            Some([self.0.path().trim_end_matches('/'), path].concat().try_into()?);
        Ok(Uri::from_parts(parts)?)
    }

    pub fn client(&self) -> Result<Client<HttpsConnector<HttpConnector>, Body>, tower::BoxError> {
        let (tls, crypto) = (HttpsConnectorBuilder::new(), aws_lc_rs::default_provider());
        let tls = if self.0.scheme() == Some(&Scheme::HTTPS) {
            tls.with_provider_and_platform_verifier(crypto)?
        } else {
            // Plain HTTP must work on a machine with no root certificates.
            let config = ClientConfig::builder_with_provider(crypto.into())
                .with_safe_default_protocol_versions()?;
            tls.with_tls_config(
                config.with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
            )
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        Ok(Client::builder(TokioExecutor::new())
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp)))
    }
}

impl FromStr for Upstream {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse::<Uri>() {
            Ok(uri)
                if uri.query().is_some()
                    || uri.authority().is_some_and(|host| host.as_str().contains('@')) =>
            {
                Err("expected a URL without a query or a user name")
            }
            Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(Self(uri)),
            _ => Err("expected a URL that starts with http:// or https://"),
        }
    }
}
