//! The budgets that a sender's attempts have passed on their way down.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::internal::budget::{Account, Dated};

/// A budget to pay from, and the call's deposit in it.
pub(super) type Funds<'a> = (&'a Arc<dyn Account>, Option<Dated>);

/// One attempt of a job may call any number of clients, so only this many are remembered.
const MAX_BUDGETS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Passed(SmallVec<[Entry; 1]>);

#[derive(Debug)]
struct Entry {
    account: Arc<dyn Account>,
    /// The latest attempt to pass it.
    attempt: u32,
    /// How many of that attempt's calls passed it with no other retry to pay from it.
    untaken: u16,
    /// The latest deposit.
    dated: Option<Dated>,
}

impl Passed {
    /// Notes that a call of `attempt` passes `account`. Returns whether it is that attempt's first
    /// to do so, and an earlier attempt did too.
    pub(super) fn note(&mut self, account: &Arc<dyn Account>, attempt: u32, pays: bool) -> bool {
        let Some(entry) = self.find(account) else {
            if self.0.len() == MAX_BUDGETS {
                self.0.remove(self.0.iter().position(|entry| entry.untaken == 0).unwrap_or(0));
            }
            self.0.push(Entry {
                account: Arc::clone(account),
                attempt,
                untaken: pays.into(),
                dated: None,
            });
            return false;
        };
        let repeats = entry.attempt < attempt;
        if repeats {
            (entry.attempt, entry.untaken) = (attempt, 0);
        }
        entry.untaken = entry.untaken.saturating_add(pays.into());
        repeats
    }

    pub(super) fn date(&mut self, account: &Arc<dyn Account>, deposit: Dated) {
        if let Some(entry) = self.find(account) {
            entry.dated = Some(deposit);
        }
    }

    /// Notes that a call which passed `account` has turned out to have a retry of its own.
    pub(super) fn give_up(&mut self, account: &Arc<dyn Account>) {
        if let Some(entry) = self.find(account) {
            entry.untaken = entry.untaken.saturating_sub(1);
        }
    }

    /// Makes what `attempt` has passed count as an earlier attempt's.
    pub(super) fn begin_again(&mut self, attempt: u32) {
        self.0
            .iter_mut()
            .filter(|entry| entry.attempt == attempt)
            .for_each(|entry| entry.attempt -= 1);
    }

    /// The budgets to pay from: those of the latest attempt that reached any, since an earlier
    /// one may have gone to another key's.
    pub(super) fn accounts(&self) -> impl Iterator<Item = Funds<'_>> {
        let untaken = self.0.iter().filter(|entry| entry.untaken > 0);
        let latest = untaken.clone().map(|entry| entry.attempt).max();
        untaken
            .filter(move |entry| Some(entry.attempt) == latest)
            .map(|entry| (&entry.account, entry.dated))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&mut self, account: &Arc<dyn Account>) -> Option<&mut Entry> {
        self.0.iter_mut().find(|entry| Arc::ptr_eq(&entry.account, account))
    }
}
