//! A stack's service under one short name.
//!
//! Its bounds and its future are spelt out. Left to derive them through all the layers, the compiler takes
//! minutes wherever a request's type is still to be inferred.

use std::task::{Context, Poll};

use tower::Service;
use tower_keel_core::protocol::{Classify, Reject, Replay, Target};

use super::{
    head_limit::{self, HeadLimited},
    key::StackKey,
    optional::{self, Optional},
    outermost::{self, Outermost},
};
use crate::{breaker, budget, cooldown, deadline, hedge, retry};

type Bounded<S, P> = Optional<deadline::Deadline<S, P>, S>;
pub(super) type Guarded<S, P> =
    breaker::CircuitBreakerService<Bounded<HeadLimited<S, P>, P>, P, StackKey<P>>;
pub(super) type Hedged<S, P> = Optional<hedge::Hedge<S, P>, S>;
pub(super) type Cooled<S, P> = Optional<cooldown::Cooldown<S, P, StackKey<P>>, S>;
pub(super) type Retried<S, P> =
    Outermost<Bounded<budget::RetryBudgetService<retry::Retry<S, P>, StackKey<P>>, P>>;
type Attempts<S, P> = Cooled<Hedged<Guarded<S, P>, P>, P>;

type BoundedFuture<P, F> = optional::ResponseFuture<deadline::ResponseFuture<P, F>, F>;
type GuardedFuture<P, F> =
    breaker::ResponseFuture<P, BoundedFuture<P, head_limit::ResponseFuture<P, F>>>;
type HedgedFuture<S, P, Req, Saved, F, Out> =
    optional::ResponseFuture<hedge::ResponseFuture<S, P, Req, Saved, F, Out>, F>;
type CooledFuture<S, P, Req, F> =
    optional::ResponseFuture<cooldown::ResponseFuture<S, P, Req, F>, F>;
type AttemptFuture<S, P, Req, Saved, F, Out> = CooledFuture<
    Hedged<Guarded<S, P>, P>,
    P,
    Req,
    HedgedFuture<Guarded<S, P>, P, Req, Saved, GuardedFuture<P, F>, Out>,
>;
type RetriedFuture<S, P, Req, Saved, F, Res> = outermost::ResponseFuture<
    BoundedFuture<
        P,
        budget::ResponseFuture<
            retry::ResponseFuture<S, P, retry::OriginalError, Req, Saved, F, Res>,
        >,
    >,
>;

/// The service that a [`Stack`](super::Stack) makes.
#[derive(Clone, Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct StackService<S, P>( // Not a Service? ServiceExt::oneshot(it, request) says why.
    pub(super) Retried<Attempts<S, P>, P>,
);

impl<S, P, Req, Res: 'static, Err: 'static> Service<Req> for StackService<S, P>
where
    S: Service<Req, Response = Res> + Clone,
    P: Reject<Res, S::Error, Error = Err> + Reject<Res, Err, Error = Err>,
    P: Classify<Res, Err> + Replay<Req, Res> + Target<Req> + Clone,
{
    type Response = Res;
    type Error = Err;
    type Future = RetriedFuture<
        Attempts<S, P>,
        P,
        Req,
        P::Saved,
        AttemptFuture<S, P, Req, P::Saved, S::Future, Result<Res, Err>>,
        Res,
    >;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Err>> {
        self.0.poll_ready(cx)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        self.0.call(request)
    }
}
