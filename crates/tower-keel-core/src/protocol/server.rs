//! What the layers of a server need besides. Only our own protocols have these.

use std::time::Duration;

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
