use std::{
    collections::BTreeSet,
    fmt, io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, Stream, TryFutureExt, future::BoxFuture};
use tokio::{
    net::lookup_host,
    time::{sleep, timeout},
};
use tower::discover::Change;

use crate::{BoxError, ConfigError};

/// As long as Kubernetes' DNS lets an answer be kept.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const LOOKUP_LIMIT: Duration = Duration::from_secs(15);

type Lookup = BoxFuture<'static, io::Result<Vec<SocketAddr>>>;

/// The replicas behind one name, such as a headless Kubernetes service, as a Tower `Discover` stream. It looks the
/// name up again and again, and makes a service for each address. A failed or empty lookup removes none.
///
/// `Dns::reqwest` and `Dns::tonic` make clients that connect to one address, and keep the service's `Host` and TLS
/// name. For hyper's client, give its connector a resolver that knows only that address:
///
/// ```no_run
/// use std::{future::ready, io, iter::once};
/// use hyper_util::{client::legacy::{Client, connect::HttpConnector}, rt::TokioExecutor};
/// use tower_keel::{Dns, http::Http, presets};
///
/// # async fn run() -> Result<(), tower::BoxError> {
/// let replicas = Dns::new("orders.shop.svc", 8080, |address| {
///     let only = tower::service_fn(move |_| ready(io::Result::Ok(once(address))));
///     Ok(Client::builder(TokioExecutor::new()).build(HttpConnector::new_with_resolver(only)))
/// })?;
/// let client = presets::client().protocol(Http::client().no_redirects()).discover(replicas)?;
/// client.send(http::Request::get("http://orders.shop.svc:8080/7").body(String::new())?).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Dns<S> {
    host: String,
    port: u16,
    interval: Duration,
    resolve: Arc<dyn Fn(String, u16) -> Lookup + Send + Sync>,
    connect: Box<dyn FnMut(SocketAddr) -> Result<S, BoxError> + Send>,
    /// `None` before the first.
    lookup: Option<Lookup>,
    known: BTreeSet<SocketAddr>,
    /// Of the last lookup, what is yet to be told.
    added: Vec<SocketAddr>,
    gone: Vec<SocketAddr>,
}

impl<S> Dns<S> {
    /// Looks up `host`, and has `connect` make the service for each address, at `port`.
    ///
    /// # Errors
    ///
    /// If `host` is empty, or is a URL or has a port.
    pub fn new(
        host: &str,
        port: u16,
        connect: impl FnMut(SocketAddr) -> Result<S, BoxError> + Send + 'static,
    ) -> Result<Self, ConfigError> {
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        let is_name = !host.is_empty() && !host.contains(['/', ':', '@', ' ']);
        if !is_name && host.parse::<std::net::IpAddr>().is_err() {
            return Err(ConfigError::secret(
                "host",
                "a name such as `orders.shop.svc`, with no scheme or port",
            ));
        }
        let system = |host, port| lookup_host((host, port)).map_ok(Vec::from_iter).boxed();
        Ok(Self {
            host: host.into(),
            port,
            interval: DEFAULT_INTERVAL,
            resolve: Arc::new(system),
            connect: Box::new(connect),
            lookup: None,
            known: BTreeSet::new(),
            added: Vec::new(),
            gone: Vec::new(),
        })
    }

    /// Sets the time between two lookups. 5 s by default.
    ///
    /// # Errors
    ///
    /// If it is zero.
    pub fn every(self, interval: Duration) -> Result<Self, ConfigError> {
        ConfigError::if_zero("every", interval).map(|()| Self { interval, ..self })
    }

    /// Has `resolve` turn the host and the port into addresses, in place of the system's resolver.
    pub fn resolver<F>(self, resolve: impl Fn(String, u16) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        Self { resolve: Arc::new(move |host, port| resolve(host, port).boxed()), ..self }
    }

    fn look_up_after(&self, wait: Duration) -> Lookup {
        let (resolve, host, port) = (Arc::clone(&self.resolve), self.host.clone(), self.port);
        Box::pin(async move {
            sleep(wait).await;
            let found = timeout(LOOKUP_LIMIT, resolve(host, port)).await??;
            if found.is_empty() { Err(io::Error::other("it has no address")) } else { Ok(found) }
        })
    }
}

impl<S> Stream for Dns<S> {
    type Item = Result<Change<SocketAddr, S>, BoxError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            if let Some(address) = this.added.pop() {
                // One that fails is not known, so the next lookup tries it again.
                let service = (this.connect)(address).inspect(|_| _ = this.known.insert(address));
                return Poll::Ready(Some(service.map(|service| Change::Insert(address, service))));
            }
            if let Some(address) = this.gone.pop() {
                this.known.remove(&address);
                return Poll::Ready(Some(Ok(Change::Remove(address))));
            }
            let mut lookup =
                this.lookup.take().unwrap_or_else(|| this.look_up_after(Duration::ZERO));
            let found = lookup.poll_unpin(cx);
            this.lookup =
                Some(if found.is_ready() { this.look_up_after(this.interval) } else { lookup });
            let failed = |error| format!("can't look up {:?}: {error}", this.host);
            let found = BTreeSet::from_iter(ready!(found).map_err(failed)?);
            this.added.extend(found.difference(&this.known));
            this.gone.extend(this.known.difference(&found));
        }
    }
}

impl<S> fmt::Debug for Dns<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dns")
            .field("host", &self.host)
            .field("known", &self.known)
            .finish_non_exhaustive()
    }
}
