//! A budget's side of the scope.

use std::sync::Arc;

use super::{Offer, Scope, Stacked, holds, with};
use crate::handle::Account;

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
    /// With no account, [`enter`](Self::enter) changes nothing.
    #[inline]
    pub fn new(account: Option<Arc<dyn Account>>) -> Self {
        Self { account, standing: Standing::Unpolled }
    }

    /// Runs `beneath` with the budget in scope.
    #[inline]
    pub fn enter<R>(&mut self, beneath: impl FnOnce() -> R) -> R {
        let Some(account) = self.account.take() else {
            return beneath();
        };
        with(|scope| {
            // A budget that is stacked twice still sees only one call.
            if self.standing == Standing::Unpolled
                && !scope.frame.repeat
                && !holds(&scope.stacked, &account)
            {
                account.deposit();
            }
            scope.stacked.push(Stacked { account, claimed: false });
        });
        let _entered = Entered(self);
        beneath()
    }

    /// Keeps the retry above informed of whether this budget is its to use.
    fn tell_retry_above(
        &self,
        scope: &mut Scope,
        Stacked { account, claimed }: &Stacked,
    ) -> Standing {
        match self.standing {
            Standing::Offered if *claimed => {
                scope.offers.push(Offer::Retracted(Arc::clone(account)));
                Standing::Claimed
            }
            _ if *claimed => Standing::Claimed,
            Standing::Unpolled | Standing::Unclaimed => {
                scope.offers.push(Offer::Made(Arc::clone(account)));
                Standing::Offered
            }
            unchanged => unchanged,
        }
    }
}

struct Entered<'a>(&'a mut BudgetScope);

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        with(|scope| {
            let Some(budget) = scope.stacked.pop() else {
                return;
            };
            self.0.standing = match self.0.standing {
                _ if scope.frame.in_retry => self.0.tell_retry_above(scope, &budget),
                _ if budget.claimed => Standing::Claimed,
                Standing::Unpolled => Standing::Unclaimed,
                unchanged => unchanged,
            };
            self.0.account = Some(budget.account);
        });
    }
}
