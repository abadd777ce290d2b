//! A sender's side of the scope.

use std::{mem, sync::Arc};

use smallvec::SmallVec;

use super::{
    context::{on_exit, with},
    feedback::{Feedback, Heard},
    layers::{AttemptScope, BudgetScope, Caller, Layer, Role, SenderScope},
    passed::{Funds, Passed},
    recipient::Recipient,
    stack,
};
use crate::{
    Verdict,
    internal::{
        budget::{Account, Dated, RetryKind, Withdrawal},
        telemetry::AttemptSpan,
    },
};

/// Whether an attempt's outcome goes up to the layer above.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returned {
    /// A sender above will judge it too, and a budget that both use must hear of it only once.
    Surely,
    Maybe,
}

/// A sender puts an attempt's span here while it hands the request down. A sender beneath takes it over, so that there
/// is one span for each request that is really sent.
pub fn swap_span(span: Option<Box<AttemptSpan>>) -> Option<Box<AttemptSpan>> {
    with(|context| mem::replace(&mut context.span, span))
}

impl SenderScope {
    #[inline]
    pub fn new(role: Role, caller: Caller) -> Self {
        Self { role, caller, passed: Passed::default() }
    }

    /// Runs `beneath` as part of an `attempt`. `heard` is given any feedback that goes with its result.
    #[inline(always)]
    pub fn enter<R>(
        &mut self,
        attempt: AttemptScope,
        heard: &mut Option<Heard>,
        beneath: impl FnOnce() -> R,
    ) -> R {
        let outer = with(|context| {
            let empty =
                || Layer::Sender(Self::default(), AttemptScope::default(), Heard::default());
            if let Layer::Sender(place, told, _) = context.layers.push(Layer::is_sender, empty) {
                (place.role, place.caller) = (self.role, self.caller);
                *told = attempt;
                self.move_passed_to(place);
            }
            context.waiting_since = None;
            mem::replace(&mut context.caller, Caller::Future)
        });
        let _leave = on_exit(move |context| {
            context.caller = outer;
            if let Some(Layer::Sender(place, _, posted)) = context.layers.pop() {
                place.move_passed_to(self);
                if !posted.0.is_empty() {
                    *heard = Some(mem::take(posted));
                }
            }
            if context.layers.len() > 1 && self.role == Role::Retry {
                self.take_budgets(&mut context.layers);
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

    /// Notes that `attempt` goes to another member after a rejection, which is no further call for the budgets
    /// beneath.
    pub fn restart(&mut self, attempt: u32) {
        self.passed.begin_again(attempt);
    }

    /// Hands the sender above what was `heard` of the outcome that this one returns.
    pub fn pass_up(&self, heard: Heard) {
        // A retry behind a `Buffer` is more likely another client's than a part of this stack.
        let is_apart = |caller| {
            caller == Caller::Future || (caller == Caller::Unknown && self.role == Role::Retry)
        };
        let mut above = Recipient::find(self.caller, is_apart);
        // A retry has had all the free turns that a call gets.
        let is_spent =
            |it: &_| self.role == Role::Retry && matches!(it, Feedback::ComeBackInTurn(_));
        heard.0.into_iter().filter(|it| !is_spent(it)).for_each(|it| above.post(it));
    }

    #[inline]
    pub fn role(&self) -> Role {
        self.role
    }

    /// The sender above this one in its stack.
    pub fn above(&self) -> Recipient {
        Recipient::Unlocated(self.caller)
    }

    /// Tells the budgets how an attempt ended.
    #[inline(always)]
    pub fn report(&self, verdict: &Verdict, returned: Returned) {
        with(|context| match &context.layers[..] {
            [Layer::Budget(BudgetScope { account: Some(only), .. })] if self.passed.is_empty() => {
                only.record(verdict)
            }
            above => self.report_to_all(above, verdict, returned),
        });
    }

    /// Pays for a further attempt from every budget, or from none.
    pub fn withdraw(&self, kind: RetryKind) -> Option<Withdrawal> {
        Withdrawal::from_all(self.funds(), kind)
    }

    /// The budgets that it pays from, and the call's deposit in each.
    pub fn funds(&self) -> Vec<(Arc<dyn Account>, Option<Dated>)> {
        let owned = |(account, deposit): Funds<'_>| (Arc::clone(account), deposit);
        with(|context| self.accounts(&context.layers).into_iter().map(owned).collect())
    }

    /// The budgets that are to hear from this sender how the response that it returns ends.
    pub fn hearers(&self) -> Vec<Arc<dyn Account>> {
        with(|context| {
            let accounts = self.accounts(&context.layers).into_iter().map(|(account, _)| account);
            let is_last = !self.has_sharer(&context.layers);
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
                    if let Layer::Sender(other, ..) = layer {
                        other.passed.give_up(account);
                    }
                }
            }
        }
    }
}
