//! The one owner of an attempt.
//!
//! A [`Sender`] saves the request, pays for an attempt, stamps it with the time left, sends and
//! polls it in the scope, judges its outcome and settles with the budgets. The retry, the hedge,
//! the failover and `Retrier` each have one, and decide only when and where the next attempt goes.

mod earlier;
mod sender;
mod timeout;

pub(crate) use earlier::Earlier;
pub(crate) use sender::Sender;
use tower_keel_core::{
    Verdict,
    internal::{
        budget::Withdrawal,
        protocol::Effect,
        scope::{Calls, Notice, Queueing, Resend, Signals, Steps},
        telemetry::ResendSpan,
    },
    protocol::{CallLimits, NextAttempt},
};

/// One send of a request.
#[derive(Debug)]
pub(crate) struct Attempt {
    signals: Signals,
    /// Boxed, since a first attempt has none.
    repeat: Option<Box<Repeat>>,
}

#[derive(Debug, Default)]
struct Repeat {
    withdrawal: Option<Withdrawal>,
    span: ResendSpan,
}

/// An attempt's outcome, with all that was learned of it.
pub(crate) struct Judged<Out> {
    pub(crate) outcome: Out,
    pub(crate) verdict: Verdict,
    pub(crate) notice: Option<Notice>,
}

impl<Out> Judged<Out> {
    pub(crate) fn may_have_been_processed(&self) -> bool {
        self.verdict.may_have_been_processed()
            || self.notice.is_some_and(|notice| notice.may_have_been_processed)
    }
}

impl Attempt {
    /// Of a request that was saved with these `limits`.
    #[inline]
    pub(crate) fn first(limits: &CallLimits) -> Self {
        let resend = if limits.own.carries_deadline { Resend::Offered } else { Resend::Unneeded };
        let is_write = matches!(limits.own.effect, Effect::Write | Effect::KeyedWrite);
        let steps = Steps::new(is_write);
        Self {
            signals: Signals { attempt: 1, resend, queueing: Queueing::Back, steps, notice: None },
            repeat: None,
        }
    }

    /// One like this, to be paid for and advanced while this one is still out.
    pub(crate) fn twin(&self) -> Self {
        Self { signals: Signals { notice: None, ..self.signals }, repeat: None }
    }

    /// Counted from 1.
    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.signals.attempt
    }

    /// Ties what the layers beneath have said to the `outcome` that they said it of.
    pub(crate) fn judged<Out>(&mut self, outcome: Out, verdict: Verdict) -> Judged<Out> {
        Judged { outcome, verdict, notice: self.signals.notice.take().map(|notice| *notice) }
    }

    /// How the protocol is told of the attempt after this one.
    pub(crate) fn next(&self, is_last: bool) -> NextAttempt {
        // The saved request must stay if that attempt may have to be resent.
        NextAttempt::new(self.number().saturating_add(1), is_last && !self.may_be_resent())
    }

    /// Becomes the next attempt, which is about to be sent. What was paid for it is now spent.
    pub(crate) fn advance(&mut self) {
        let repeat = self.repeat.get_or_insert_default();
        repeat.span = ResendSpan::new(self.signals.attempt);
        repeat.withdrawal.iter_mut().for_each(Withdrawal::mark_sent);
        self.signals.attempt = self.number().saturating_add(1);
        self.begin_anew();
    }

    /// Says where the next request waits in a cooldown's queue.
    pub(crate) fn queue_at(&mut self, place: Queueing) {
        self.signals.queueing = place;
    }

    /// Tells the budgets that paid for it how it ended.
    #[inline(always)]
    pub(crate) fn settle(&mut self, verdict: &Verdict) {
        if let Some(withdrawal) = self.repeat.take().and_then(|repeat| repeat.withdrawal) {
            withdrawal.settle(verdict);
        }
    }

    /// Refunds what was paid for it, since no server saw it after all.
    pub(crate) fn refund(&mut self) {
        self.repeat
            .take()
            .and_then(|repeat| repeat.withdrawal)
            .into_iter()
            .for_each(Withdrawal::refund);
    }

    /// Ends its span, and refunds what was paid for an attempt that will not be sent.
    pub(crate) fn release(&mut self) {
        self.repeat = None;
    }

    fn begin_anew(&mut self) {
        self.signals.steps = Steps::new(self.signals.steps.calls != Calls::Unwatched);
        if self.may_be_resent() {
            self.signals.resend = Resend::Offered;
        }
    }

    fn may_be_resent(&self) -> bool {
        self.signals.resend != Resend::Unneeded
    }
}
