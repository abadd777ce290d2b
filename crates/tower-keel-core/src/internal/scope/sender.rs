//! A sender's side of the scope.

use std::{mem, sync::Arc};

use smallvec::SmallVec;

use super::{
    frame::{on_exit, with},
    layers::{BudgetScope, Caller, Funds, Layer, Notice, Role, SenderScope, Signals},
    passed::Passed,
    signals::Recipient,
    stack,
};
use crate::{
    Verdict,
    internal::budget::{Account, Dated, Pace, Withdrawal},
};

/// Whether an attempt's outcome goes up to the layer above.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returned {
    /// A sender above will judge it too, and a budget that both use must hear of it only once.
    Surely,
    Maybe,
}

impl SenderScope {
    #[inline]
    pub fn new(role: Role, caller: Caller) -> Self {
        Self { role, caller, passed: Passed::default() }
    }

    /// Runs `beneath` as part of an attempt. The layers there read and write its `signals`.
    #[inline(always)]
    pub fn enter<R>(&mut self, signals: &mut Signals, beneath: impl FnOnce() -> R) -> R {
        let outer = with(|frame| {
            let empty = || Layer::Sender(Self::default(), Signals::default());
            if let Layer::Sender(place, told) = frame.layers.push(Layer::is_sender, empty) {
                (place.role, place.caller) = (self.role, self.caller);
                (told.attempt, told.resend) = (signals.attempt, signals.resend);
                (told.queueing, told.steps) = (signals.queueing, signals.steps);
                self.move_passed_to(place);
            }
            mem::replace(&mut frame.caller, Caller::Future)
        });
        let _leave = on_exit(move |frame| {
            frame.caller = outer;
            if let Some(Layer::Sender(place, told)) = frame.layers.pop() {
                place.move_passed_to(self);
                (signals.resend, signals.steps) = (told.resend, told.steps);
                if told.notice.is_some() || signals.notice.is_some() {
                    signals.notice = told.notice.take();
                }
            }
            if frame.layers.len() > 1 && self.role == Role::Retry {
                self.take_budgets(&mut frame.layers);
            }
        });
        beneath()
    }

    #[inline(always)]
    fn move_passed_to(&mut self, empty: &mut Self) {
        if !self.passed.is_empty() {
            mem::swap(&mut self.passed, &mut empty.passed);
        }
    }

    /// Notes that `attempt` is sent anew, which is no further call for the budgets beneath.
    pub fn resend(&mut self, attempt: u32) {
        self.passed.begin_again(attempt);
    }

    /// Hands the sender above the `notice` that goes with the failure that this one returns.
    pub fn pass_up(&self, notice: Notice) {
        // A retry behind a `Buffer` is more likely another client's than a part of this stack.
        let is_apart = |caller| {
            caller == Caller::Future || (caller == Caller::Unknown && self.role == Role::Retry)
        };
        // A retry has had all the free turns that a call gets.
        let turn = notice.turn.filter(|_| self.role != Role::Retry);
        Recipient::find(self.caller, is_apart).post(Notice { turn, ..notice });
    }

    /// The sender above this one in its stack.
    pub fn above(&self) -> Recipient {
        Recipient::Unlocated(self.caller)
    }

    /// Tells the budgets how an attempt ended.
    #[inline(always)]
    pub fn report(&self, verdict: &Verdict, returned: Returned) {
        with(|frame| match &frame.layers[..] {
            [Layer::Budget(BudgetScope { account: Some(only), .. })] if self.passed.is_empty() => {
                only.record(verdict)
            }
            above => self.report_to_all(above, verdict, returned),
        });
    }

    /// Pays for a further attempt from every budget, or from none.
    pub fn withdraw(&self, pace: Pace) -> Option<Withdrawal> {
        Withdrawal::from_all(self.funds(), pace)
    }

    /// The budgets that it pays from, and the call's deposit in each.
    pub fn funds(&self) -> Vec<(Arc<dyn Account>, Option<Dated>)> {
        let owned = |(account, deposit): Funds<'_>| (Arc::clone(account), deposit);
        with(|frame| self.accounts(&frame.layers).into_iter().map(owned).collect())
    }

    /// The budgets that are to hear from this sender how the response that it returns ends.
    pub fn hearers(&self) -> Vec<Arc<dyn Account>> {
        with(|frame| {
            let accounts = self.accounts(&frame.layers).into_iter().map(|(account, _)| account);
            let is_last = !self.has_sharer(&frame.layers);
            accounts.filter(|account| is_last && account.counts_outcomes()).cloned().collect()
        })
    }

    #[inline(never)]
    fn report_to_all(&self, above: &[Layer], verdict: &Verdict, returned: Returned) {
        if returned == Returned::Maybe || !self.has_sharer(above) {
            self.accounts(above).iter().for_each(|(account, _)| account.record(verdict));
        }
    }

    /// Whether a sender `above` reports to the same budgets.
    fn has_sharer(&self, above: &[Layer]) -> bool {
        let sharers = match self.own_stack(above) {
            Some(stack) if self.role == Role::Retry => stack,
            _ => above,
        };
        sharers.iter().any(Layer::is_sender)
    }

    /// The part of its stack that is `above` it, unless the whole stack has no budget.
    fn own_stack<'a>(&self, above: &'a [Layer]) -> Option<&'a [Layer]> {
        let stack = &above[stack::start(above, self)..];
        let has_budget =
            !stack.iter().all(Layer::is_sender) || self.passed.accounts().next().is_some();
        has_budget.then_some(stack)
    }

    /// The budgets that it pays from, each once.
    fn accounts<'a>(&'a self, above: &'a [Layer]) -> SmallVec<[Funds<'a>; 4]> {
        let nearest_budgets = || above.rsplit(Layer::is_sender).find(|run| !run.is_empty());
        let layers = self.own_stack(above).or_else(nearest_budgets).unwrap_or_default();
        let stacked = layers.iter().filter_map(Layer::account);
        let mut accounts = SmallVec::new();
        for funds in stacked.chain(self.passed.accounts()) {
            if !accounts.iter().any(|known: &Funds<'_>| Arc::ptr_eq(known.0, funds.0)) {
                accounts.push(funds);
            }
        }
        accounts
    }

    /// A budget above a retry is polled first, so the senders of other stacks have noted it as theirs.
    #[inline(never)]
    fn take_budgets(&self, above: &mut [Layer]) {
        let start = stack::start(above, self);
        for at in start..above.len() {
            let (further_up, rest) = above.split_at_mut(at);
            if let Layer::Budget(BudgetScope { account: Some(account), taken, .. }) = &mut rest[0]
                && !mem::replace(taken, true)
            {
                let first_payer = stack::first_payer(further_up);
                for layer in further_up.iter_mut().take(start).skip(first_payer) {
                    if let Layer::Sender(other, _) = layer {
                        other.passed.give_up(account);
                    }
                }
            }
        }
    }
}
