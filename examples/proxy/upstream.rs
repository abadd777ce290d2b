//! Where requests go, and the client that takes them there.

use std::str::FromStr;

use axum::{
    body::Body,
    http::{self, Uri, uri::Scheme},
    response::Response,
};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};
use tower::{BoxError, Layer, util::MapResponse};
use tower_keel::{
    Member,
    http::{EndpointLayer, endpoint::Endpoint},
};

/// Its responses have axum's body, to be passed on as they are.
type HttpClient =
    MapResponse<Client<HttpsConnector<HttpConnector>, Body>, fn(Response<Incoming>) -> Response>;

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

    /// The upstream as the nth member of a failover.
    pub fn member(&self, number: usize) -> Result<Member<Endpoint<HttpClient>>, BoxError> {
        let url = self.0.to_string();
        let endpoint = EndpointLayer::new(&url)?.forward_credentials();
        // A name takes 63 bytes, and a path may hold a secret.
        let name = format!("{number}-{:.55}", self.0.authority().map_or("", |host| host.as_str()));
        Ok(Member::new(name, endpoint.layer(self.client()?)))
    }

    pub fn client(&self) -> Result<HttpClient, BoxError> {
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
        let client = Client::builder(TokioExecutor::new())
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
        Ok(MapResponse::new(client, |response| response.map(Body::new)))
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
