use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tower_keel_core::{
    ConfigError,
    internal::{
        group::Kind,
        scope::{Caller, Role},
        sync::ArcSwap,
        telemetry::Naming,
    },
    protocol::{CallLimits, Classify, Reject, Replay, Target},
};
use tower_service::Service;

use super::{ResponseFuture, pass::Pass, roster::Roster};
use crate::{Member, attempt::Sender};

/// Sends a call to one of several backends, and to another if that one fails.
///
/// It makes one *pass*: members in order of [priority](Member::priority), each at most once and with no
/// backoff. Stack a retry above it for further passes, and give each member its own breaker and cooldown. The
/// presets' `failover` does both. In a stack of your own, make new layers for each member, since clones of one share
/// their state. A hedge goes above the failover, and its copy first to members that the call has not had. A timeout for
/// each attempt goes inside each member, and one deadline covers them all.
///
/// - Among equals it chooses by calls in flight, latency and failures.
/// - A member that has just failed a few calls, or has stopped answering, is asked last until a probe succeeds. A
///   probe that may be repeated moves on once it is overdue, and so does an overdue call whose deadline nears. The
///   attempt stays out, and the first success wins. That needs the members' error type to be `BoxError`.
/// - A member that is open, cooling down or not ready is *skipped*. If no other answers, the call
///   waits for the first that is ready or whose cooldown lets it wait, unless that is a fallback of one
///   that failed. After a 429, or one such wait, it leaves any more waiting to the retry. If all reject it, it gets the
///   rejection that ends soonest.
/// - A call *moves* on if a retry would be safe. It also does after a
///   [spent quota](crate::Verdict::quota_spent), and after a [broken](crate::Verdict::broken) attempt if
///   the request is idempotent. A move is paid from the retry budget, unless the next member is succeeding, or the
///   last was not reached or said when to come back. When no member is left, the caller gets the last real outcome.
///   A request that is to be sent only once moves only from a member that it did not reach.
/// - A write with an idempotency key stays with the member that may have processed it, or with that one's
///   [replicas](Member::replica_of). A 409 never moves.
///
/// ```
/// use std::io;
/// use tower::{ServiceExt, service_fn, util::BoxCloneSyncService as Boxed};
/// use tower_keel::{AnyError, Failover, Member};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let live = service_fn(async |()| Err(io::Error::other("down")));
/// let canned = service_fn(async |()| Ok("no offers today"));
///
/// let offers = Failover::new(AnyError, [
///     Member::new("live", Boxed::new(live)),
///     Member::new("canned", Boxed::new(canned)).priority(1),
/// ])?;
/// assert_eq!(offers.oneshot(()).await?, "no offers today");
/// # Ok(()) }
/// ```
///
/// It is always ready, since the member is chosen with the request. Each call goes to a clone of the
/// member's service, so one whose fresh clones are never ready at once needs Tower's `buffer`. Clones of a
/// `Failover` share its members. Members of different types need a box, such as tower-keel's `BoxClient`.
///
#[doc = include_str!("../../reference/failover.md")]
pub struct Failover<S, P> {
    shared: Arc<Shared<S>>,
    protocol: P,
    is_sent_once: bool,
}

struct Shared<S> {
    roster: ArcSwap<Roster<S>>,
    naming: Naming,
    calls: AtomicU64,
}

impl<S, P> Failover<S, P> {
    /// A failover over `members`, whose outcomes `protocol` judges.
    ///
    /// # Errors
    ///
    /// If there are no members, two have the same name, or a name is empty.
    pub fn new(
        protocol: P,
        members: impl IntoIterator<Item = Member<S>>,
    ) -> Result<Self, ConfigError> {
        Self::named("default", protocol, members)
    }

    /// The same, with a `name` for logs and metrics in place of `default`.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn named(
        name: &str,
        protocol: P,
        members: impl IntoIterator<Item = Member<S>>,
    ) -> Result<Self, ConfigError> {
        let failover = Self::empty(name, protocol);
        failover.replace(members).map(|()| failover)
    }

    /// One that rejects every call until it is given members.
    #[doc(hidden)]
    pub fn empty(name: &str, protocol: P) -> Self {
        let (roster, naming) = (ArcSwap::from_pointee(Roster::empty()), Naming::new(name));
        let shared = Arc::new(Shared { roster, naming, calls: AtomicU64::new(1) });
        Self { shared, protocol, is_sent_once: false }
    }

    /// Makes these the members, for all clones. Calls under way finish with those that they had.
    ///
    /// A member's circuit and pause are in its service, so pass a clone of each that stays.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new). The members then stay as they were.
    pub fn replace(&self, members: impl IntoIterator<Item = Member<S>>) -> Result<(), ConfigError> {
        let Shared { roster, naming, .. } = &*self.shared;
        let members = members.into_iter().collect();
        roster.store(Arc::new(roster.load().followed_by(members, naming)?));
        Ok(())
    }

    /// A clone that judges by `protocol`, and may be told to send each request once.
    #[doc(hidden)]
    pub fn with_protocol(&self, protocol: P, is_sent_once: bool) -> Self {
        Self { shared: Arc::clone(&self.shared), protocol, is_sent_once }
    }

    /// The present members, by priority. Their services are clones, which share their state.
    pub fn members(&self) -> Vec<Member<S>>
    where
        S: Clone,
    {
        self.shared.roster.load().seats.iter().map(|seat| seat.member.clone()).collect()
    }
}

impl<S, P, Req> Service<Req> for Failover<S, P>
where
    S: Service<Req, Error: 'static> + Clone,
    P: Replay<Req, S::Response>
        + Target<Req>
        + Classify<S::Response, S::Error>
        + Reject<S::Response, S::Error, Error: 'static>
        + Clone,
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = ResponseFuture<S, P, Req, P::Saved, S::Future, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        // The members are the limit, unless the request has one of its own.
        let mut limits = CallLimits::new(if self.is_sent_once { 1 } else { u32::MAX });
        (limits.own.has_members, limits.own.is_sent_once) = (true, self.is_sent_once);
        let (caller, protocol) = (Caller::note_call(), self.protocol.clone());
        let sender = Sender::save(Role::Failover, caller, protocol, &mut request, &mut limits);
        let call = (self.shared.calls.fetch_add(1, Relaxed), Kind::of(&self.protocol, &request));
        ResponseFuture::new(Pass::new(
            self.shared.roster.load_full(),
            call,
            request,
            sender,
            limits,
        ))
    }
}

impl<S, P: Clone> Clone for Failover<S, P> {
    fn clone(&self) -> Self {
        self.with_protocol(self.protocol.clone(), self.is_sent_once)
    }
}

impl<S, P: fmt::Debug> fmt::Debug for Failover<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self
            .shared
            .roster
            .load()
            .seats
            .iter()
            .map(|seat| Arc::clone(&seat.member.name))
            .collect();
        f.debug_struct("Failover")
            .field("members", &names)
            .field("protocol", &self.protocol)
            .finish()
    }
}
