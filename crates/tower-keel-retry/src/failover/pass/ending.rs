//! What a pass returns, and what it tells the retry above.

use std::{sync::Arc, time::Duration};

use tower_keel_core::{
    RejectReason, Rejected, StopReason, Summary, Verdict,
    internal::{
        protocol,
        scope::{Feedback, Returned},
        telemetry::Event,
    },
    protocol::{Classify, Reject, Replay},
};
use tower_service::Service;

use super::{Exit, Pass, Stage};
use crate::attempt::Judged;

impl<S, P, Req, Saved, Res, Err> Pass<S, P, Req, Saved, Result<Res, Err>>
where
    S: Service<Req, Response = Res, Error = Err> + Clone,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err> + Reject<Res, Err, Error: 'static>,
    Err: 'static,
{
    pub(super) fn leave(&mut self, exit: Exit<Result<Res, Err>>) -> Result<Res, P::Error> {
        match exit {
            Exit::With(seat, last, reason) => self.finish(seat, last, reason),
            Exit::Rejected(rejected) => {
                self.sender.above().post_steps(self.attempt.take_timeline());
                self.sender.protocol().reject(rejected)
            }
        }
    }

    /// Returns the last real failure, or else the rejection that ends soonest.
    #[cold]
    pub(super) fn give_up(&mut self, reason: StopReason) -> Exit<Result<Res, Err>> {
        self.attempt.refund();
        let setbacks = self.setbacks();
        let (seat, reason) =
            (setbacks.failed.map(|(seat, _)| seat), setbacks.stop.unwrap_or(reason));
        match (setbacks.failure.take(), setbacks.refusal.take()) {
            (Some(failure), _) => Exit::With(seat, failure, reason),
            (None, Some((_, refusal))) => {
                let reason = refusal.verdict.refusal().map_or(StopReason::NotReady, Into::into);
                Exit::With(None, refusal, reason)
            }
            (None, None) => {
                let rejected = match self.roster.seats.is_empty() {
                    _ if reason == StopReason::ShuttingDown => Rejected::shutting_down(),
                    true => Rejected::new(RejectReason::NoMembers, Duration::from_secs(1))
                        .with_outlook(protocol::Outlook::Passing),
                    false => Rejected::new(RejectReason::Cooldown, Duration::ZERO),
                };
                let verdict = Verdict::refused(&rejected);
                match self.earlier.take() {
                    Some((seat, outcome)) => {
                        Exit::With(seat, Judged::new(outcome, verdict), reason)
                    }
                    None => Exit::Rejected(rejected),
                }
            }
        }
    }

    pub(super) fn finish(
        &mut self,
        mut seat: Option<usize>,
        mut last: Judged<Result<Res, Err>>,
        reason: StopReason,
    ) -> Result<Res, P::Error> {
        self.stage = Stage::Choosing(None);
        self.sender.report(&last.verdict, Returned::Surely);
        if let Some(earlier) = self.earlier.instead_of(self.claims.effect, &last) {
            (seat, last.outcome) = earlier;
        }
        let may_have_been_processed = self.may_have_been_processed;
        let seat = seat.map(|seat| &self.roster.seats[seat]);
        seat.inspect(|seat| seat.source.emit(Event::Answered { moves: self.moves }));
        let member = seat.map(|seat| Arc::clone(&seat.member.name));
        let setbacks = self.trouble.take().map(|trouble| trouble.0).unwrap_or_default();
        last.heard = setbacks.feedback(
            last.heard,
            (member.clone(), self.roster.standings.clone()),
            self.moves,
        );
        last.heard.0.extend(may_have_been_processed.then_some(Feedback::MayHaveBeenProcessed));
        let steps = self.attempt.take_timeline();
        let summary = Summary::new(1, reason, may_have_been_processed)
            .with_member(member, self.moves)
            .with_timeline(Some(&steps), None);
        self.sender.above().post_steps(steps);
        self.sender
            .deliver(last, &summary)
            .map_err(|error| self.sender.protocol().pass_error(error))
    }
}
