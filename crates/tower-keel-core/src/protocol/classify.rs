//! Judging an outcome.

use std::time::Duration;

use super::EndListener;
use crate::{Summary, Verdict};

/// Judges the outcome of an attempt.
///
/// A protocol that wraps another forwards every method, the provided ones too. It should revise the other's verdict rather
/// than make a new one, which would lose the way to read a response's rate-limit headers.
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
    /// the first attempt succeeded. `Grpc` also applies the request's timeout to the outcome here, so
    /// with such a timeout, a retry or hedge always calls it.
    fn annotate(&self, outcome: &mut Result<Res, Err>, summary: Summary) {
        let _ = (outcome, summary);
    }

    /// The outcome of a call that its request's own timeout cuts off. Only `Grpc` has those.
    ///
    /// With `None` the call goes on, until the service keeps to the timeout that it was told, as
    /// tonic's `Channel` does.
    fn expired(&self) -> Option<Result<Res, Err>> {
        None
    }

    /// Makes the rest of `response` fail once `time_left` has passed. A `DeadlineLayer` calls this.
    fn limit_body(&self, response: &mut Res, time_left: Duration) {
        let _ = (response, time_left);
    }

    /// Has `listener` told how `response` ends. The layers call this if the verdict on its head was
    /// provisional, as only `Grpc`'s are: the status is in the trailers.
    fn on_end(&self, response: &mut Res, listener: EndListener) {
        let _ = (response, listener);
    }

    /// An error that stands for a failed response with this `verdict`, and is judged the same.
    ///
    /// If an attempt may have been processed and the last one is not sent, the caller gets the earlier
    /// outcome. With `None` the response itself is kept until then, along with any connection that it holds.
    fn stand_in(&self, verdict: Verdict) -> Option<Err> {
        let _ = verdict;
        None
    }
}
