//! The layer that a config makes.

use std::{fmt, marker::PhantomData, sync::Arc};

use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService as Boxed};
use tower_keel_core::{
    internal::protocol::Locate,
    protocol::{Classify, Reject, Replay, Side},
};

use super::{
    Config, ConfigService,
    live::{Live, Site},
    running::Running,
    stack::Part,
};
use crate::{
    BoxClient, BoxError, ConfigError, Failover, FailoverClient, Member, StackHandle,
    failover_client::{Backend, Parted},
    handle::State,
};

/// The layer that [`Config::to_layer`] returns. Its clones and all its services share their settings and
/// their state.
///
/// From the outside in: resuming, the call's deadline, budget, retry, cooldown, hedge, breaker, the
/// attempt's deadline, and reading ahead. With overrides the stack depends on the request, so the service
/// is always ready, and each call waits for the inner one.
///
/// ```
/// use tower::{Layer, service_fn};
/// use tower_keel::{AnyError, config::Config};
///
/// let layer = toml::from_str::<Config>("retry.max_attempts = 2")?.to_layer(AnyError);
/// let service = layer.layer(service_fn(async |n: u32| Ok::<_, std::io::Error>(n)));
/// // Keep the layer to look at its circuits, and to reload it.
/// assert_eq!(layer.handle().circuits().len(), 1);
/// # Ok::<(), toml::de::Error>(())
/// ```
#[must_use]
pub struct ConfigLayer<P, Req> {
    running: Arc<Running>,
    protocol: Arc<P>,
    request: PhantomData<fn(Req)>,
}

impl<P, Req> ConfigLayer<P, Req> {
    pub(super) fn new(config: &Config, protocol: P) -> Self {
        Self {
            running: Arc::new(Running::new(config)),
            protocol: Arc::new(protocol),
            request: PhantomData,
        }
    }

    /// The handle to its circuits, budgets and pauses.
    pub fn handle(&self) -> StackHandle {
        StackHandle(self.running.clone())
    }

    /// Applies `config` to this layer's services, all at once. A faulty file never gets this far, since a
    /// `Config` is checked as it is read.
    ///
    /// A call under way keeps its retry policy, its budget and its deadline, while its further attempts meet
    /// the new cooldown and breaker. Open circuits, forcing, balances and pauses are kept, for the top level
    /// and for each override that stays.
    ///
    /// ```
    /// use tower_keel::{AnyError, config::Config};
    ///
    /// let layer = Config::default().to_layer::<_, ()>(AnyError);
    /// match toml::from_str("retry.max_attempts = 2") {
    ///     Ok(config) => layer.reload(&config),
    ///     Err(error) => eprintln!("keeping the old settings: {error}"),
    /// }
    /// ```
    pub fn reload(&self, config: &Config) {
        self.running.reload(config);
    }
}

/// A protocol that serves every layer, and keeps the error type through them.
pub trait Stackable<Req, Res, Err>:
    Classify<Res, Err>
    + Replay<Req, Res, Saved: Send + 'static>
    + Reject<Res, Err, Error = Err>
    + Locate<Req>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<P, Req, Res, Err> Stackable<Req, Res, Err> for P where
    P: Classify<Res, Err>
        + Replay<Req, Res, Saved: Send + 'static>
        + Reject<Res, Err, Error = Err>
        + Locate<Req>
        + Clone
        + Send
        + Sync
        + 'static
{
}

impl<P, S, Req, Res, Err> Layer<S> for ConfigLayer<P, Req>
where
    S: Service<Req, Response = Res, Future: Send + 'static> + Clone + Send + Sync + 'static,
    P: Reject<Res, S::Error, Error = Err> + Stackable<Req, Res, Err>,
    Req: Send + 'static,
    Res: Send + 'static,
    Err: Send + 'static,
{
    type Service = ConfigService<S, P, Req>;

    fn layer(&self, inner: S) -> Self::Service {
        let protocol = Arc::clone(&self.protocol);
        if Reject::<Res, S::Error>::side(&*protocol) == Side::Server {
            self.running.note_server();
        }
        let inner =
            inner.map_err(move |error| Reject::<Res, S::Error>::pass_error(&*protocol, error));
        ConfigService(Boxed::new(self.around(Part::Whole(Boxed::new(inner)))))
    }
}

impl<P, Req: Send + 'static> ConfigLayer<P, Req> {
    /// The layers over several backends. Each member has the attempt's deadline, a circuit and a
    /// cooldown, which is the default one if the file has no `[cooldown]`. The other layers go above.
    ///
    /// # Errors
    ///
    /// As for [`Failover::new`].
    pub fn failover<Res: Send + 'static>(
        &self,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Res>>>,
    ) -> Result<FailoverClient<Req, Res>, ConfigError>
    where
        P: Stackable<Req, Res, BoxError>,
    {
        self.running.note_failover();
        FailoverClient::new(
            &self.running.current().name,
            P::clone(&self.protocol),
            self.clone(),
            members,
        )
    }

    fn around<Res: Send + 'static, Err: Send + 'static>(
        &self,
        part: Part<P, Req, Res, Err>,
    ) -> Live<P, Req, Res, Err> {
        let (running, protocol) = (Arc::clone(&self.running), Arc::clone(&self.protocol));
        Live::new(Arc::new(Site { running, protocol, part }))
    }
}

impl<P, Req: Send + 'static, Res: Send + 'static> Parted<P, Req, Res, Res> for ConfigLayer<P, Req>
where
    P: Stackable<Req, Res, BoxError>,
{
    fn above(&self, failover: Failover<BoxClient<Req, Res>, P>) -> BoxClient<Req, Res> {
        let failover =
            move |protocol, is_sent_once| Boxed::new(failover.share(protocol, is_sent_once));
        BoxClient::new(self.around(Part::AboveFailover(Box::new(failover))))
    }

    fn beneath(&self, name: &str, member: BoxClient<Req, Res>) -> BoxClient<Req, Res> {
        BoxClient::new(self.around(Part::AroundMember(name.into(), Boxed::new(member))))
    }

    fn enrol(&self, name: &str) {
        let settings = self.running.current();
        settings.listed[0]
            .sections
            .breaker
            .own()
            .into_iter()
            .for_each(|breaker| breaker.enrol(name));
    }

    fn forget(&self, name: &str) {
        let State { breakers, cooldowns, .. } = self.running.current().state();
        breakers.iter().for_each(|breaker| breaker.forget(name));
        cooldowns.iter().for_each(|cooldown| cooldown.forget(name));
    }
}

impl<P, Req> Clone for ConfigLayer<P, Req> {
    fn clone(&self) -> Self {
        Self {
            running: Arc::clone(&self.running),
            protocol: Arc::clone(&self.protocol),
            request: PhantomData,
        }
    }
}

impl<P, Req> fmt::Debug for ConfigLayer<P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigLayer").finish_non_exhaustive()
    }
}
