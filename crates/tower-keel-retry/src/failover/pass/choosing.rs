//! Finding the next member that will take the call, and skipping those that will not.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    task::{Context, Poll},
    time::Duration,
};

use tower_keel_core::{
    RejectReason, StopReason, Verdict,
    internal::{
        group::Kind,
        protocol::{self, Effect},
        scope::{self, Role},
        sync::lock,
        telemetry::Event,
        time::{Instant, after},
    },
    protocol::{Classify, Reject, Repeatable, Replay},
};
use tower_service::Service;

use super::{Exit, Pass};
use crate::{
    attempt::Judged,
    failover::{
        roster::Seat,
        setbacks::Outlook,
        standby::{Readied, poll_ready_now},
        standing::Prober,
    },
};

impl<S, P, Req, Saved, Res, Err> Pass<S, P, Req, Saved, Result<Res, Err>>
where
    S: Service<Req, Response = Res, Error = Err> + Clone,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err> + Reject<Res, Err, Error: 'static>,
    Err: 'static,
{
    /// The next member that is ready, or else one that was skipped and is worth a wait.
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Readied<S, Err>>> {
        let prober = match self.can_repeat() {
            // It may have spent on one probe all the time, or all the attempts, that it can spare.
            _ if self.attempt.number() > 1 && self.may_have_been_processed => Prober::No,
            true if self.claims.effect != Effect::KeyedWrite => Prober::Gladly,
            _ => Prober::IfNoOtherDoes,
        };
        let (kind, is_hedged) = (self.kind, self.sender.above().is_or_is_beneath(Role::Hedge));
        while let Some(at) =
            self.order.next(&self.roster, |seat| put_off(seat, kind, prober, is_hedged))
        {
            if !self.claims.allow(&self.roster, at) {
                continue;
            }
            let seat = &self.roster.seats[at];
            if self.is_unpaid && !seat.is_succeeding() {
                let now = Instant::now();
                self.setbacks().add(Outlook::hopeful(now, now));
                self.setbacks().stop = Some(StopReason::BudgetSpent);
                continue;
            }
            let mut service = seat.member.service.clone();
            if let Poll::Ready(ready) = poll_ready_now(&mut service, cx) {
                // A request that can't be made again would be lost to a cooldown's rejection.
                self.attempt.scope.avoids_waiting = self.sender.repeatable() != Repeatable::No;
                return Poll::Ready(Some((at, ready.map(|()| service))));
            }
            seat.source.emit(Event::Skipped { why: "not ready" });
            let ((setbacks, standby), now) = (self.trouble(), Instant::now());
            setbacks.add(Outlook::hopeful(now, now));
            standby.add_unready(at);
        }
        self.attempt.scope.avoids_waiting = false;
        // Waiting for a skipped member is free, as it would be if that were the only one.
        self.attempt.refund();
        let (setbacks, standby) = &mut **self.trouble.get_or_insert_default();
        setbacks.failed.inspect(|&failed| standby.keep_ahead_of(failed, &self.roster));
        standby.retain(|seat| self.claims.allow(&self.roster, seat));
        let next = standby.poll(&self.roster, cx);
        if next.is_pending() {
            self.release_failure();
        }
        next
    }

    /// Passes over a member whose `poll_ready` has failed. Any rejection says more than that.
    #[cold]
    pub(super) fn skip_failed(&mut self, seat: usize, error: Err) {
        self.roster.seats[seat].source.emit(Event::Skipped { why: "not ready" });
        let failed = Judged::new(Err(error), Verdict::local());
        self.setbacks().add_refusal(after(Instant::now(), Duration::MAX), failed);
    }

    #[cold]
    pub(super) fn skip_rejecting(
        &mut self,
        seat: usize,
        rejection: Judged<Result<Res, Err>>,
        reason: RejectReason,
    ) -> ControlFlow<Exit<Result<Res, Err>>, Req> {
        self.roster.seats[seat].source.emit(Event::Skipped { why: reason.as_str() });
        let ((setbacks, standby), now) = (self.trouble(), Instant::now());
        if let Some(turn) = rejection.heard.could_wait_until() {
            setbacks.add(Outlook::hopeful(turn, now));
            standby.add_cooling(seat, turn);
            setbacks.unused_turn = setbacks.unused_turn.or(rejection.heard.turn());
        }
        let ends = after(now, rejection.verdict.refused_for());
        setbacks.add(match rejection.verdict.ends_call() {
            Some(_) => Outlook::rejects_until(ends),
            None if rejection.verdict.outlook() == protocol::Outlook::ProbeAtEnd => {
                Outlook::hopeful(ends, ends)
            }
            None => Outlook::hopeful(now, now),
        });
        setbacks.add_refusal(ends, Judged::new(rejection.outcome, rejection.verdict));
        match self.sender.replay_in_place(&mut self.attempt) {
            Some(request) => Continue(request),
            None => Break(self.give_up(StopReason::NotReplayable)),
        }
    }
}

/// How far back the member in `seat` goes in the order, if at all: one that a hedge's other copy has, then those that
/// are down, the longest last. Those that went down at about one time stay equals.
fn put_off<S>(seat: &Seat<S>, kind: Kind, prober: Prober, is_hedged: bool) -> Option<u32> {
    let Some(age) = lock(&seat.standing).spares(kind, prober, Instant::now()) else {
        return (is_hedged && scope::is_taken(&seat.member.name)).then_some(0);
    };
    seat.source.emit(Event::Skipped { why: "failing" });
    Some(1 + age.as_secs().max(1).ilog2())
}
