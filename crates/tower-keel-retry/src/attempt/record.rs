//! What is known of one attempt, while it is out and once it has ended.

use tower_keel_core::{
    Verdict,
    internal::{
        budget::Withdrawal,
        protocol::Effect,
        scope::{AttemptScope, Heard},
        telemetry::ResendSpan,
    },
    protocol::{CallLimits, NextAttempt},
};

use super::redirects::Redirects;

/// One send of a request.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) scope: AttemptScope,
    /// There if the request is a write.
    pub(super) redirects: Option<Redirects>,
    /// Boxed, since a first attempt that succeeds has none.
    pub(super) repeat: Option<Box<Repeat>>,
}

#[derive(Debug, Default)]
pub(super) struct Repeat {
    pub(super) withdrawal: Option<Withdrawal>,
    pub(super) span: ResendSpan,
    heard: Heard,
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
    #[inline]
    pub(crate) fn first(limits: &CallLimits) -> Self {
        Self::numbered(1, matches!(limits.own.effect, Effect::Write | Effect::KeyedWrite))
    }

    /// One like this, to be paid for and advanced while this one is still out.
    pub(crate) fn twin(&self) -> Self {
        Self::numbered(self.number(), self.redirects.is_some())
    }

    #[inline]
    fn numbered(number: u32, is_write: bool) -> Self {
        let scope = AttemptScope { number, ..AttemptScope::default() };
        Self { scope, redirects: is_write.then(Redirects::default), repeat: None }
    }

    /// Counted from 1.
    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.scope.number
    }

    /// Keeps the feedback of the latest poll.
    #[cold]
    pub(super) fn hear(&mut self, heard: Option<Heard>) {
        self.repeat.get_or_insert_default().heard = heard.unwrap_or_default();
    }

    #[inline]
    pub(crate) fn has_feedback(&self) -> bool {
        self.repeat.is_some()
    }

    /// Ties what the layers beneath have said to the `outcome` that they said it of.
    #[inline]
    pub(crate) fn judged<Out>(&mut self, outcome: Out, verdict: Verdict) -> Judged<Out> {
        let heard = self.repeat.as_mut().map(|repeat| std::mem::take(&mut repeat.heard));
        Judged { outcome, verdict, heard: heard.unwrap_or_default() }
    }

    /// How the protocol is told of the attempt after this one.
    pub(crate) fn next(&self, is_last: bool) -> NextAttempt {
        NextAttempt::new(self.number().saturating_add(1), is_last)
    }

    /// Becomes the next attempt, which is about to be sent. What was paid for it is now spent.
    pub(crate) fn advance(&mut self) {
        let repeat = self.repeat.get_or_insert_default();
        repeat.span = ResendSpan::new(self.scope.number);
        repeat.withdrawal.iter_mut().for_each(Withdrawal::mark_sent);
        self.scope.number = self.number().saturating_add(1);
        self.forget_redirects();
    }

    /// Tells the budgets that paid for it how it ended.
    #[inline(always)]
    pub(crate) fn settle(&mut self, verdict: &Verdict) {
        if let Some(withdrawal) = self.repeat.take().and_then(|repeat| repeat.withdrawal) {
            withdrawal.settle(verdict);
        }
    }

    /// Refunds what was paid for it, since no server saw it after all, or only one that is well.
    pub(crate) fn refund(&mut self) {
        self.repeat
            .as_mut()
            .and_then(|repeat| repeat.withdrawal.take())
            .into_iter()
            .for_each(Withdrawal::refund);
    }

    /// Ends its span, and refunds what was paid for an attempt that will not be sent.
    #[inline]
    pub(crate) fn release(&mut self) {
        self.repeat = None;
    }

    pub(super) fn forget_redirects(&mut self) {
        self.redirects = self.redirects.map(|_| Redirects::default());
    }
}
