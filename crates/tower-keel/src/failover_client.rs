use std::{
    collections::HashSet,
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use tower::Service;
use tower_keel_core::internal::sync::{Mutex, lock};

use crate::{BoxClient, BoxError, ConfigError, Failover, Member, box_client::BoxFuture};

/// A whole stack over several backends: a budget and a retry, a [`Failover`], and a cooldown and a
/// circuit for each member. The `failover` method of a preset or of a config's layer makes one.
///
/// It is boxed like a [`BoxClient`]. `Raw` is the members' own response type.
pub struct FailoverClient<Req, Res, Raw = Res> {
    client: BoxClient<Req, Res>,
    replace: Arc<Replace<Req, Raw>>,
}

type Members<Req, Raw> = Vec<Member<BoxClient<Req, Raw>>>;
type Replace<Req, Raw> = dyn Fn(Members<Req, Raw>) -> Result<(), ConfigError> + Send + Sync;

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

/// The layers of a stack, parted where its failover goes.
pub(crate) trait Parted<P, Req, Res, Raw>: Send + Sync + 'static {
    fn above(&self, failover: Failover<BoxClient<Req, Res>, P>) -> BoxClient<Req, Res>;

    /// Their state is kept by the member's `name`.
    fn beneath(&self, name: &str, member: BoxClient<Req, Raw>) -> BoxClient<Req, Res>;

    fn enrol(&self, name: &str);

    fn forget(&self, name: &str);
}

impl<Req: Send + 'static, Res: 'static, Raw: 'static> FailoverClient<Req, Res, Raw> {
    pub(crate) fn new<P: Clone + Send + Sync + 'static>(
        name: &str,
        protocol: P,
        layers: impl Parted<P, Req, Res, Raw>,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Raw>>>,
    ) -> Result<Self, ConfigError> {
        let (members, names) = guard(&layers, boxed(members));
        let failover = Failover::named(name, protocol, members)?;
        names.iter().for_each(|name| layers.enrol(name));
        let (client, names) = (layers.above(failover.clone()), Mutex::new(names));
        let replace = move |members| {
            let (mut present, (members, names)) = (lock(&names), guard(&layers, members));
            failover.replace(members)?;
            present.difference(&names).for_each(|name| layers.forget(name));
            names.iter().for_each(|name| layers.enrol(name));
            *present = names;
            Ok(())
        };
        Ok(Self { client, replace: Arc::new(replace) })
    }

    /// Makes one call.
    pub fn send(&self, request: Req) -> BoxFuture<Res> {
        self.client.send(request)
    }

    /// Makes these the members, for all clones. One whose name stays keeps its circuit and its pause.
    /// Calls under way finish with the members that they had.
    ///
    /// # Errors
    ///
    /// As for [`Failover::new`]. The members then stay as they were.
    pub fn replace(
        &self,
        members: impl IntoIterator<Item = Member<impl Backend<Req, Raw>>>,
    ) -> Result<(), ConfigError> {
        (self.replace)(boxed(members))
    }
}

fn boxed<Req, Raw>(
    members: impl IntoIterator<Item = Member<impl Backend<Req, Raw>>>,
) -> Members<Req, Raw> {
    members.into_iter().map(|member| member.wrap(|_, service| service.boxed())).collect()
}

fn guard<P, Req, Res, Raw>(
    layers: &impl Parted<P, Req, Res, Raw>,
    members: Members<Req, Raw>,
) -> (Members<Req, Res>, HashSet<String>) {
    let names = members.iter().map(|member| member.name().to_owned()).collect();
    let guard = |member: Member<_>| member.wrap(|name, service| layers.beneath(name, service));
    (members.into_iter().map(guard).collect(), names)
}

impl<Req, Res, Raw> Service<Req> for FailoverClient<Req, Res, Raw> {
    type Response = Res;
    type Error = BoxError;
    type Future = BoxFuture<Res>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.client.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.client.call(request)
    }
}

impl<Req, Res, Raw> Clone for FailoverClient<Req, Res, Raw> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), replace: Arc::clone(&self.replace) }
    }
}

impl<Req, Res, Raw> fmt::Debug for FailoverClient<Req, Res, Raw> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FailoverClient").finish_non_exhaustive()
    }
}
