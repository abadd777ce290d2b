//! What only our own protocols can tell the layers.

use std::{sync::Arc, time::Duration};

use crate::{Jitter, internal::backoff::Backoff, protocol::Host};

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

/// Tells where a request is going as far as it is known, for a config's overrides.
#[diagnostic::on_unimplemented(message = "`{Self}` can't be configured for a `{Req}`")]
pub trait Locate<Req> {
    /// The request's host, if it has one, and its path, which may be empty.
    fn locate<'r>(&self, request: &'r Req) -> (Option<Host<'r>>, &'r str);
}

/// A protocol's say in the backoff.
#[derive(Clone, Debug)]
pub enum OwnBackoff {
    /// Applies unless the policy was given a jitter or a delay of its own kind.
    DefaultJitter(Jitter),
    /// Takes the place of the policy's.
    Whole(Arc<Backoff>),
}

/// When the retry after a verdict is due. gRPC has two ways of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// After the backoff or the hint, whichever is longer.
    Backoff,
    /// After exactly the hint, and the backoff starts over.
    Exact,
    /// At once, and counted against neither the attempts nor a budget.
    Transparent,
}
