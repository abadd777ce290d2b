//! What only our own protocols can tell the layers.

use std::{borrow::Cow, sync::Arc, time::Duration};

use crate::{
    Jitter,
    internal::{affinity::Affinity, backoff::Backoff},
    protocol::Host,
};

/// Reads the deadline that a caller sent.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't read a deadline from a `{Req}`",
    note = "`honor_caller` works with `Http::server()` and `Grpc::server()`"
)]
#[doc(hidden)]
pub trait RequestTimeout<Req> {
    /// How long the caller will wait for an answer to `request`.
    fn timeout(&self, request: &Req) -> Option<Duration>;
}

/// Tells a caller not to retry.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't put a no-retry signal on a `{Res}`",
    note = "`NoRetrySignalLayer` works with `Http::server()` and `Grpc::server()`"
)]
#[doc(hidden)]
pub trait Decline<Res> {
    /// Marks the failed `response` as not worth a retry.
    fn decline(&self, response: &mut Res);
}

/// Tells where a request is going as far as it is known, for a config's overrides.
#[diagnostic::on_unimplemented(message = "`{Self}` can't be configured for a `{Req}`")]
#[doc(hidden)]
pub trait Locate<Req> {
    /// Whether any request has a host.
    const HAS_HOSTS: bool = false;

    /// The request's host, if it has one, and its path, which may be empty.
    fn locate<'r>(&self, request: &'r Req) -> (Option<Host<'r>>, &'r str);

    /// What tells the request's circuit from others of its host, given the file's route that it is under.
    fn route<'r>(&self, _: &'r Req, listed: Option<&'r str>) -> Option<Cow<'r, str>> {
        listed.map(Cow::Borrowed)
    }

    /// As in `RequestHost`.
    fn write_model_key(&self, _: &Req, _: &mut String) {}
}

/// What is left of the tightest limit on requests, and of that on tokens.
pub type Allowances = [Option<Allowance>; 2];

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub unit: Unit,
    pub refill: Refill,
    pub limit: Option<f64>,
    pub remaining: f64,
    /// The time until the limit is whole again.
    pub reset: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Requests,
    Tokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refill {
    /// All the time.
    Bucket,
    /// All at once, at the reset.
    Window,
}

/// What `CallLimits` holds besides the number of attempts.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// The policy's limit on waiting.
    pub max_elapsed: Option<Duration>,
    /// The request's own timeout, which ends the call with `Classify::expired`.
    pub timeout: Option<Duration>,
    /// The request tells the server how much time is left, and can be made again to tell it anew.
    pub carries_deadline: bool,
    /// A failover saves it. Even a request that may be sent only once must then be made again for the
    /// next member, if one rejects it.
    pub has_members: bool,
    /// Takes the place of the policy's.
    pub backoff: Option<Arc<Backoff>>,
    pub default_jitter: DefaultJitter,
    /// The request is hedged by gRPC's rules, with this delay. A failure that may be retried then brings
    /// the next copy forward, and any other ends the call.
    pub hedging_delay: Option<Duration>,
    pub effect: Effect,
    /// It may be repeated once an attempt has ended, but two at once would disturb each other.
    pub forbids_hedging: bool,
    /// The operator has turned retries off, and no request can turn them on.
    pub is_sent_once: bool,
    /// There if the request may come to depend on one member of a failover.
    pub affinity: Option<Affinity>,
}

/// What processing a request does at the backend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    /// The protocol can't tell.
    #[default]
    Unknown,
    /// Nothing that the caller has to know of.
    Read,
    Write,
    /// A write with an idempotency key. Only a backend that has seen the key can tell a repeat.
    KeyedWrite,
}

/// How far an attempt got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The backend surely did not act on it.
    Unprocessed,
    Unknown,
    /// This backend says that the request conflicts with its state, of which no other can speak.
    Conflict,
}

/// The jitter of a policy that was given none, nor a delay of its own kind. Every call carries this, and
/// a `Jitter` would take 16 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DefaultJitter {
    #[default]
    Usual,
    Grpc,
}

pub const GRPC_JITTER: Jitter = Jitter::Proportional(0.2);

/// When the retry after a verdict is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// After the backoff or the hint, whichever is longer.
    Backoff,
    /// There is no hint, but a *horizon*: the limit will have passed by then at the latest. The
    /// attempts that are left are spread until it.
    Horizon,
    /// After the backoff, if at all: a layer beneath did not send it. The wait is that of its rejection.
    Refused,
    /// After the backoff, if at all: the quota is spent, and only another backend can help.
    Elsewhere,
    /// Never: the head is good and goes to the caller, but the end of the response may yet fail.
    Provisional,
    /// After exactly the hint, and the backoff starts over.
    Exact,
    /// The same, even if the hint is above the policy's `max_hint`.
    ExactHoweverLong,
    /// At once, in place of an attempt that the server never saw. That one does not count.
    InPlace,
}
