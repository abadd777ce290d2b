use std::{
    fmt,
    marker::PhantomData,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower_keel_core::{
    Health, Retryable, Summary, Verdict, VerdictKind,
    internal::{
        scope::{self, Feedback, Returned},
        telemetry::{Event, Source},
        timeline::Timeline,
    },
    protocol::{Classify, Replay},
};
use tower_service::Service;

use super::copies::{Copies, InFlight};
use crate::attempt::{Judged, Sender};

pin_project! {
    /// The future of [`Hedge`](super::Hedge).
    pub struct ResponseFuture<S, P, Req, Saved, F, Out> {
        #[pin]
        first: Option<InFlight<F>>,
        // Boxed, since few calls get this far.
        sent: Vec<Pin<Box<InFlight<F>>>>,
        planned: Option<Copies<S>>,
        // The most telling failure so far. The budgets have heard of it.
        failed: Option<Box<Judged<Out>>>,
        may_have_been_processed: bool,
        // Of the attempts that have ended.
        timeline: Timeline,
        asked: Option<Vec<Arc<str>>>,
        rules: Rules,
        sender: Sender<P, Saved>,
        source: Arc<Source>,
        request: PhantomData<fn(Req)>,
    }

    impl<S, P, Req, Saved, F, Out> PinnedDrop for ResponseFuture<S, P, Req, Saved, F, Out> {
        fn drop(this: Pin<&mut Self>) {
            scope::leave_steps(|| this.drop_attempts());
        }
    }
}

/// What a failure does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rules {
    /// It waits for the attempts that are out. Sending another is left to a retry above.
    Plain,
    /// gRPC's: one that may be retried brings the next copy forward, and any other ends the call.
    Grpc,
}

impl<S, P, Req, Saved, F, Out> ResponseFuture<S, P, Req, Saved, F, Out> {
    pub(super) fn new(
        first: InFlight<F>,
        planned: Option<Copies<S>>,
        rules: Rules,
        sender: Sender<P, Saved>,
        source: Arc<Source>,
    ) -> Self {
        let (first, sent) = (Some(first), Vec::new());
        Self {
            first,
            sent,
            planned,
            failed: None,
            may_have_been_processed: false,
            timeline: Timeline::default(),
            asked: None,
            rules,
            sender,
            source,
            request: PhantomData,
        }
    }

    fn any_is_out(&self) -> bool {
        self.first.is_some() || !self.sent.is_empty()
    }

    /// Drops those that are out, and returns the steps of all.
    fn drop_attempts(self: Pin<&mut Self>) -> Timeline {
        let mut this = self.project();
        let copies = this.sent.iter_mut().map(Pin::as_mut);
        for out in this.first.as_mut().as_pin_mut().into_iter().chain(copies) {
            let mut out = out.project();
            let ((), steps) = scope::cut_off(|| out.future.set(None));
            out.attempt.cut_off(steps);
            this.timeline.append(out.attempt.take_timeline());
        }
        this.first.set(None);
        this.sent.clear();
        *this.planned = None;
        mem::take(this.timeline)
    }
}

impl<S, P, Req, Saved, F, Res, Err> ResponseFuture<S, P, Req, Saved, F, Result<Res, Err>>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<Res, Err>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err>,
{
    /// The first good outcome, or else the most telling failure.
    fn poll_winner(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Judged<Result<Res, Err>>> {
        loop {
            if let Poll::Ready(judged) = self.as_mut().poll_attempts(cx) {
                match self.as_mut().conclude(judged) {
                    Some(winner) => return Poll::Ready(winner),
                    None => continue,
                }
            }
            let (any_is_out, this) = (self.any_is_out(), self.as_mut().project());
            if let Some(planned) = this.planned {
                match ready!(planned.poll_send(this.sender, any_is_out, cx)) {
                    Some(copy) => {
                        this.source.emit(Event::HedgeSent);
                        this.first
                            .as_pin_mut()
                            .into_iter()
                            .for_each(|first| first.project().attempt.note_rival());
                        this.sent.push(Box::pin(copy));
                    }
                    None => *this.planned = None,
                }
                continue;
            }
            let Some(mut failed) = this.failed.take_if(|_| !any_is_out) else {
                return Poll::Pending;
            };
            failed.heard.0.push(Feedback::Reported);
            failed
                .heard
                .0
                .extend(this.may_have_been_processed.then_some(Feedback::MayHaveBeenProcessed));
            return Poll::Ready(*failed);
        }
    }

    /// The next outcome of any attempt.
    fn poll_attempts(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Judged<Result<Res, Err>>> {
        let mut this = self.project();
        if let Some(first) = this.first.as_mut().as_pin_mut()
            && let Poll::Ready(judged) = Self::poll_one(this.sender, first, this.timeline, cx)
        {
            this.first.set(None);
            return Poll::Ready(judged);
        }
        for at in 0..this.sent.len() {
            if let Poll::Ready(judged) =
                Self::poll_one(this.sender, this.sent[at].as_mut(), this.timeline, cx)
            {
                this.sent.remove(at);
                if is_good(&judged.verdict) {
                    this.source.emit(Event::HedgeWon);
                }
                return Poll::Ready(judged);
            }
        }
        Poll::Pending
    }

    fn poll_one(
        sender: &mut Sender<P, Saved>,
        one: Pin<&mut InFlight<F>>,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Judged<Result<Res, Err>>> {
        let one = one.project();
        let outcome = ready!(sender.poll(one.attempt, one.future, cx));
        let verdict = sender.classify(&outcome);
        let judged = sender.judge(one.attempt, outcome, verdict);
        one.attempt.settle(&judged.verdict);
        one.attempt.end(&judged);
        timeline.append(one.attempt.take_timeline());
        Poll::Ready(judged)
    }

    /// Takes in an outcome, and returns it if it ends the call.
    fn conclude(
        self: Pin<&mut Self>,
        judged: Judged<Result<Res, Err>>,
    ) -> Option<Judged<Result<Res, Err>>> {
        let (any_is_out, this, verdict) = (self.any_is_out(), self.project(), judged.verdict);
        let is_declined = verdict.retryable() == Retryable::Declined;
        let is_final = match this.rules {
            Rules::Plain => is_good(&verdict) || !any_is_out && this.failed.is_none(),
            Rules::Grpc => verdict.retryable() == Retryable::Never && verdict.refusal().is_none(),
        };
        if is_final {
            this.sender.report(&verdict, Returned::Surely);
            return Some(judged);
        }
        *this.may_have_been_processed |= judged.may_have_been_processed();
        if verdict.counts() {
            this.sender.report(&verdict, Returned::Maybe);
        }
        match (this.planned.as_mut(), *this.rules) {
            (Some(planned), Rules::Grpc) if !is_declined && verdict.refusal().is_none() => {
                planned.left += u32::from(!verdict.counts());
                planned.send_next_in(verdict.hint().unwrap_or_default());
            }
            // A server that asks for a wait wants no further copy either.
            (Some(_), Rules::Plain) if any_is_out && !is_declined && verdict.hint().is_none() => {}
            _ => *this.planned = None,
        }
        let outweighs = |other: &Judged<_>| match this.rules {
            Rules::Plain => weight(&other.verdict) > weight(&verdict),
            Rules::Grpc => weight_as_evidence(&other.verdict) > weight_as_evidence(&verdict),
        };
        if !this.failed.as_deref().is_some_and(outweighs) {
            *this.failed = Some(Box::new(judged));
        }
        None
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
        let mut asked = self.as_mut().project().asked.take();
        let winner = scope::sharing_members(&mut asked, || self.as_mut().poll_winner(cx));
        *self.as_mut().project().asked = asked;
        let (last, steps) = if let Poll::Ready(winner) = winner {
            (winner, scope::discarding(|| self.as_mut().drop_attempts()))
        } else {
            let this = self.as_mut().project();
            let timeout = ready!(this.sender.poll_timeout(cx));
            // Dropped in scope, so that a breaker knows it for a timeout.
            let _times = this.sender.impose_times();
            (timeout, self.as_mut().drop_attempts())
        };
        self.sender.above().post_steps(steps);
        Poll::Ready(self.sender.deliver(last, &Summary::AT_ONCE))
    }
}

/// Of two failures, the retry above should see the one that holds it back more.
fn weight(verdict: &Verdict) -> impl Ord {
    (verdict.retryable() == Retryable::Declined, verdict.hint(), weight_as_evidence(verdict))
}

/// A failure that may have been processed says most, and a rejection least.
fn weight_as_evidence(verdict: &Verdict) -> impl Ord {
    (
        verdict.may_have_been_processed(),
        !verdict.looks_unsent(),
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
