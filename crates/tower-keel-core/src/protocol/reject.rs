//! Answering in place of the service.

use crate::Rejected;

/// Expresses a local refusal as the service's result.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't express a rejection as a `Result<{Res}, {Err}>`",
    note = "on a client the error must convert into `BoxError`",
    note = "`server()` is for a handler, whose response body is `Default`; around a client, use `client()`"
)]
pub trait Reject<Res, Err> {
    /// The error type of the service that rejects.
    type Error;

    /// The result of a request that was not sent.
    fn reject(&self, rejected: Rejected) -> Result<Res, Self::Error>;

    /// The result of a call that a `DeadlineLayer` cut off, such as `Err(DeadlineExceeded::default().into())`.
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
