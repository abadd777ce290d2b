//! What is known of one attempt, while it is out and once it has ended.

use tower_keel_core::{
    Verdict,
    internal::{
        budget::Withdrawal,
        protocol::Effect,
        scope::{self, AttemptScope, Feedback, Heard},
        telemetry::AttemptSpan,
        time::Stamp,
    },
    protocol::{CallLimits, NextAttempt},
};

use super::{redirects::Redirects, trace::Trace};

/// One send of a request, which becomes the next when that is sent.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) scope: AttemptScope,
    /// There if the request is a write.
    pub(super) redirects: Option<Redirects>,
    /// When it, or the wait after it, began.
    pub(super) began: Option<Stamp>,
    /// Boxed, since a first attempt that succeeds has none.
    pub(super) rest: Option<Box<Rest>>,
}

#[derive(Debug, Default)]
pub(super) struct Rest {
    pub(super) withdrawal: Option<Withdrawal>,
    pub(super) trace: Trace,
    heard: Heard,
}

impl Rest {
    #[inline(never)]
    fn with_span_from_above() -> Option<Box<Self>> {
        let (span, mut rest) = (scope::swap_span(None)?, Box::<Self>::default());
        (rest.trace.sent_above, rest.trace.span) = (span.resend_count, Some(span));
        Some(rest)
    }
}

/// An attempt's outcome, with all that was learned of it.
pub(crate) struct Judged<Out> {
    pub(crate) outcome: Out,
    pub(crate) verdict: Verdict,
    pub(crate) heard: Heard,
}

impl<Out> Judged<Out> {
    /// One that no layer beneath has said anything of.
    pub(crate) fn new(outcome: Out, verdict: Verdict) -> Self {
        Self { outcome, verdict, heard: Heard::default() }
    }

    pub(crate) fn may_have_been_processed(&self) -> bool {
        self.verdict.may_have_been_processed() || self.heard.may_have_been_processed()
    }
}

impl Attempt {
    /// Of a request that was saved with these `limits`.
    #[inline(always)]
    pub(crate) fn first(limits: &CallLimits) -> Self {
        let mut first =
            Self::numbered(1, matches!(limits.own.effect, Effect::Write | Effect::KeyedWrite));
        if AttemptSpan::may_be_wanted() {
            first.rest = Rest::with_span_from_above();
        }
        first
    }

    /// One like this, to be paid for and advanced while this one is still out.
    pub(crate) fn twin(&self) -> Self {
        let mut twin =
            Self { began: self.began, ..Self::numbered(self.number(), self.redirects.is_some()) };
        if let Some(rest) = self.rest.as_ref().filter(|rest| rest.trace.sent_above > 0) {
            twin.trace().sent_above = rest.trace.sent_above;
        }
        twin
    }

    #[inline]
    fn numbered(number: u32, is_write: bool) -> Self {
        let scope = AttemptScope { number, ..AttemptScope::default() };
        Self { scope, redirects: is_write.then(Redirects::default), began: None, rest: None }
    }

    /// Counted from 1.
    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.scope.number
    }

    /// Keeps the feedback of the latest poll.
    #[cold]
    pub(super) fn hear(&mut self, heard: Option<Heard>) {
        let mut heard = heard.unwrap_or_default();
        for steps in heard.0.extract_if(.., |it| matches!(it, Feedback::Steps(_))) {
            if let Feedback::Steps(steps) = steps {
                self.take_in(steps);
            }
        }
        self.rest.get_or_insert_default().heard = heard;
    }

    #[inline]
    pub(crate) fn has_feedback(&self) -> bool {
        self.rest.is_some()
    }

    /// Ties what the layers beneath have said to the `outcome` that they said it of.
    #[inline]
    pub(crate) fn judged<Out>(&mut self, outcome: Out, verdict: Verdict) -> Judged<Out> {
        let heard = self.rest.as_mut().map(|rest| std::mem::take(&mut rest.heard));
        Judged { outcome, verdict, heard: heard.unwrap_or_default() }
    }

    /// How the protocol is told of the attempt after this one.
    pub(crate) fn next(&self, is_last: bool) -> NextAttempt {
        NextAttempt::new(self.number().saturating_add(1), is_last)
    }

    /// Becomes the next attempt, which is about to be sent. What was paid for it is now spent.
    pub(crate) fn advance(&mut self) {
        self.rest.get_or_insert_default().withdrawal.iter_mut().for_each(Withdrawal::mark_sent);
        self.scope.number = self.number().saturating_add(1);
        self.forget_redirects();
    }

    /// Tells the budgets that paid for it how it ended.
    #[inline(always)]
    pub(crate) fn settle(&mut self, verdict: &Verdict) {
        if let Some(withdrawal) = self.take_withdrawal() {
            withdrawal.settle(verdict);
        }
    }

    /// Refunds what was paid for it, since no server saw it after all, or only one that is well.
    pub(crate) fn refund(&mut self) {
        self.take_withdrawal().into_iter().for_each(Withdrawal::refund);
    }

    #[inline(always)]
    fn take_withdrawal(&mut self) -> Option<Withdrawal> {
        self.rest.as_mut()?.withdrawal.take()
    }

    /// Ends any wait, and refunds what was paid for an attempt that will not be sent.
    #[inline]
    pub(crate) fn release(&mut self) {
        self.take_withdrawal();
        self.stop_waiting();
    }

    pub(super) fn forget_redirects(&mut self) {
        self.redirects = self.redirects.map(|_| Redirects::default());
    }
}
