//! Judging an outcome.

use crate::{Summary, Verdict, internal::time::Instant};

/// Judges the outcome of an attempt.
///
/// Do not wrap `Grpc` in a protocol of your own: its deadlines would be lost. Choose its codes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't judge a `Result<{Res}, {Err}>`",
    note = "`Http` judges `http::Response`, and reqwest's with tower-keel's `reqwest` feature",
    note = "above a client's `CircuitBreakerLayer` the error type is `BoxError`"
)]
pub trait Classify<Res, Err> {
    /// The verdict on `outcome`.
    ///
    /// Look for a [`Rejected`](crate::Rejected) first and answer it with [`Verdict::refused`], or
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
