//! One call's pass through the members: choose one, send, and then skip it, move on or finish.

mod choosing;
mod ending;
mod staying;

use std::{
    ops::ControlFlow::{self, Break, Continue},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tower_keel_core::{
    Rejected, StopReason, Verdict, VerdictKind,
    internal::{
        budget::RetryKind,
        group::Kind,
        protocol::Effect,
        scope::{self, Returned},
        telemetry::Event,
        time::Instant,
    },
    protocol::{CallLimits, Classify, Reject, Replay},
    timeline::WaitCause,
};
use tower_service::Service;

use self::staying::{Left, Stay};
use super::{
    claims::Claims,
    order::Order,
    roster::Roster,
    setbacks::{Outlook, Setbacks, is_free_move},
    standby::Standby,
};
use crate::{
    attempt::{Attempt, Earlier, Judged, Sender},
    decision::check_repeat,
};

pub(super) struct Pass<S, P, Req, Saved, Out> {
    roster: Arc<Roster<S>>,
    order: Order,
    kind: Kind,
    stage: Stage<Req>,
    /// There once the member that has the call has not rejected it at once.
    stay: Option<Stay>,
    left: Option<Box<Left>>,
    /// The future of that attempt has the first place, and all later ones the second.
    has_left_one: bool,
    /// How the pass ends unless that attempt succeeds.
    held: Option<Box<Exit<Out>>>,
    sender: Sender<P, Saved>,
    attempt: Attempt,
    /// The request allows no retry, so only a member that could not be reached is moved on from.
    is_sent_once: bool,
    /// The budget has refused a move, so only members that are succeeding are asked.
    is_unpaid: bool,
    moves: u32,
    claims: Claims,
    may_have_been_processed: bool,
    /// With the seat of its member.
    earlier: Earlier<(Option<usize>, Out)>,
    // Boxed, since most calls are answered by the first member.
    trouble: Option<Box<(Setbacks<Out>, Standby<S>)>>,
}

/// How a pass ends.
enum Exit<Out> {
    /// With this outcome, of the member in that seat.
    With(Option<usize>, Judged<Out>, StopReason),
    Rejected(Rejected),
}

enum Stage<Req> {
    Choosing(Option<Req>),
    Sent { seat: usize },
}

impl<S, P, Req, Saved, Out> Pass<S, P, Req, Saved, Out> {
    pub(super) fn new(
        roster: Arc<Roster<S>>,
        (call, kind): (u64, Kind),
        request: Req,
        sender: Sender<P, Saved>,
        limits: CallLimits,
    ) -> Self {
        Self {
            roster,
            order: Order::new(call),
            kind,
            stay: None,
            left: None,
            has_left_one: false,
            held: None,
            stage: Stage::Choosing(Some(request)),
            sender,
            attempt: Attempt::first(&limits),
            is_sent_once: limits.max_attempts() == 1,
            is_unpaid: false,
            moves: 0,
            claims: Claims { affinity: limits.own.affinity, effect: limits.own.effect },
            may_have_been_processed: false,
            earlier: Earlier::default(),
            trouble: None,
        }
    }
}

impl<S, P, Req, Saved, Res, Err> Pass<S, P, Req, Saved, Result<Res, Err>>
where
    S: Service<Req, Response = Res, Error = Err> + Clone,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err> + Reject<Res, Err, Error: 'static>,
    Err: 'static,
{
    pub(super) fn poll(
        &mut self,
        mut places: [Pin<&mut Option<S::Future>>; 2],
        cx: &mut Context<'_>,
    ) -> Poll<Result<Res, P::Error>> {
        if self.held.is_none()
            && let Poll::Ready(exit) = self.poll_members(&mut places, cx)
        {
            let has_failed = !matches!(&exit, Exit::With(_, last, _) if last.verdict.kind() == VerdictKind::Success);
            if !(has_failed && self.awaits_left()) {
                return Poll::Ready(self.leave(exit));
            }
            self.held = Some(Box::new(exit));
        }
        if let Some((seat, success)) = self.poll_left(places[0].as_mut(), cx) {
            self.drop_present(&mut places);
            return Poll::Ready(self.finish(Some(seat), success, StopReason::Succeeded));
        }
        if let Some(exit) = self.held.take_if(|_| self.left.is_none()) {
            return Poll::Ready(self.leave(*exit));
        }
        let timeout = ready!(self.sender.poll_timeout(cx));
        self.drop_present(&mut places);
        // One that was left is dropped in scope too.
        self.sender.enter(&mut self.attempt, || places[0].set(None));
        (self.stay, self.may_have_been_processed) = (None, true);
        Poll::Ready(self.finish(None, timeout, StopReason::Deadline))
    }

    fn poll_members(
        &mut self,
        places: &mut [Pin<&mut Option<S::Future>>; 2],
        cx: &mut Context<'_>,
    ) -> Poll<Exit<Result<Res, Err>>> {
        loop {
            let sent = &mut places[usize::from(self.has_left_one)];
            let Stage::Sent { seat } = self.stage else {
                let Poll::Ready(next) = self.poll_next(cx) else {
                    if self.trouble().1.shutdown.is_shutting_down(cx) {
                        return Poll::Ready(self.give_up(StopReason::ShuttingDown));
                    }
                    self.attempt.wait(WaitCause::Readiness);
                    return Poll::Pending;
                };
                match next {
                    Some((seat, Ok(service))) => sent.set(Some(self.send(seat, service))),
                    Some((seat, Err(error))) => self.skip_failed(seat, error),
                    None => return Poll::Ready(self.give_up(StopReason::Exhausted)),
                }
                continue;
            };
            let Poll::Ready(outcome) = self.poll_sent(seat, sent.as_mut(), cx) else {
                self.count_move(seat);
                if let Some((_, Standby { is_used: true, .. })) = self.trouble.as_deref() {
                    self.release_failure();
                }
                return Poll::Pending;
            };
            let verdict = self.sender.classify(&outcome);
            let judged = self.sender.judge(&mut self.attempt, outcome, verdict);
            self.attempt.end(&judged);
            self.attempt.note_member(&self.roster.seats[seat].member.name);
            self.claims.note_outcome(&self.roster, seat, &judged.verdict);
            self.may_have_been_processed |= judged.may_have_been_processed();
            self.note_standing(seat, &judged);
            let next = match judged.verdict.refusal() {
                Some(reason) => self.skip_rejecting(seat, judged, reason),
                None => self.conclude(seat, judged),
            };
            match next {
                Continue(request) => self.stage = Stage::Choosing(Some(request)),
                Break(exit) => return Poll::Ready(exit),
            }
        }
    }

    fn send(&mut self, seat: usize, mut service: S) -> S::Future {
        let Stage::Choosing(request) = &mut self.stage else { unreachable!("one is out already") };
        let request = request.take().expect("polled after completion");
        self.claims.note_sent(&self.roster, seat);
        let future = self.sender.send(
            &mut self.attempt,
            Some(&self.roster.seats[seat].member.name),
            &mut service,
            request,
        );
        self.stage = Stage::Sent { seat };
        future
    }

    /// Ends an attempt that `seat` took. Moves on with a new request, or else finishes the call.
    fn conclude(
        &mut self,
        seat: usize,
        judged: Judged<Result<Res, Err>>,
    ) -> ControlFlow<Exit<Result<Res, Err>>, Req> {
        self.count_move(seat);
        let verdict = judged.verdict;
        self.attempt.settle(&verdict);
        let is_free = is_free_move(&verdict)
            && (verdict.kind() != VerdictKind::Throttled || is_guided(&judged));
        let elsewhere = verdict.with_other_backends();
        let may_move = match elsewhere.ends_call() {
            Some(reason) => Err(reason),
            None => check_repeat(&elsewhere, self.sender.repeatable()),
        };
        let stays = !verdict.is_success() && self.claims.keep_at(&self.roster, seat, &verdict);
        if let Some(reason) = may_move.err().or(stays.then_some(StopReason::UnsafeToRepeat)) {
            // The pass ends here. If the retry above tries again, it can reach other members, so it must not
            // give up for this one's open circuit.
            self.release_failure();
            self.trouble = None;
            if !stays && elsewhere.ends_call().is_none() && self.roster.seats.len() > 1 {
                self.setbacks().add(Outlook::rejects_until(Instant::now()));
            }
            return Break(Exit::With(Some(seat), judged, reason));
        }
        self.release_failure();
        self.setbacks().add_failure(seat, judged, Instant::now());
        match self.arrange_move(seat, &verdict, is_free) {
            Ok(request) => Continue(request),
            Err(reason) => Break(self.give_up(reason)),
        }
    }

    /// Lets go of the last failure, and of any connection that it holds.
    fn release_failure(&mut self) {
        let Some((setbacks, _)) = self.trouble.as_deref_mut() else { return };
        let Some(failure) = setbacks.failure.take() else { return };
        let (seat, verdict) = (setbacks.failed.map(|(seat, _)| seat), failure.verdict);
        let detached = || Some((seat, failure.detach(self.sender.protocol())));
        self.earlier.keep(self.claims.effect, &verdict, detached);
    }

    #[cold]
    fn arrange_move(
        &mut self,
        from: usize,
        verdict: &Verdict,
        is_free: bool,
    ) -> Result<Req, StopReason> {
        let (_times, now, roster) =
            (self.sender.impose_times(), Instant::now(), Arc::clone(&self.roster));
        let has_more = !self.order.is_over(&roster);
        let is_harmless = !verdict.may_have_been_processed() || self.claims.effect == Effect::Read;
        let stop = if self.is_sent_once && !(verdict.kind() == VerdictKind::Unsent && is_harmless) {
            Some(StopReason::Exhausted)
        } else if scope::is_shutting_down() {
            Some(StopReason::ShuttingDown)
        } else if scope::deadline().is_some_and(|deadline| now >= deadline) {
            Some(StopReason::Deadline)
        } else {
            let is_paid =
                !has_more || is_free || self.sender.pay(&mut self.attempt, RetryKind::Backoff);
            self.is_unpaid = !is_paid;
            let may_move =
                is_paid || self.order.left(&roster).any(|seat| roster.seats[seat].is_succeeding());
            (!may_move).then_some(StopReason::BudgetSpent)
        };
        let (setbacks, standby) = &mut **self.trouble.get_or_insert_default();
        standby.keep_ahead_of((from, *verdict), &roster);
        if stop.is_some() && has_more {
            setbacks.add(Outlook::hopeful(now, now));
            setbacks.stop = stop;
            self.order.end(&roster);
        }
        match stop {
            // A wait for a member that was skipped costs nothing.
            None | Some(StopReason::BudgetSpent) if !standby.is_empty() => {}
            None if has_more => {}
            stop => return Err(stop.unwrap_or(StopReason::Exhausted)),
        }
        let request =
            self.sender.replay(self.attempt.next(false)).ok_or(StopReason::NotReplayable)?;
        self.attempt.advance();
        Ok(request)
    }

    /// A move counts once the next member, `to`, has not rejected it.
    fn count_move(&mut self, to: usize) {
        if self.moves + 1 < self.attempt.number()
            && let Some((Setbacks { failed: Some((from, verdict)), .. }, _)) =
                self.trouble.as_deref()
        {
            self.moves += 1;
            let seats = &self.roster.seats;
            seats[*from].source.emit(Event::Moved { verdict, to: &seats[to].source });
            if !is_free_move(verdict) {
                self.sender.report(verdict, Returned::Maybe);
            }
            // It adds load to no backend that is in trouble.
            if seats[to].is_succeeding() {
                self.attempt.refund();
            }
        }
    }

    fn trouble(&mut self) -> &mut (Setbacks<Result<Res, Err>>, Standby<S>) {
        self.trouble.get_or_insert_default()
    }

    fn setbacks(&mut self) -> &mut Setbacks<Result<Res, Err>> {
        &mut self.trouble().0
    }
}

/// Whether a hint or a rate tells when the member will take calls again.
fn is_guided<Out>(Judged { verdict, heard, .. }: &Judged<Out>) -> bool {
    verdict.hint().or(verdict.horizon()).is_some() || heard.turn().is_some()
}
