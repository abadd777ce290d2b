use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower_keel_core::{
    Health, Rejected,
    internal::scope::{Caller, Sign, Watch},
    protocol::{Classify, Reject, Side},
};

use crate::permit::Permit;

pin_project! {
    /// The future of [`CircuitBreakerService`](super::CircuitBreakerService).
    pub struct ResponseFuture<P, F> {
        #[pin]
        state: State<F>,
        protocol: P,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F> {
        Admitted { #[pin] inner: F, permit: Permit },
        Rejected { rejected: Rejected },
    }
}

impl<P, F> ResponseFuture<P, F> {
    pub(super) fn admitted(inner: F, permit: Permit, protocol: P) -> Self {
        Self { state: State::Admitted { inner, permit }, protocol }
    }

    pub(super) fn rejected(rejected: Rejected, protocol: P) -> Self {
        // A sender above must know if this rejects a later step of its attempt, such as a redirect.
        Caller::note_call();
        Self { state: State::Rejected { rejected }, protocol }
    }
}

impl<P, F, Res, Err> Future for ResponseFuture<P, F>
where
    F: Future<Output = Result<Res, Err>>,
    P: Classify<Res, Err> + Reject<Res, Err>,
{
    type Output = Result<Res, P::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (inner, permit) = match this.state.project() {
            StateProjection::Admitted { inner, permit } => (inner, permit),
            StateProjection::Rejected { rejected } => {
                return Poll::Ready(this.protocol.reject(rejected.clone()));
            }
        };
        let watch = (this.protocol.side() == Side::Server).then(Watch::begin);
        let Poll::Ready(mut outcome) = inner.poll(cx) else {
            permit.begin_waiting();
            return Poll::Pending;
        };
        let verdict = this.protocol.classify(&outcome);
        match &mut outcome {
            Ok(response) if verdict.is_provisional() => {
                this.protocol.on_end(response, permit.record_at_end(verdict))
            }
            _ if verdict.health() == Health::Failure
                && watch.is_some_and(|it| it.seen().has(Sign::CallerLeft)) =>
            {
                permit.record_callers_timeout()
            }
            _ => permit.record(verdict.health(), verdict.is_unavailable()),
        }
        Poll::Ready(outcome.map_err(|error| this.protocol.pass_error(error)))
    }
}

impl<P, F> fmt::Debug for ResponseFuture<P, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
