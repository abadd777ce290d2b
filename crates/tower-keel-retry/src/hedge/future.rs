use std::{
    fmt,
    marker::PhantomData,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_keel_core::{
    Health, Retryable, Summary, Verdict, VerdictKind,
    internal::{
        budget::Pace,
        scope::{self, Returned},
        telemetry::{Event, Source},
    },
    protocol::{Classify, Repeatable, Replay},
};
use tower_service::Service;

use crate::attempt::{Attempt, Judged, Sender};

/// A protocol of the user's wakes nobody when its request has gone out, so it is asked this often.
const RECHECK: Duration = Duration::from_millis(25);

pin_project! {
    /// The future of [`Hedge`](super::Hedge).
    pub struct ResponseFuture<S, P, Req, Saved, F, Out> {
        #[pin]
        first: Option<InFlight<S, F>>,
        copy: SecondCopy<S, F>,
        // The failure of the one that came back first.
        failed: Option<Box<Judged<Out>>>,
        sender: Sender<P, Saved>,
        request: PhantomData<fn(Req)>,
    }
}

pin_project! {
    pub(super) struct InFlight<S, F> {
        #[pin]
        pub(super) future: Option<F>,
        pub(super) attempt: Attempt,
        pub(super) service: S,
    }
}

pub(super) enum SecondCopy<S, F> {
    Planned { service: S, delay: Duration, timer: Option<Pin<Box<Sleep>>>, source: Arc<Source> },
    // Boxed, since few calls get this far.
    Sent { copy: Pin<Box<InFlight<S, F>>>, source: Arc<Source> },
    None,
}

impl<S, P, Req, Saved, F, Out> ResponseFuture<S, P, Req, Saved, F, Out> {
    pub(super) fn new(
        first: InFlight<S, F>,
        copy: SecondCopy<S, F>,
        sender: Sender<P, Saved>,
    ) -> Self {
        Self { first: Some(first), copy, failed: None, sender, request: PhantomData }
    }
}

impl<S, P, Req, Saved, F, Res, Err> ResponseFuture<S, P, Req, Saved, F, Result<Res, Err>>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<Res, Err>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err>,
{
    /// The first good outcome, or else the more telling failure.
    fn poll_winner(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Judged<Result<Res, Err>>> {
        loop {
            let judged = ready!(self.as_mut().poll_either(cx));
            let this = self.as_mut().project();
            match this.failed.take() {
                _ if is_good(&judged.verdict) => return Poll::Ready(judged),
                Some(other) if weight(&other.verdict) > weight(&judged.verdict) => {
                    return Poll::Ready(*other);
                }
                None if this.first.is_some() || this.copy.is_sent() => {
                    *this.failed = Some(Box::new(judged))
                }
                _ => return Poll::Ready(judged),
            }
        }
    }

    /// The next outcome of either attempt.
    fn poll_either(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Judged<Result<Res, Err>>> {
        let mut this = self.as_mut().project();
        if let Some(first) = this.first.as_mut().as_pin_mut()
            && let Poll::Ready(judged) = Self::poll_one(this.sender, first, this.copy.is_sent(), cx)
        {
            this.first.set(None);
            return Poll::Ready(judged);
        }
        ready!(self.as_mut().poll_send_copy(cx));

        let this = self.project();
        let SecondCopy::Sent { copy, source } = this.copy else { return Poll::Pending };
        let judged = ready!(Self::poll_one(this.sender, copy.as_mut(), this.first.is_some(), cx));
        if is_good(&judged.verdict) {
            source.emit(Event::HedgeWon);
        }
        *this.copy = SecondCopy::None;
        Poll::Ready(judged)
    }

    fn poll_one(
        sender: &mut Sender<P, Saved>,
        one: Pin<&mut InFlight<S, F>>,
        other_is_out: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Judged<Result<Res, Err>>> {
        let one = one.project();
        let outcome = ready!(sender.poll(one.attempt, one.future, one.service, cx));
        let verdict = sender.classify(&outcome);
        let judged = sender.judge(one.attempt, outcome, verdict);
        let waits = other_is_out && !is_good(&judged.verdict);
        sender.settle(
            one.attempt,
            &judged.verdict,
            if waits { Returned::Maybe } else { Returned::Surely },
        );
        Poll::Ready(judged)
    }

    /// Ready once it is settled whether there is a copy.
    fn poll_send_copy(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let (SecondCopy::Planned { service, delay, timer, .. }, Some(first), sender) =
            (&mut *this.copy, &*this.first, this.sender)
        else {
            return Poll::Ready(());
        };
        let timer = timer.get_or_insert_with(|| Box::pin(sleep(*delay)));
        let may_go = loop {
            if !delay.is_zero() {
                ready!(timer.as_mut().poll(cx));
                *delay = Duration::ZERO;
            }
            let _limits = sender.impose_limits();
            let expired = scope::time_left() == Some(Duration::ZERO);
            if expired || sender.repeatable() != Repeatable::Idempotent {
                break false;
            }
            if sender.can_overlap(cx.waker()) {
                break ready!(service.poll_ready(cx)).is_ok();
            }
            ready!(timer.as_mut().poll(cx));
            timer.set(sleep(RECHECK));
        };

        let mut attempt = first.attempt.twin();
        if let SecondCopy::Planned { mut service, source, .. } =
            mem::replace(this.copy, SecondCopy::None)
            && may_go
            && sender.pay(&mut attempt, Pace::Hedge)
            && let Some(request) = sender.replay(attempt.next(true))
        {
            attempt.advance();
            source.emit(Event::HedgeSent);
            let future = Some(sender.send(&attempt, &mut service, request));
            *this.copy =
                SecondCopy::Sent { copy: Box::pin(InFlight { future, attempt, service }), source };
        }
        Poll::Ready(())
    }
}

impl<S, P, Req, Saved, F, Res, Err> Future for ResponseFuture<S, P, Req, Saved, F, Result<Res, Err>>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<Res, Err>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err>,
{
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let winner = self.as_mut().poll_winner(cx);
        let mut this = self.project();
        let mut drop_attempts = || {
            this.first.set(None);
            *this.copy = SecondCopy::None;
        };
        let last = if let Poll::Ready(winner) = winner {
            scope::discarding(drop_attempts);
            winner
        } else {
            let timeout = ready!(this.sender.poll_timeout(cx));
            // Dropped in scope, so that a breaker knows it for a timeout.
            let _limits = this.sender.impose_limits();
            drop_attempts();
            timeout
        };
        Poll::Ready(this.sender.deliver(last, Summary::AT_ONCE))
    }
}

impl<S, F> SecondCopy<S, F> {
    fn is_sent(&self) -> bool {
        matches!(self, Self::Sent { .. })
    }
}

/// Of two failures, the retry above should see the one that holds it back more, and a
/// real one rather than a rejection.
fn weight(verdict: &Verdict) -> impl Ord {
    (
        verdict.retryable() == Retryable::Declined,
        verdict.hint(),
        verdict.kind() != VerdictKind::Refused,
    )
}

fn is_good(verdict: &Verdict) -> bool {
    verdict.health() == Health::Healthy && verdict.retryable() == Retryable::Never
}

impl<S, P, Req, Saved, F, Out> fmt::Debug for ResponseFuture<S, P, Req, Saved, F, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
