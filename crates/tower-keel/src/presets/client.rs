use tower::{Layer, layer::util::Identity};
use tower_keel_core::key::{PerHost, Unkeyed};

use super::parts::{AroundFailover, ClientProtocol, Parts, part_setters};
use crate::{
    CircuitBreaker, CircuitBreakerLayer, ConfigError, CooldownLayer, FailoverClient, Member,
    RetryBudget, RetryBudgetLayer, RetryLayer, RetryPolicy, failover_client::Backend,
    head_limit::HeadLimit, hosts::Hosts, http::Http,
};

type Layers<P, H> =
    (RetryBudgetLayer, RetryLayer<P>, CircuitBreakerLayer<P, PerHost<H>>, HeadLimit<P>);

/// The default budget, retry and per-host breaker, over [`Http::client`], and a
/// [timeout for each attempt](ClientPreset::attempt_timeout).
pub fn client() -> ClientPreset {
    ClientPreset(Parts {
        protocol: Http::client(),
        budget: RetryBudget::default(),
        policy: RetryPolicy::default(),
        // Only the members of a failover use it.
        cooldown: CooldownLayer::new(()),
        breaker: CircuitBreaker::default(),
        attempt_timeout: None,
        sharing: None,
        bottom: Identity::new(),
    })
}

/// The layer that [`client`] returns. Its clones share their state.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientPreset(Parts<Http>);

impl ClientPreset {
    part_setters!();

    /// Uses `protocol` in every layer: an `Http` with settings of its own, `Grpc`, or any other.
    pub fn protocol<P>(self, protocol: P) -> Preset<P> {
        let Parts { budget, policy, cooldown, breaker, attempt_timeout, sharing, bottom, .. } =
            self.0;
        Preset(Parts {
            protocol,
            budget,
            policy,
            cooldown,
            breaker,
            attempt_timeout,
            sharing,
            bottom,
        })
    }

    /// The preset over several backends, with a circuit and a default cooldown for each.
    /// [`EndpointLayer`](crate::http::EndpointLayer) gives a member its URL.
    ///
    /// # Errors
    ///
    /// As for [`Failover::new`](crate::Failover::new).
    pub fn failover<Req: Send + 'static, Res: Send + 'static>(
        &self,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Res>>>,
    ) -> Result<FailoverClient<Req, Res>, ConfigError>
    where
        Http: ClientProtocol<Req, Res>,
    {
        Preset(self.0.clone()).failover(members)
    }
}

impl<S: Clone> Layer<S> for ClientPreset {
    type Service = <Layers<Http, Http> as Layer<S>>::Service;

    fn layer(&self, inner: S) -> Self::Service {
        let parts = &self.0;
        parts.breaker.note_hosts();
        let breaker = parts.breaker(PerHost(parts.protocol.clone()));
        (parts.budget(), parts.retry(), breaker, parts.head_limit()).layer(inner)
    }
}

/// [`client`] with another [protocol](ClientPreset::protocol). As a layer it takes one of tower-keel's,
/// and has one circuit unless that tells hosts. [`failover`](Self::failover) takes yours too.
#[derive(Clone, Debug)]
#[must_use]
pub struct Preset<P>(Parts<P>);

impl<P> Preset<P> {
    part_setters!();

    /// The preset over several backends, with a circuit and a default cooldown for each.
    ///
    /// ```
    /// use std::{future::ready, io};
    /// use tower::service_fn;
    /// use tower_keel::{AnyError, Member, presets};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// let replicas = ["a", "b"].map(|name| {
    ///     let answer = move |()| ready(if name == "a" { Err(io::Error::other("down")) } else { Ok(name) });
    ///     Member::new(name, service_fn(answer))
    /// });
    /// let client = presets::client().protocol(AnyError).failover(replicas)?;
    /// assert_eq!(client.send(()).await?, "b");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Failover::new`](crate::Failover::new).
    pub fn failover<Req: Send + 'static, Res: Send + 'static>(
        &self,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Res>>>,
    ) -> Result<FailoverClient<Req, Res>, ConfigError>
    where
        P: ClientProtocol<Req, Res>,
    {
        let layers = AroundFailover { parts: self.0.clone(), key: Unkeyed::default() };
        FailoverClient::new("default", self.0.protocol.clone(), layers, members)
    }
}

impl<S: Clone, P: Clone> Layer<S> for Preset<P> {
    type Service = <Layers<P, Hosts<P>> as Layer<S>>::Service;

    fn layer(&self, inner: S) -> Self::Service {
        let (parts, hosts) = (&self.0, Hosts(Some(self.0.protocol.clone())));
        (parts.budget(), parts.retry(), parts.breaker(PerHost(hosts)), parts.head_limit())
            .layer(inner)
    }
}
