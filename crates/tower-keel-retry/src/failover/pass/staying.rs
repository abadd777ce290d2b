//! A call's stay at one member: what that adds to the member's standing, and moving on if it is overdue.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::time::{Sleep, sleep_until};
use tower_keel_core::{
    RejectReason, VerdictKind,
    internal::{chain, scope, sync::lock, time::Instant, timeline::Timeline},
    protocol::{Classify, Reject, Repeatable, Replay},
};
use tower_service::Service;

use super::{Pass, Stage, is_guided};
use crate::{
    attempt::{Attempt, Judged},
    failover::standing::{Asked, Ending, Trial},
};

pub(super) struct Stay {
    trial: Trial,
    limit: Option<Pin<Box<Sleep>>>,
}

/// An attempt that the call has moved on from. It stays out while the pass lasts, since it may only be slow.
pub(super) struct Left {
    seat: usize,
    attempt: Attempt,
    trial: Trial,
}

impl<S, P, Req, Saved, Res, Err> Pass<S, P, Req, Saved, Result<Res, Err>>
where
    S: Service<Req, Response = Res, Error = Err> + Clone,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err> + Reject<Res, Err, Error: 'static>,
    Err: 'static,
{
    /// The outcome of the attempt at `seat`, which is a timeout if the call moves on at its [limit](Trial::limit).
    pub(super) fn poll_sent(
        &mut self,
        seat: usize,
        sent: Pin<&mut Option<S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Res, Err>> {
        if let Poll::Ready(outcome) = self.sender.poll(&mut self.attempt, sent, cx) {
            return Poll::Ready(outcome);
        }
        let limit = &mut self.stay(seat).limit;
        ready!(limit.as_mut().map_or(Poll::Pending, |limit| limit.as_mut().poll(cx)));
        *limit = None;
        let takes_it = |it: usize| {
            self.claims.allow(&self.roster, it) && self.roster.seats[it].is_succeeding()
        };
        if self.can_repeat()
            && !scope::is_shutting_down()
            && !self.has_left_one
            && self.order.left(&self.roster).any(takes_it)
            && let Err(Ok(timeout)) = self.sender.protocol().expire().map_err(chain::cast)
        {
            let (attempt, stay) = (self.attempt.twin(), self.stay.take());
            (self.left, self.has_left_one) =
                (stay.map(|it| Box::new(Left { seat, attempt, trial: it.trial })), true);
            return Poll::Ready(Err(timeout));
        }
        Poll::Pending
    }

    /// The success of the attempt that was left, and its seat.
    pub(super) fn poll_left(
        &mut self,
        sent: Pin<&mut Option<S::Future>>,
        cx: &mut Context<'_>,
    ) -> Option<(usize, Judged<Result<Res, Err>>)> {
        let Poll::Ready(outcome) = self.sender.poll(&mut self.left.as_mut()?.attempt, sent, cx)
        else {
            return None;
        };
        let (Left { seat, trial, mut attempt }, verdict) =
            (*self.left.take()?, self.sender.classify(&outcome));
        trial.end(Ending::of(&verdict, true));
        let judged = Judged::new(outcome, verdict);
        attempt.note_rival();
        attempt.end(&judged);
        attempt.note_member(&self.roster.seats[seat].member.name);
        self.attempt.add_steps(attempt.take_timeline());
        (verdict.kind() == VerdictKind::Success).then_some((seat, judged))
    }

    pub(super) fn can_repeat(&self) -> bool {
        !self.is_sent_once && self.sender.repeatable() == Repeatable::Idempotent
    }

    fn stay(&mut self, seat: usize) -> &mut Stay {
        self.stay.get_or_insert_with(|| {
            let (call, _times) = ((self.order.call(), self.kind), self.sender.impose_times());
            let asked = match (self.attempt.scope.avoids_waiting, self.order.is_at_last()) {
                (false, _) => Asked::AfterWaiting,
                (true, true) => Asked::Last,
                (true, false) => Asked::InTurn,
            };
            let fastest = |seats| self.roster.fastest(seats, seat, self.kind);
            let equal = self.roster.equals(seat).and_then(fastest);
            let trial = Trial::begin(&self.roster.seats[seat].standing, call, equal, asked);
            let limit = trial.limit(scope::expiry(), || fastest(0..self.roster.seats.len()));
            Stay { trial, limit: limit.map(|at| Box::pin(sleep_until(at))) }
        })
    }

    pub(super) fn note_standing(&mut self, seat: usize, judged: &Judged<Result<Res, Err>>) {
        let Judged { verdict, heard, .. } = judged;
        if self.left.as_ref().is_some_and(|left| left.seat == seat) {
            return;
        }
        if verdict.refusal().is_none() {
            // A cooldown does the resting, since it can rest one model or credential alone.
            let has_cooldown =
                heard.rejects_until().is_some_and(|(_, it)| it == RejectReason::Cooldown);
            let rest = verdict.rest().filter(|_| !has_cooldown);
            lock(&self.roster.seats[seat].standing).note_rest(rest, Instant::now());
            self.stay(seat);
        }
        self.stay
            .take()
            .into_iter()
            .for_each(|stay| stay.trial.end(Ending::of(verdict, is_guided(judged))));
    }
}

impl<S, P, Req, Saved, Out> Pass<S, P, Req, Saved, Out> {
    /// Whether an attempt that was left is still worth waiting for, if no other member serves the call.
    pub(super) fn awaits_left(&self) -> bool {
        self.left.as_ref().is_some_and(|left| !left.trial.is_probe())
    }

    /// Drops the latest attempt, if that is out, and records it.
    pub(super) fn drop_present<F>(&mut self, [first, later]: &mut [Pin<&mut Option<F>>; 2]) {
        let Stage::Sent { seat } = self.stage else { return };
        let ((), steps) = match self.has_left_one {
            true => scope::cut_off(|| self.discard(later.as_mut())),
            // In scope, so that a breaker knows it for a timeout.
            false => self.sender.enter(&mut self.attempt, || scope::cut_off(|| first.set(None))),
        };
        self.attempt.cut_off(steps);
        self.attempt.note_member(&self.roster.seats[seat].member.name);
    }

    /// Returns the steps of a pass that is being dropped.
    pub(in crate::failover) fn cut_off<F>(
        &mut self,
        places: &mut [Pin<&mut Option<F>>; 2],
    ) -> Timeline {
        self.drop_present(places);
        self.attempt.take_timeline()
    }

    /// Drops an attempt that came after one was left. It has had little time, so its member is not to blame.
    pub(in crate::failover) fn discard<F>(&mut self, mut later: Pin<&mut Option<F>>) {
        if later.is_some() {
            scope::discarding(|| later.set(None));
            self.stay.take().into_iter().for_each(|stay| stay.trial.end(Ending::Unknown));
        }
    }
}
