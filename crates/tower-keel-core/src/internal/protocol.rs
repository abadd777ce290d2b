//! What only our own protocols can tell the layers.

use std::{sync::Arc, time::Duration};

use crate::{Jitter, internal::backoff::Backoff, protocol::Host};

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
    pub backoff: Option<OwnBackoff>,
}

/// A protocol's say in the backoff.
#[derive(Clone, Debug)]
pub enum OwnBackoff {
    /// Applies unless the policy was given a jitter or a delay of its own kind.
    DefaultJitter(Jitter),
    /// Takes the place of the policy's.
    Whole(Arc<Backoff>),
}

/// When the retry after a verdict is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// After the backoff or the hint, whichever is longer.
    Backoff,
    /// There is no hint, but a *horizon*: the limit will have passed by then at the latest. The
    /// attempts that are left are spread until it.
    Horizon,
    /// After exactly the hint, and the backoff starts over.
    Exact,
    /// The same, even if the hint is above the policy's `max_hint`.
    ExactHoweverLong,
    /// At once, in place of an attempt that the server never saw. That one does not count.
    InPlace,
}
