//! A retry's side of the scope.

use std::{mem, sync::Arc};

use smallvec::SmallVec;

use super::{Frame, Offer, Scope, holds, signals, with};
use crate::{
    Verdict,
    internal::budget::{Account, Pace, Withdrawal},
};

/// What a retry tells the layers beneath about an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A whole word, since copying a frame's padding stalls the processor.
#[repr(usize)]
pub enum Mark {
    First,
    /// A retry or a hedge, here or further up. It is not deposited.
    Repeat,
}

/// Whether an attempt's outcome goes up to the layer above.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passed {
    /// An outer retry will report it, so inherited budgets need not hear of it twice.
    Surely,
    Maybe,
}

/// What one call of a retry has learned from the layers beneath.
#[derive(Debug, Default)]
pub struct RetryScope {
    inside: SmallVec<[Arc<dyn Account>; 1]>,
    /// `inside` is from an earlier attempt. It serves until this one meets a budget,
    /// which may be another key's.
    inside_is_stale: bool,
}

impl RetryScope {
    /// Runs `beneath` as part of an attempt.
    #[inline(always)]
    pub fn enter<R>(&mut self, mark: Mark, beneath: impl FnOnce() -> R) -> R {
        signals::clear_rejection();
        let (outer, offers_from) = with(|scope| {
            let (outer, own_from) = (scope.frame, scope.stacked.len());
            let inherits = own_from == outer.own_from;
            scope.claims = scope.claims.wrapping_add(1);
            scope.frame = Frame {
                mark: Some(if outer.mark == Some(Mark::Repeat) { Mark::Repeat } else { mark }),
                inherited_from: if inherits { outer.inherited_from } else { outer.own_from },
                own_from,
            };
            (outer, scope.offers.len())
        });
        let _entered = Entered { retry: self, outer, offers_from };
        beneath()
    }

    /// Ends an attempt, and reports its verdict to the budgets.
    #[inline]
    pub fn report(&mut self, verdict: &Verdict, passed: Passed) {
        self.inside_is_stale = true;
        with(|scope| match (&scope.stacked[scope.frame.own_from..], &self.inside[..]) {
            ([only], []) => only.record(verdict),
            ([], []) if passed == Passed::Surely => {}
            _ => self.for_each_account(scope, |account| account.record(verdict)),
        });
    }

    /// Pays for a retry from every budget, or from none.
    pub fn withdraw(&self, pace: Pace) -> Option<Withdrawal> {
        let mut accounts = Vec::new();
        with(|scope| self.for_each_account(scope, |account| accounts.push(Arc::clone(account))));
        Withdrawal::from_all(accounts, pace)
    }

    #[inline]
    fn inherits(&self, scope: &Scope) -> bool {
        scope.stacked.len() == scope.frame.own_from && self.inside.is_empty()
    }

    /// Visits this retry's budgets, each once.
    #[inline(never)]
    fn for_each_account(&self, scope: &Scope, mut visit: impl FnMut(&Arc<dyn Account>)) {
        let Frame { inherited_from, own_from, .. } = scope.frame;
        let above = &scope.stacked[if self.inherits(scope) { inherited_from } else { own_from }..];
        for (at, account) in above.iter().enumerate() {
            if !holds(&above[..at], account) {
                visit(account);
            }
        }
        self.inside.iter().filter(|account| !holds(above, account)).for_each(visit);
    }

    fn receive_all(&mut self, scope: &mut Scope, from: usize) {
        scope.offers.drain(from..).for_each(|offer| self.receive(offer));
    }

    fn receive(&mut self, offer: Offer) {
        match offer {
            Offer::Made(account) => {
                if mem::take(&mut self.inside_is_stale) {
                    self.inside.clear();
                }
                if !holds(&self.inside, &account) {
                    self.inside.push(account);
                }
            }
            Offer::Retracted(account) => self.inside.retain(|known| !Arc::ptr_eq(known, &account)),
        }
    }
}

struct Entered<'a> {
    retry: &'a mut RetryScope,
    outer: Frame,
    offers_from: usize,
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        with(|scope| {
            scope.frame = self.outer;
            if scope.offers.len() > self.offers_from {
                self.retry.receive_all(scope, self.offers_from);
            }
        });
    }
}
