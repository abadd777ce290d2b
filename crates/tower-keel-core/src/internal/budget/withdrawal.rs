//! The price of one retry, on its way to being spent.

use std::sync::Arc;

use crate::{
    Verdict, VerdictKind,
    internal::budget::{Account, Dated, Receipt, RetryKind},
};

/// What the budgets paid for a retry. Dropped before the retry is sent, it is refunded.
#[derive(Debug, Default)]
pub struct Withdrawal {
    paid: Vec<(Arc<dyn Account>, Receipt)>,
    sent: bool,
}

impl Withdrawal {
    /// Pays from every account, or from none.
    pub fn from_all(
        accounts: Vec<(Arc<dyn Account>, Option<Dated>)>,
        kind: RetryKind,
    ) -> Option<Self> {
        let mut withdrawal = Self::default();
        for (account, deposit) in accounts {
            // Leaving early drops the withdrawal, which refunds the accounts before this one.
            let receipt = account.withdraw(kind, deposit)?;
            withdrawal.paid.push((account, receipt));
        }
        Some(withdrawal)
    }

    /// The retry was handed to the inner service.
    pub fn mark_sent(&mut self) {
        self.sent = true;
    }

    /// No server saw the retry.
    pub fn refund(mut self) {
        self.sent = false;
    }

    /// The retry ended with `verdict`.
    pub fn settle(mut self, verdict: &Verdict) {
        match verdict.kind() {
            VerdictKind::Refused => self.refund(),
            VerdictKind::Success => {
                self.paid.drain(..).for_each(|(account, receipt)| account.redeem(receipt));
            }
            _ => {}
        }
    }
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        if !self.sent {
            self.paid.drain(..).for_each(|(account, receipt)| account.refund(receipt));
        }
    }
}
