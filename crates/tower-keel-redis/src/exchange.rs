//! Sending updates over a connection that is open.

use std::{net::SocketAddr, sync::Arc};

use futures_util::future::{OptionFuture, join, join_all};
use redis::aio::ConnectionLike;
use tower_keel_fleet::internal::{Connection, Fault, Pending, Totals, Update};

use crate::{aliases::announced, fault::fault, script};

pub(crate) struct Open<C> {
    redis: C,
    prefix: Arc<str>,
    /// The nodes of a cluster that is reached by aliases. One that joins later has none.
    known_nodes: Option<Vec<SocketAddr>>,
    has_failed: bool,
}

impl<C> Open<C> {
    pub(crate) fn new(
        redis: C,
        prefix: &Arc<str>,
        known_nodes: Option<Vec<SocketAddr>>,
    ) -> Box<Self> {
        Box::new(Self { redis, prefix: Arc::clone(prefix), known_nodes, has_failed: false })
    }
}

impl<C: ConnectionLike + Clone + Send + Sync> Connection for Open<C> {
    fn exchange<'a>(
        &'a mut self,
        updates: &'a [Update],
    ) -> Pending<'a, Vec<Result<Totals, Fault>>> {
        // The clones share their sockets, so the commands are pipelined, each to its own node.
        let calls = join_all(updates.iter().map(|update| {
            let call =
                script::run(self.redis.clone(), [&*self.prefix, &update.key].concat(), update);
            async { call.await.map_err(|error| fault(&error))?.ok_or(Fault::Other) }
        }));
        Box::pin(async {
            let known = self.known_nodes.as_ref().filter(|_| self.has_failed);
            let nodes = OptionFuture::from(known.map(|_| announced(self.redis.clone())));
            let (answers, nodes) = join(calls, nodes).await;
            let has_grown = known
                .zip(nodes.and_then(Result::ok))
                .is_some_and(|(known, nodes)| nodes.iter().any(|node| !known.contains(node)));
            self.has_failed = answers.iter().any(Result::is_err);
            // A connection that answers none is made anew.
            if has_grown { vec![Err(Fault::Unreachable); answers.len()] } else { answers }
        })
    }
}
