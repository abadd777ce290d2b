//! A budget's side of the scope.

use std::sync::Arc;

use super::{Offer, Stacked, with};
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
    pub fn new(account: Option<Arc<dyn Account>>) -> Self {
        Self { account, standing: Standing::Unpolled }
    }

    /// Runs `beneath` with the budget in scope.
    pub fn enter<R>(&mut self, beneath: impl FnOnce() -> R) -> R {
        let _entered = self.account.take().map(|account| {
            with(|scope| {
                // A budget that is stacked twice still sees only one call.
                let counted =
                    || scope.stacked.iter().any(|above| Arc::ptr_eq(&above.account, &account));
                if self.standing == Standing::Unpolled && !scope.frame.repeat && !counted() {
                    account.deposit();
                }
                scope.stacked.push(Stacked { account, claimed: false });
            });
            Entered(self)
        });
        beneath()
    }
}

struct Entered<'a>(&'a mut BudgetScope);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        with(|scope| {
            let Some(Stacked { account, claimed }) = scope.stacked.pop() else {
                return;
            };
            let in_retry = scope.frame.in_retry;
            self.0.standing = match self.0.standing {
                Standing::Offered if claimed && in_retry => {
                    scope.offers.push(Offer::Retracted(Arc::clone(&account)));
                    Standing::Claimed
                }
                _ if claimed => Standing::Claimed,
                Standing::Unpolled | Standing::Unclaimed if in_retry => {
                    scope.offers.push(Offer::Made(Arc::clone(&account)));
                    Standing::Offered
                }
                Standing::Unpolled => Standing::Unclaimed,
                unchanged => unchanged,
            };
            self.0.account = Some(account);
        });
    }
}
