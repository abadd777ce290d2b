//! Connecting to one server, a cluster, or the primary that sentinels name.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::{join_all, select_ok};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisResult, TlsCertificates,
    TlsMode,
    aio::MultiplexedConnection,
    cluster::ClusterClient,
    sentinel::{SentinelClientBuilder, SentinelServerType},
};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tower_keel_fleet::internal::{Connection, Fault, Pending, Store};

use crate::{
    address::{Address, Sentinels},
    aliases::{Aliases, announced},
    exchange::Open,
    fault::fault,
};

/// Of the keys and their values. Processes with different ones do not see each other.
const FORMAT: u32 = 1;
/// For one node, so that the others of a cluster are heard while it is frozen.
const TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) struct Connector {
    address: Address,
    prefix: Arc<str>,
    certificates: Option<TlsCertificates>,
}

impl Connector {
    pub(crate) fn new(address: Address, prefix: &str, roots: Option<Vec<u8>>) -> Self {
        let certificates =
            roots.map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) });
        Self { address, prefix: format!("{prefix}:v{FORMAT}:").into(), certificates }
    }

    async fn open(&self) -> RedisResult<Box<dyn Connection>> {
        // The `redis` crate would panic where rustls has no provider, or two.
        if self.address.has_tls() && CryptoProvider::get_default().is_none() {
            _ = aws_lc_rs::default_provider().install_default();
        }
        match (&self.address.sentinels, &self.address.nodes[..]) {
            (Some(sentinels), _) => {
                Ok(Open::new(self.primary(sentinels).await?, &self.prefix, None))
            }
            (None, [only]) => {
                let mut server = self.server(only.clone(), timeouts()).await?;
                // A cluster is often given by one address, and any other server refuses this.
                match redis::cmd("CLUSTER").arg("INFO").exec_async(&mut server).await {
                    Ok(()) => self.cluster().await,
                    Err(error) if error.is_io_error() || error.code() == Some("NOAUTH") => {
                        Err(error)
                    }
                    Err(_) => Ok(Open::new(server, &self.prefix, None)),
                }
            }
            (None, _) => self.cluster().await,
        }
    }

    async fn server(
        &self,
        node: ConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        let client = match self.certificates.clone() {
            Some(certificates) => Client::build_with_tls(node, certificates)?,
            None => Client::open(node)?,
        };
        client.get_multiplexed_async_connection_with_config(&config).await
    }

    async fn cluster(&self) -> RedisResult<Box<dyn Connection>> {
        let mut client = ClusterClient::builder(self.address.nodes.clone())
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .overall_response_timeout(Some(TIMEOUT));
        if let Some(certificates) = self.certificates.clone() {
            client = client.certs(certificates);
        }
        let mut known_nodes = None;
        if self.address.names().next().is_some() {
            let ask = async |seed: &ConnectionInfo| {
                announced(self.server(seed.clone(), timeouts()).await?).await
            };
            let (nodes, _) =
                select_ok(self.address.nodes.iter().map(|seed| Box::pin(ask(seed)))).await?;
            let aliases = self.aliases(&nodes).await;
            known_nodes = (!aliases.is_empty()).then_some(nodes);
            client = client.node_address_map(aliases.map()).async_dns_resolver(aliases);
        }
        Ok(Open::new(client.build()?.get_async_connection().await?, &self.prefix, known_nodes))
    }

    /// A managed cluster announces IP addresses, but its certificate is for the name in its URL.
    async fn aliases(&self, nodes: &[SocketAddr]) -> Aliases {
        let names = join_all(nodes.iter().map(|&node| self.certified_name(node))).await;
        // A node that is down is taken to be like the others.
        let usual = names.iter().find_map(|name| name.ok()).flatten();
        let mut aliases = Aliases::default();
        for (&node, name) in nodes.iter().zip(names) {
            name.unwrap_or(usual).inspect(|name| _ = aliases.add(name, node));
        }
        aliases
    }

    /// Which name in the URL the certificate of `node` has, unless it has the node's address.
    async fn certified_name(&self, node: SocketAddr) -> Result<Option<&str>, Fault> {
        for name in [None].into_iter().chain(self.address.names().map(Some)) {
            let (host, mut alias) =
                (name.map_or(node.ip().to_string(), String::from), Aliases::default());
            let port = alias.add(&host, node);
            let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
            let info = self.address.nodes[0].clone().set_addr(address);
            match self
                .server(info, timeouts().set_dns_resolver(alias))
                .await
                .map_err(|it| fault(&it))
            {
                Err(Fault::Tls) => {}
                outcome => return outcome.map(|_| name),
            }
        }
        Ok(None)
    }

    async fn primary(&self, sentinels: &Sentinels) -> RedisResult<MultiplexedConnection> {
        let (nodes, settings) = (&self.address.nodes, self.address.nodes[0].redis_settings());
        let addresses = nodes.iter().map(|node| node.addr().clone());
        let mut client =
            SentinelClientBuilder::new(addresses, &sentinels.primary, SentinelServerType::Master)?
                .set_client_to_redis_db(settings.db());
        if let Some(user) = settings.username() {
            client = client.set_client_to_redis_username(user);
        }
        if let Some(password) = settings.password() {
            client = client.set_client_to_redis_password(password);
        }
        if let Some(password) = &sentinels.password {
            client = client.set_client_to_sentinel_password(password);
        }
        if self.address.has_tls() {
            client = client.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        if let Some(certificates) = &self.certificates {
            client = client
                .set_client_to_redis_certificates(certificates.clone())
                .set_client_to_sentinel_certificates(certificates.clone());
        }
        client.build()?.get_async_connection_with_config(&timeouts()).await
    }
}

impl Store for Connector {
    fn connect(&self) -> Pending<'_, Result<Box<dyn Connection>, Fault>> {
        Box::pin(async { self.open().await.map_err(|error| fault(&error)) })
    }
}

fn timeouts() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT))
}
