//! What only our own protocols can tell the layers.

use std::{fmt::Debug, sync::Arc, time::Duration};

pub use super::timing::{Reach, Timing};
pub use crate::rejected::Outlook;
use crate::{
    BoxError, Jitter,
    internal::{affinity::Affinity, backoff::Backoff},
};

/// Reads the deadline that a caller sent.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't read a deadline from a `{Req}`",
    note = "`honor_caller` works with `Http::server()` and `Grpc::server()`"
)]
pub trait RequestTimeout<Req> {
    /// How long the caller will wait for an answer to `request`.
    fn timeout(&self, request: &Req) -> Option<Duration>;
}

/// Tells a caller not to retry.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't put a no-retry signal on a `{Res}`",
    note = "`NoRetrySignalLayer` works with `Http::server()` and `Grpc::server()`"
)]
pub trait Decline<Res> {
    /// Marks the failed `response` as not worth a retry.
    fn decline(&self, response: &mut Res);
}

/// Answers a request whose service has failed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't answer an error with a `{Res}`",
    note = "`presets::server()` works with `Http::server()` and `Grpc::server()`, where the response's body is `Default`"
)]
pub trait Answer<Res> {
    /// The response in place of `error`, whose text it does not show the caller.
    fn answer(error: BoxError) -> Res;
}

/// Lets a response take the permit of its call along, until its body has ended.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't tell when a `{Res}` has ended",
    note = "`ConcurrencyLayer` works with `Http`, `Grpc`, `AnyError`, `on_error` and `classify_fn`"
)]
pub trait Carry<Res> {
    /// `Res`, with a body that can hold a permit.
    type Carrier;

    /// Calls `permit` unless the response is complete already.
    fn carry(response: Res, permit: impl FnOnce() -> Option<CarriedPermit>) -> Self::Carrier;

    /// Notes that the service was called for `response`, which therefore must not say that it was shed.
    fn mark_started(_response: &mut Res) {}
}

/// Dropping it gives the permit back.
pub type CarriedPermit = Box<dyn Send + Sync>;

/// What `CallLimits` holds besides the number of attempts.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// The policy's limit on waiting.
    pub max_elapsed: Option<Duration>,
    /// The request's own timeout, which ends the call with `Classify::expired`.
    pub timeout: Option<Duration>,
    /// The sender is a failover. It needs a copy even of a request that may be sent only once, in case a
    /// member rejects it.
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
    /// There for a request to an LLM API, whose successful head may yet hide a failure.
    pub expected: Option<Expected>,
}

/// What a client's request does, for the name of its span.
#[derive(Clone, Copy, Debug)]
pub struct Operation<'r> {
    pub method: &'r str,
    /// The path of a gRPC call, which unlike any other holds no secret.
    pub rpc: Option<&'r str>,
}

/// The form of answer that a request asks for.
#[derive(Clone, Debug)]
pub enum Expected {
    Whole,
    Stream,
    /// Its body can't be read.
    Either,
    /// Its body says which, and is costly to read.
    InBody(Arc<dyn AsksForStream>),
}

pub trait AsksForStream: Debug + Send + Sync {
    fn asks_for_stream(&self) -> bool;
}

/// Gives a request's `Target::kind` after it has been sent.
pub type UnreadKind = Box<dyn FnOnce() -> String + Send + Sync>;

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

/// The jitter of a policy that was given none, nor a delay of its own kind. Every call carries this, and
/// a `Jitter` would take 16 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DefaultJitter {
    #[default]
    Usual,
    Grpc,
}

pub const GRPC_JITTER: Jitter = Jitter::Proportional(0.2);
