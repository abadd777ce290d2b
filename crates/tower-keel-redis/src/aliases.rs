//! The names under which the nodes of a TLS cluster are checked, where they announce IP addresses that their
//! certificates don't have.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use redis::{
    RedisFuture, RedisResult, Value, aio::ConnectionLike, cluster::NodeAddress,
    io::AsyncDNSResolver,
};

/// The `redis` crate checks a certificate against the host that it resolves. So each such node gets a name with a
/// port that is made up, and this resolves the two to the node's address.
#[derive(Clone, Default)]
pub(crate) struct Aliases(Vec<(String, SocketAddr)>);

impl Aliases {
    /// Returns the port that stands for `node`.
    pub(crate) fn add(&mut self, name: &str, node: SocketAddr) -> u16 {
        self.0.push((name.into(), node));
        self.0.len() as u16
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the `redis` crate is to connect to in place of each address.
    pub(crate) fn map(&self) -> HashMap<NodeAddress, NodeAddress> {
        let pair = |(port, (name, node)): (u16, &(String, SocketAddr))| {
            (NodeAddress::new(node.ip().to_string(), node.port()), NodeAddress::new(&**name, port))
        };
        (1..).zip(&self.0).map(pair).collect()
    }
}

impl AsyncDNSResolver for Aliases {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        host: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let alias = port.checked_sub(1).and_then(|at| self.0.get(usize::from(at)));
        Box::pin(async move {
            Ok(match alias.filter(|(name, _)| name == host) {
                Some(&(_, node)) => Box::new([node].into_iter()) as _,
                None => Box::new(tokio::net::lookup_host((host, port)).await?) as _,
            })
        })
    }
}

/// The nodes that a cluster gives by their IP addresses.
pub(crate) async fn announced(mut cluster: impl ConnectionLike) -> RedisResult<Vec<SocketAddr>> {
    // After its two ends, each range has its nodes.
    let ranges: Vec<Vec<Value>> =
        redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut cluster).await?;
    let address = |node: &Value| match node.as_sequence()? {
        [Value::BulkString(host), Value::Int(port), ..] => {
            let ip: IpAddr = str::from_utf8(host).ok()?.parse().ok()?;
            Some(SocketAddr::new(ip, (*port).try_into().ok()?))
        }
        _ => None,
    };
    let mut nodes: Vec<_> = ranges.iter().flatten().filter_map(address).collect();
    nodes.sort_unstable();
    nodes.dedup();
    Ok(nodes)
}
