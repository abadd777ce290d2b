//! What the layers need to know about the traffic they carry.
//!
//! A protocol is a cheap-to-clone value with some of these independent traits:
//!
//! | Trait | Answers | Needed by |
//! |---|---|---|
//! | [`Classify`] | what does this outcome mean? | all but the budget |
//! | [`Replay`] | how is this request sent again, and is that safe? | retry, hedge |
//! | [`Reject`] | how does a local refusal look as a result? | breaker, cooldown, deadline |
//! | [`RequestHost`] | where is this request going? | `per_host` |
//! | [`Locate`] | which host and path, if any? | config files |
//! | [`RequestTimeout`] | how long will the caller wait? | `honor_caller` |
//! | [`Decline`] | how does a response say "do not retry"? | the no-retry signal |
//!
//! [`AnyError`](crate::AnyError), [`on_error`](crate::on_error) and
//! [`classify_fn`](crate::classify_fn) serve any service whose request is `Clone`.

pub(crate) mod generic;

mod replay;

pub use generic::{ClassifyFn, OnError};
#[doc(hidden)]
pub use replay::OwnBackoff;
pub use replay::{CallLimits, NextAttempt, Repeatable, Replay};

use std::time::Duration;

use crate::{Rejected, Summary, Verdict, time::Instant};

/// Judges the outcome of an attempt.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't judge a `Result<{Res}, {Err}>`",
    note = "`Http` judges `http::Response`, and reqwest's with the `reqwest` feature",
    note = "above a client's `CircuitBreakerLayer` the error type is `BoxError`"
)]
pub trait Classify<Res, Err> {
    /// The verdict on `outcome`.
    ///
    /// Look for a [`Rejected`] first and answer it with [`Verdict::refused`], or
    /// the retry will call into an open circuit.
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict;

    /// Lets the final outcome of a call carry its `summary`. A retry calls this unless
    /// the first attempt succeeded.
    fn annotate(&self, outcome: &mut Result<Res, Err>, summary: Summary) {
        let _ = (outcome, summary);
    }

    /// The outcome of a call whose time is up. If an attempt has come back `with` a verdict,
    /// only where that is the deadline's doing.
    #[doc(hidden)]
    fn expired(&self, with: Option<&Verdict>) -> Option<Result<Res, Err>> {
        let _ = with;
        None
    }

    /// Makes the rest of a response keep to the timeout in its request.
    #[doc(hidden)]
    fn limit_body(&self, response: &mut Res, expiry: Instant) {
        let _ = (response, expiry);
    }
}

/// Expresses a local refusal as the service's result.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't express a rejection as a `Result<{Res}, {Err}>`",
    note = "on a client the error must convert into `BoxError`",
    note = "`Http::server()` needs an `http::Response` whose body is `Default`"
)]
pub trait Reject<Res, Err> {
    /// The error type of the service that rejects.
    type Error;

    /// The result of a request that was not sent.
    fn reject(&self, rejected: Rejected) -> Result<Res, Self::Error>;

    /// The result of a call that a `DeadlineLayer` cut off.
    fn expire(&self) -> Result<Res, Self::Error>;

    /// An error of the inner service, on its way through.
    fn pass_error(&self, error: Err) -> Self::Error;

    /// Which end of the connection the layer is on.
    fn side(&self) -> Side {
        Side::Client
    }
}

/// The end of the connection that a layer is on. It decides what a dropped call means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// A call dropped after a long wait is a failure: that is how an outer timeout looks.
    Client,
    /// A dropped call is nothing, or impatient clients could open a healthy route.
    Server,
}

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

/// Tells where a request is going.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't tell the host of a `{Req}`",
    note = "`per_host` works with `Http::client()`; otherwise use `per_key`"
)]
pub trait RequestHost<Req> {
    /// The request's host. Requests without one share their state.
    fn host<'r>(&self, request: &'r Req) -> Option<Host<'r>>;
}

/// Tells where a request is going as far as it is known, for a config's overrides.
#[diagnostic::on_unimplemented(message = "`{Self}` can't be configured for a `{Req}`")]
pub trait Locate<Req> {
    /// The request's host, if it has one, and its path, which may be empty.
    fn locate<'r>(&self, request: &'r Req) -> (Option<Host<'r>>, &'r str);
}

/// A scheme, host and port, borrowed from a request.
#[derive(Clone, Copy, Debug)]
pub struct Host<'r> {
    pub(crate) scheme: &'r str,
    pub(crate) name: &'r str,
    /// `None` for the scheme's default, so that both spellings are one host.
    pub(crate) port: Option<u16>,
}

impl<'r> Host<'r> {
    /// With no `port`, it is 443 for `https` and 80 for any other scheme.
    #[inline]
    pub fn new(scheme: &'r str, name: &'r str, port: Option<u16>) -> Self {
        Self { scheme, name, port: port.filter(|&port| port != default_port(scheme)) }
    }

    /// Whether this is the host `name`, and on `port` if one is given.
    #[doc(hidden)]
    pub fn is(&self, name: &str, port: Option<u16>) -> bool {
        let own_port = self.port.unwrap_or(default_port(self.scheme));
        self.name.eq_ignore_ascii_case(name) && port.is_none_or(|port| port == own_port)
    }
}

fn default_port(scheme: &str) -> u16 {
    if scheme == "https" { 443 } else { 80 }
}
