//! Clients that connect to one address, and keep the service's name for `Host` and TLS.

use std::time::Duration;

use super::Dns;
use crate::ConfigError;

/// The address of a replica that is gone often drops packets, and a request that was never sent may move.
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

#[cfg(feature = "reqwest")]
impl Dns<crate::http::endpoint::Endpoint<crate::http::ReqwestClient>> {
    /// The replicas of the HTTP service at `base_url`. Each has a client of its own, whose builder `adjust` may change,
    /// beneath an [`EndpointLayer`](crate::http::EndpointLayer) that passes the callers' credentials on. A connect
    /// may take 5 s.
    ///
    /// # Errors
    ///
    /// As for [`EndpointLayer::new`](crate::http::EndpointLayer::new).
    pub fn reqwest(
        base_url: &str,
        adjust: impl Fn(reqwest::ClientBuilder) -> reqwest::ClientBuilder + Send + 'static,
    ) -> Result<Self, ConfigError> {
        use tower::Layer;

        use crate::http::{EndpointLayer, ReqwestClient};

        let endpoint = EndpointLayer::new(base_url)?.forward_credentials();
        let url =
            reqwest::Url::parse(base_url).map_err(|_| ConfigError::secret("base_url", "a URL"))?;
        let (host, port) =
            (url.host_str().unwrap_or_default().to_owned(), url.port_or_known_default());
        Self::new(&host.clone(), port.unwrap_or_default(), move |address| {
            let builder = adjust(reqwest::Client::builder().connect_timeout(CONNECT_LIMIT));
            let client = ReqwestClient::from_builder(builder.resolve(&host, address))?;
            // A port in the URL would win over the address's.
            let Some(named) = url.port().filter(|&named| named != address.port()) else {
                return Ok(endpoint.layer(client));
            };
            let mut portless = url.clone();
            _ = portless.set_port(None);
            let endpoint = EndpointLayer::new(portless.as_str())?
                .header("host", &format!("{host}:{named}"))?;
            Ok(endpoint.forward_credentials().layer(client))
        })
    }
}

#[cfg(feature = "grpc")]
impl Dns<tonic::transport::Channel> {
    /// The replicas of the gRPC service at `endpoint`. Each has a channel of its own, with the endpoint's settings. A
    /// connect may take 5 s, unless the endpoint has a limit for it.
    ///
    /// # Errors
    ///
    /// If the endpoint's URI has no host.
    pub fn tonic(endpoint: tonic::transport::Endpoint) -> Result<Self, ConfigError> {
        use hyper_util::client::legacy::connect::HttpConnector;
        use tower::ServiceExt;

        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(endpoint.get_tcp_nodelay());
        tcp.set_keepalive(endpoint.get_tcp_keepalive());
        tcp.set_keepalive_interval(endpoint.get_tcp_keepalive_interval());
        tcp.set_keepalive_retries(endpoint.get_tcp_keepalive_retries());
        tcp.set_connect_timeout(endpoint.get_connect_timeout().or(Some(CONNECT_LIMIT)));
        let uri = endpoint.uri().clone();
        let port =
            uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        Self::new(uri.host().unwrap_or_default(), port, move |address| {
            let replica: http::Uri = format!("http://{address}").parse()?;
            let connector = tcp.clone().map_request(move |_: http::Uri| replica.clone());
            Ok(endpoint.connect_with_connector_lazy(connector))
        })
    }
}
