//! A budget's side of the scope.

use std::sync::Arc;

use super::{Mark, Offer, holds, with};
use crate::internal::budget::Account;

/// One call's passage through a budget.
#[derive(Debug)]
pub struct BudgetScope {
    /// Moved into the scope during a poll, which spares a reference count.
    account: Option<Arc<dyn Account>>,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Unpolled,
    Unclaimed,
    Offered,
    Claimed,
}

impl BudgetScope {
    #[inline]
    pub fn new(account: Arc<dyn Account>) -> Self {
        Self { account: Some(account), standing: Standing::Unpolled }
    }

    /// Runs `beneath` with the budget in scope.
    #[inline(always)]
    pub fn enter<R>(&mut self, beneath: impl FnOnce() -> R) -> R {
        let _entered = self.stack();
        beneath()
    }

    /// As [`enter`](Self::enter), if there is a `budget`.
    #[inline(always)]
    pub fn enter_any<R>(budget: &mut Option<Self>, beneath: impl FnOnce() -> R) -> R {
        match budget {
            Some(budget) => budget.enter(beneath),
            None => beneath(),
        }
    }

    #[inline(always)]
    fn stack(&mut self) -> Entered<'_> {
        if let (Standing::Unpolled, Some(account)) = (self.standing, &self.account)
            // A budget that is stacked twice still sees only one call.
            && with(|scope| scope.frame.mark != Some(Mark::Repeat) && !holds(&scope.stacked, account))
        {
            account.deposit();
        }
        let claims = with(|scope| {
            if let Some(account) = self.account.take() {
                scope.stacked.push(account);
            }
            scope.claims
        });
        Entered { budget: self, claims }
    }

    /// Keeps the retry above informed of whether this budget is its to use.
    #[inline(never)]
    fn tell_retry_above(&mut self, claimed: bool) {
        with(|scope| {
            let (offer, standing): (fn(_) -> _, _) = match self.standing {
                Standing::Offered if claimed => (Offer::Retracted, Standing::Claimed),
                Standing::Offered | Standing::Claimed => return,
                Standing::Unpolled | Standing::Unclaimed => (Offer::Made, Standing::Offered),
            };
            if scope.frame.mark.is_some() {
                scope.offers.extend(self.account.clone().map(offer));
                self.standing = standing;
            } else {
                self.standing = if claimed { Standing::Claimed } else { Standing::Unclaimed };
            }
        });
    }
}

struct Entered<'a> {
    budget: &'a mut BudgetScope,
    claims: usize,
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let claimed = with(|scope| {
            self.budget.account = scope.stacked.pop();
            scope.claims != self.claims
        });
        if claimed && self.budget.standing != Standing::Offered {
            self.budget.standing = Standing::Claimed;
        } else {
            self.budget.tell_retry_above(claimed);
        }
    }
}
