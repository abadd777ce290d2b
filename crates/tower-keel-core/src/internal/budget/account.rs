//! One balance, as a retry sees it.

use std::{fmt, num::NonZeroU16, sync::Arc};

use crate::{Verdict, internal::key::Key};

/// A retry budget's handle.
#[diagnostic::on_unimplemented(note = "pass a `RetryBudget`; its clones share the balance")]
pub trait Budget: fmt::Debug + Send + Sync + 'static {
    /// The balance for the calls to this `backend`.
    fn account(&self, backend: Option<Key>) -> Arc<dyn Account>;
}

/// The balance of one budget, or of one of its keys.
pub trait Account: fmt::Debug + Send + Sync {
    /// Counts a first attempt.
    fn deposit(&self) -> Option<Dated>;

    /// Counts an attempt's outcome.
    fn record(&self, verdict: &Verdict);

    /// Whether `record` does anything.
    fn counts_outcomes(&self) -> bool;

    /// Pays for a retry of a call with this `deposit`, if the balance allows.
    fn withdraw(&self, kind: RetryKind, deposit: Option<Dated>) -> Option<Receipt>;

    /// Undoes a withdrawal whose retry was never sent.
    fn refund(&self, receipt: Receipt);

    /// Learns that the retry succeeded.
    fn redeem(&self, receipt: Receipt);

    /// The one that it is for, if it is for one.
    fn host(&self) -> Option<Box<str>>;
}

/// What a further attempt is, which decides its price.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryKind {
    /// An ordinary retry.
    Backoff,
    /// The server throttled the attempt, and the retry waits as long as it asked.
    Hinted,
    /// An ordinary retry that the budget has refused before, and that has waited since.
    Waited,
    /// The attempt is still out, so one of the two will be wasted.
    Hedge,
}

/// When a deposit was made, in its account's own reckoning. It is small, since every call keeps one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dated(pub NonZeroU16);

/// Proof of a withdrawal.
#[derive(Debug)]
pub enum Receipt {
    Free,
    /// What a bucket took.
    Tokens(u64),
    Counted(Entry, RetryKind),
}

/// Where a ratio budget counted a retry.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub period: u64,
    /// In the rolling window.
    pub slot: Option<u64>,
}
