//! What a retry needs of a budget, whose crate it does not depend on.

mod withdrawal;

use std::{fmt, sync::Arc};

pub use withdrawal::Withdrawal;

use crate::Verdict;

/// A retry budget's handle.
#[diagnostic::on_unimplemented(note = "pass a `RetryBudget`; its clones share the balance")]
pub trait Budget {
    fn account(self) -> Arc<dyn Account>;
}

/// The balance of one budget, or of one of its keys.
pub trait Account: fmt::Debug + Send + Sync {
    /// Counts a first attempt.
    fn deposit(&self);

    /// Counts an attempt's outcome.
    fn record(&self, verdict: &Verdict);

    /// Pays for a retry, if the balance allows.
    fn withdraw(&self, pace: Pace) -> Option<Receipt>;

    /// Undoes a withdrawal whose retry was never sent.
    fn refund(&self, receipt: Receipt);

    /// Learns that the retry succeeded.
    fn redeem(&self, receipt: Receipt);
}

/// Who chose the moment of a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Client,
    /// The server throttled the attempt, and the retry waits as long as it asked.
    Server,
}

/// Proof of a withdrawal.
#[derive(Debug)]
pub enum Receipt {
    Free,
    /// What the account needs for a refund: a slot of its window, or a cost.
    Paid(u64),
}
