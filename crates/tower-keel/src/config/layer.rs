//! The layer that a config makes.

use std::{fmt, marker::PhantomData, path::Path, sync::Arc};

use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService as Boxed};
use tower_keel_core::{
    internal::{key::MemberId, telemetry::warn_of_setting},
    protocol::{Reject, Side},
};

use super::{
    Config, ConfigService, FileError,
    live::Live,
    protocols::Configurable,
    running::Running,
    same_type::{Guard, read_ahead, resume},
};
use crate::{
    BoxClient, BoxError, CircuitBreaker, ConfigError, Failover, FailoverClient, Member,
    StackHandle,
    discover::Source,
    handle::{Controls, State},
    stack::{AroundFailover, Backend, Outermost, Stackable},
};

/// The layer that [`Config::to_layer`] returns. Its clones and all its services share their settings and
/// their state.
///
/// From the outside in: a server's no-retry signal and overload control, resuming, the call's deadline, budget, retry, cooldown, hedge, breaker, the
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
    running: Arc<Running<P>>,
    request: PhantomData<fn(Req)>,
}

impl Config {
    /// The layers, in the right order, as one. The stack is boxed, so the service must be `Sync`, and it,
    /// its futures and its requests `Send` and `'static`. The protocol must be one of tower-keel's.
    pub fn to_layer<P: Configurable, Req>(&self, protocol: P) -> ConfigLayer<P, Req> {
        ConfigLayer { running: Arc::new(Running::new(self, protocol)), request: PhantomData }
    }
}

impl<P: Configurable, Req> ConfigLayer<P, Req> {
    /// The handle to its circuits, budgets and pauses.
    pub fn handle(&self) -> StackHandle {
        StackHandle(self.running.clone())
    }

    /// Applies `config` to this layer's services, all at once. A faulty file never gets this far, since a
    /// `Config` is checked as it is read.
    ///
    /// A call under way keeps its layers, its retry policy and its deadline, while its budget, cooldown and
    /// breaker get their new settings. Open circuits, forcing, balances and pauses are kept, for the top level
    /// and for each override that stays.
    ///
    /// The config of a file with no settings changes nothing, and logs a warning. To go back to the defaults, write
    /// `preset = "default"`.
    pub fn reload(&self, config: &Config) {
        match config.is_empty {
            true => warn_of_setting(&"the file is empty, so the old settings stay"),
            false => self.running.reload(config),
        }
    }

    /// [Reads](Config::from_path) a file, and [applies](Self::reload) it.
    ///
    /// ```
    /// # let layer = tower_keel::config::Config::default().to_layer::<_, ()>(tower_keel::AnyError);
    /// if let Err(error) = layer.reload_from("keel.toml") {
    ///     eprintln!("keeping the old settings: {error}");
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If it is faulty, or is empty, as a file is for a moment while an editor saves it. The settings then stay.
    pub fn reload_from(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let config = Config::from_path(&path)?;
        if config.is_empty {
            return Err(FileError::new(
                path.as_ref(),
                r#"the file is empty; for the defaults, write `preset = "default"`"#,
            ));
        }
        self.running.reload(&config);
        Ok(())
    }
}

impl<P, S, Req, Res, Err> Layer<S> for ConfigLayer<P, Req>
where
    S: Service<Req, Response = Res, Future: Send + 'static> + Clone + Send + Sync + 'static,
    P: Reject<Res, S::Error, Error = Err> + Stackable<Req, Res, Err> + Configurable + Guard<Res>,
    Req: Send + 'static,
    Res: Send + 'static,
    Err: Send + 'static,
{
    type Service = ConfigService<S, P, Req>;

    fn layer(&self, inner: S) -> Self::Service {
        self.warn_of_members();
        let protocol = Arc::new(self.running.scopes.load().protocol.clone());
        let inner = inner.map_err(move |it| Reject::<Res, S::Error>::pass_error(&*protocol, it));
        let inner = match P::SIDE {
            Side::Server => Boxed::new(Outermost::around_handler(inner)),
            _ => Boxed::new(inner),
        };
        ConfigService(Boxed::new(Live::new(Arc::clone(&self.running), move |scopes, stack| {
            let stacked = stack.layer(read_ahead(scopes, stack, inner.clone()));
            P::guard(stack, resume(scopes, stack, Boxed::new(stacked)))
        })))
    }
}

impl<P: Configurable, Req: Send + 'static> ConfigLayer<P, Req> {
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
        self.warn_of_members();
        self.without_members().with(members)
    }

    /// The same over the members that a Tower `Discover` stream gives, as for [`Stack::discover`](crate::Stack::discover).
    ///
    /// # Errors
    ///
    /// Outside a tokio runtime.
    pub fn discover<Res: Send + 'static>(
        &self,
        members: impl Source<Req, Res>,
    ) -> Result<FailoverClient<Req, Res>, ConfigError>
    where
        P: Stackable<Req, Res, BoxError>,
    {
        self.warn_of_members();
        self.without_members().following(members, self.running.state().shutdown)
    }

    /// The same over the file's `[members]`, each of which is an [`EndpointLayer`](crate::http::EndpointLayer) around a
    /// clone of the HTTP `client`. A [reload](Self::reload) changes them. One whose name, URL and headers stay keeps
    /// its state.
    ///
    /// # Errors
    ///
    /// If the file has no members.
    #[cfg(feature = "http")]
    pub fn members<S, Res: Send + 'static>(
        &self,
        client: S,
    ) -> Result<FailoverClient<Req, Res>, ConfigError>
    where
        S: Clone + Send + 'static,
        crate::http::endpoint::Endpoint<S>: Backend<Req, Res>,
        P: Stackable<Req, Res, BoxError>,
    {
        if self.running.scopes.load().plan.members.is_empty() {
            return Err(ConfigError::secret(
                "members",
                "in the file and enabled, such as [members.openai]",
            ));
        }
        let failover = self.without_members();
        let replace = Arc::downgrade(&failover.replace);
        self.running.follow(move |plan| {
            let members = plan.members.iter().map(|it| {
                it.member.clone().map(|_, endpoint| endpoint.layer(client.clone()).boxed())
            });
            replace.upgrade().is_some_and(|replace| replace(members.collect()).is_ok())
        });
        Ok(failover)
    }

    fn without_members<Res: Send + 'static>(&self) -> FailoverClient<Req, Res>
    where
        P: Stackable<Req, Res, BoxError>,
    {
        self.running.note_failover();
        let scopes = self.running.scopes.load();
        FailoverClient::new(&scopes.plan.overrides.name, scopes.protocol.clone(), self.clone())
    }

    fn warn_of_members(&self) {
        let scopes = self.running.scopes.load();
        if !scopes.cooldowns.is_empty() {
            scopes.warn("`[members]` applies only to a client that is made with `members`");
        }
    }
}

impl<P, Req: Send + 'static, Res: Send + 'static> AroundFailover<P, Req, Res, Res>
    for ConfigLayer<P, Req>
where
    P: Stackable<Req, Res, BoxError> + Configurable,
{
    fn above(&self, failover: Failover<BoxClient<Req, Res>, P>) -> BoxClient<Req, Res> {
        BoxClient::new(Live::new(Arc::clone(&self.running), move |scopes, stack| {
            let failover =
                failover.with_protocol(stack.protocol.clone(), stack.parts.retry.is_sent_once);
            resume(scopes, stack, Boxed::new(stack.above_failover(failover)))
        }))
    }

    fn beneath(&self, id: MemberId, member: BoxClient<Req, Res>) -> BoxClient<Req, Res> {
        let member = Boxed::new(member);
        BoxClient::new(Live::new(Arc::clone(&self.running), move |scopes, stack| {
            let member = read_ahead(scopes, stack, member.clone());
            // The file's member has a cooldown in place of the top level's, and beside that of a route or a host.
            match scopes.cooldowns.get(&id.name) {
                None => Boxed::new(stack.around_member(&id, member)),
                Some(own) if stack.parts.cooldown.is_override => {
                    Boxed::new(stack.cooled(own, Some(&id), stack.around_member(&id, member)))
                }
                Some(own) => {
                    Boxed::new(stack.cooled(own, Some(&id), stack.guarded(Some(&id), member)))
                }
            }
        }))
    }

    fn state(&self) -> State {
        self.running.state()
    }

    fn breaker(&self) -> Option<CircuitBreaker> {
        let top = &self.running.scopes.load().listed[0].stack.parts.breaker;
        top.is_on.then(|| top.state.clone())
    }
}

impl<P, Req> Clone for ConfigLayer<P, Req> {
    fn clone(&self) -> Self {
        Self { running: Arc::clone(&self.running), request: PhantomData }
    }
}

impl<P, Req> fmt::Debug for ConfigLayer<P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigLayer").finish_non_exhaustive()
    }
}
