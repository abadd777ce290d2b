use std::{
    collections::HashSet,
    fmt,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::FutureExt;
use tower::{Layer, Service, ServiceExt};
use tower_keel_core::{
    internal::{
        key::MemberId,
        scope::{Sign, Watch},
        shutdown::Shutdown,
        sync::{Mutex, lock},
    },
    protocol::{Classify, Reject, Replay, Target},
};

use super::Stack;
use crate::{
    BoxClient, BoxError, CircuitBreaker, ConfigError, Failover, Member,
    box_client::BoxFuture,
    discover::{Following, Source, follow},
    handle::State,
};

/// A whole stack over several backends: a budget and a retry, a [`Failover`], and a cooldown and a
/// circuit for each member. The `failover` method of a preset or of a config's layer makes one.
///
/// It is boxed like a [`BoxClient`]. `Raw` is the members' own response type.
pub struct FailoverClient<Req, Res, Raw = Res> {
    client: BoxClient<Req, Res>,
    pub(crate) replace: Arc<Replace<Req, Raw>>,
    /// There if its members are discovered.
    following: Option<Following>,
}

type Ids = HashSet<(Arc<str>, u64)>;
type Members<Req, Raw> = Vec<Member<BoxClient<Req, Raw>>>;
pub(crate) type Replace<Req, Raw> =
    dyn Fn(Members<Req, Raw>) -> Result<(), ConfigError> + Send + Sync;

/// A service that a preset or a config can take as a member.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a member for a `{Req}`",
    note = "a member is `Clone + Send + Sync + 'static`, its future is `Send`, and its error converts into `BoxError`"
)]
pub trait Backend<Req, Raw> {
    fn boxed(self) -> BoxClient<Req, Raw>;
}

impl<S, Req> Backend<Req, S::Response> for S
where
    S: Service<Req, Error: Into<BoxError> + 'static, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static,
{
    fn boxed(self) -> BoxClient<Req, S::Response> {
        BoxClient::new(self)
    }
}

/// A protocol that serves every layer of a stack, and keeps the error type through them.
pub trait Stackable<Req, Res, Err>:
    Classify<Res, Err>
    + Replay<Req, Res, Saved: Send + 'static>
    + Reject<Res, Err, Error = Err>
    + Target<Req>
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
        + Target<Req>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// A [`Stack`], or a config's layer, which has one for each override and each reload.
pub(crate) trait AroundFailover<P, Req, Res, Raw>: Send + Sync + 'static {
    fn above(&self, failover: Failover<BoxClient<Req, Res>, P>) -> BoxClient<Req, Res>;

    fn beneath(&self, id: MemberId, member: BoxClient<Req, Raw>) -> BoxClient<Req, Res>;

    /// What is kept by a member's name.
    fn state(&self) -> State;

    /// Where each member has a circuit before its first call.
    fn breaker(&self) -> Option<CircuitBreaker>;
}

impl<P, B> Stack<P, B> {
    /// This stack over several backends, such as replicas, providers or API keys. Each has its own circuit and
    /// its own cooldown, which under the LLM preset has a pause and a rate for each path and model.
    /// `http::EndpointLayer` gives a member its URL and its key. The pause and the rate are also kept for each of the
    /// callers' credentials, unless the endpoint removes those. One behind Tower's `buffer` is not seen, so put the
    /// buffer beneath it.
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
    /// As for [`Failover::new`].
    pub fn failover<Req: Send + 'static, Res: Send + 'static, Raw: 'static>(
        &self,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Raw>>>,
    ) -> Result<FailoverClient<Req, Res, Raw>, ConfigError>
    where
        P: Stackable<Req, Res, BoxError>,
        B: Layer<BoxClient<Req, Raw>, Service: Backend<Req, Res>> + Clone + Send + Sync + 'static,
    {
        FailoverClient::new(&self.name, self.protocol.clone(), self.clone()).with(members)
    }

    /// The same over the members that a Tower `Discover` stream gives, such as [`Dns`](crate::Dns). They are equals,
    /// and are named by their keys.
    ///
    /// A task follows the stream for as long as the client or a clone lives. The client is ready once that has given
    /// members or an error, or after 30 s, and with no members it rejects calls. An error is logged and removes none,
    /// and the last ones stay until others have come.
    ///
    /// # Errors
    ///
    /// Outside a tokio runtime.
    pub fn discover<Req: Send + 'static, Res: Send + 'static, Raw: 'static>(
        &self,
        members: impl Source<Req, Raw>,
    ) -> Result<FailoverClient<Req, Res, Raw>, ConfigError>
    where
        P: Stackable<Req, Res, BoxError>,
        B: Layer<BoxClient<Req, Raw>, Service: Backend<Req, Res>> + Clone + Send + Sync + 'static,
    {
        FailoverClient::new(&self.name, self.protocol.clone(), self.clone())
            .following(members, self.shutdown.clone())
    }
}

impl<P, B, Req: Send + 'static, Res: Send + 'static, Raw> AroundFailover<P, Req, Res, Raw>
    for Stack<P, B>
where
    P: Stackable<Req, Res, BoxError>,
    B: Layer<BoxClient<Req, Raw>, Service: Backend<Req, Res>> + Send + Sync + 'static,
{
    fn above(&self, failover: Failover<BoxClient<Req, Res>, P>) -> BoxClient<Req, Res> {
        BoxClient::new(self.above_failover(failover))
    }

    fn beneath(&self, id: MemberId, member: BoxClient<Req, Raw>) -> BoxClient<Req, Res> {
        BoxClient::new(self.around_member(&id, self.bottom.layer(member).boxed()))
    }

    fn state(&self) -> State {
        self.handle().0.state()
    }

    fn breaker(&self) -> Option<CircuitBreaker> {
        Some(self.parts.breaker.state.clone())
    }
}

impl<Req: Send + 'static, Res: 'static, Raw: 'static> FailoverClient<Req, Res, Raw> {
    /// One with no members yet.
    pub(crate) fn new<P: Clone + Send + Sync + 'static>(
        name: &str,
        protocol: P,
        layers: impl AroundFailover<P, Req, Res, Raw>,
    ) -> Self {
        let failover = Failover::empty(name, protocol);

        let (client, ids) = (layers.above(failover.clone()), Mutex::new(Ids::new()));
        let replace = move |members: Members<Req, Raw>| {
            let (mut present, ids) = (lock(&ids), members.iter().map(Member::id).collect());
            failover.replace(guard(&layers, members))?;
            let State { breakers, cooldowns, .. } = layers.state();
            for (name, _) in present.difference(&ids) {
                breakers.iter().for_each(|breaker| breaker.forget(name));
                cooldowns.iter().for_each(|cooldown| cooldown.forget(name));
            }
            layers
                .breaker()
                .inspect(|breaker| ids.iter().for_each(|(name, _)| breaker.enrol(name)));
            *present = ids;
            Ok(())
        };
        Self { client, replace: Arc::new(replace), following: None }
    }

    pub(crate) fn with(
        self,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Raw>>>,
    ) -> Result<Self, ConfigError> {
        self.replace(members).map(|()| self)
    }

    pub(crate) fn following(
        self,
        source: impl Source<Req, Raw>,
        shutdown: Shutdown,
    ) -> Result<Self, ConfigError> {
        let following = follow(source, Arc::clone(&self.replace), shutdown)?;
        Ok(Self { following: Some(following), ..self })
    }

    /// Makes one call.
    pub fn send(&self, request: Req) -> BoxFuture<Res> {
        Box::pin(self.clone().oneshot(request))
    }

    /// Makes these the members, for all clones. One whose name stays keeps its circuit and its pause, so give a
    /// new key or address a new name.
    /// Calls under way finish with the members that they had.
    ///
    /// # Errors
    ///
    /// As for [`Failover::new`]. The members then stay as they were.
    pub fn replace(
        &self,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Raw>>>,
    ) -> Result<(), ConfigError> {
        (self.replace)(members.into_iter().map(|it| it.map(|_, service| service.boxed())).collect())
    }
}

fn guard<P, Req, Res, Raw>(
    layers: &impl AroundFailover<P, Req, Res, Raw>,
    members: Members<Req, Raw>,
) -> Members<Req, Res> {
    let guard = |member: Member<BoxClient<Req, Raw>>| {
        member.map(|name, service| {
            // An endpoint that removes the callers' credentials says so when it is cloned.
            let (watch, service) = (Watch::begin(), service.clone());
            let drops_credentials = watch.seen().has(Sign::DropsCredentials);
            layers.beneath(MemberId { name: name.into(), drops_credentials }, service)
        })
    };
    members.into_iter().map(guard).collect()
}

impl<Req, Res, Raw> Service<Req> for FailoverClient<Req, Res, Raw> {
    type Response = Res;
    type Error = BoxError;
    type Future = BoxFuture<Res>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if let Some(following) = self.following.as_mut().filter(|it| it.first_look.peek().is_none())
        {
            // The clone that is polled to the end can't be looked at again.
            let done = following.first_look.clone();
            ready!(following.first_look.poll_unpin(cx));
            following.first_look = done;
        }
        self.client.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.client.call(request)
    }
}

impl<Req, Res, Raw> Clone for FailoverClient<Req, Res, Raw> {
    fn clone(&self) -> Self {
        let (client, following) = (self.client.clone(), self.following.clone());
        Self { client, replace: Arc::clone(&self.replace), following }
    }
}

impl<Req, Res, Raw> fmt::Debug for FailoverClient<Req, Res, Raw> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FailoverClient").finish_non_exhaustive()
    }
}
