//! Connecting to one server, a cluster, or the primary that sentinels name.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, ErrorKind, RedisError, RedisResult,
    TlsCertificates, TlsMode,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClient,
    sentinel::{SentinelClientBuilder, SentinelServerType},
};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tower_keel_fleet::internal::{Connection, Fault, Pending, Store, Totals, Update};

use crate::{
    address::{Address, Sentinels},
    script,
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
            (Some(sentinels), _) => Ok(self.boxed(self.primary(sentinels).await?)),
            (None, [only]) => {
                let mut server = self.server(only.clone()).await?;
                // A cluster is often given by one address, and any other server refuses this.
                match redis::cmd("CLUSTER").arg("INFO").exec_async(&mut server).await {
                    Ok(()) => self.cluster().await,
                    Err(error) if error.is_io_error() || error.code() == Some("NOAUTH") => {
                        Err(error)
                    }
                    Err(_) => Ok(self.boxed(server)),
                }
            }
            (None, _) => self.cluster().await,
        }
    }

    async fn server(&self, node: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        let client = match self.certificates.clone() {
            Some(certificates) => Client::build_with_tls(node, certificates)?,
            None => Client::open(node)?,
        };
        client.get_multiplexed_async_connection_with_config(&timeouts()).await
    }

    async fn cluster(&self) -> RedisResult<Box<dyn Connection>> {
        let mut client = ClusterClient::builder(self.address.nodes.clone())
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .overall_response_timeout(Some(TIMEOUT));
        if let Some(certificates) = self.certificates.clone() {
            client = client.certs(certificates);
        }
        Ok(self.boxed(client.build()?.get_async_connection().await?))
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

    fn boxed(&self, redis: impl ConnectionLike + Clone + Send + 'static) -> Box<dyn Connection> {
        Box::new(Open { redis, prefix: Arc::clone(&self.prefix) })
    }
}

impl Store for Connector {
    fn connect(&self) -> Pending<'_, Result<Box<dyn Connection>, Fault>> {
        Box::pin(async { self.open().await.map_err(|error| fault(&error)) })
    }
}

struct Open<C> {
    redis: C,
    prefix: Arc<str>,
}

impl<C: ConnectionLike + Clone + Send> Connection for Open<C> {
    fn exchange<'a>(
        &'a mut self,
        updates: &'a [Update],
    ) -> Pending<'a, Vec<Result<Totals, Fault>>> {
        // The clones share their sockets, so the commands are pipelined, each to its own node.
        let calls = updates.iter().map(|update| {
            let call =
                script::run(self.redis.clone(), [&*self.prefix, &update.key].concat(), update);
            async { call.await.map_err(|error| fault(&error))?.ok_or(Fault::Other) }
        });
        Box::pin(join_all(calls))
    }
}

fn timeouts() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT))
}

fn fault(error: &RedisError) -> Fault {
    // The clients for Cluster and Sentinel keep only the text of a node's error, and so does a script.
    let text = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    match error.kind() {
        _ if error.is_timeout() => Fault::Timeout,
        _ if says(&["certificate", "fatal alert", "corrupt message"]) => Fault::Tls,
        _ if says(&["AuthenticationFailed", "NOAUTH", "NoPerm", "WRONGPASS"]) => Fault::Denied,
        _ if says(&["OOM"]) => Fault::Full,
        _ if says(&["switch database"]) => Fault::Database,
        _ if says(&["cluster support disabled"]) => Fault::NoCluster,
        ErrorKind::Io
        | ErrorKind::MasterNameNotFoundBySentinel
        | ErrorKind::ClusterConnectionNotFound => Fault::Unreachable,
        _ => Fault::Other,
    }
}
