//! One balance of either kind, with its clock and its events.

mod bucket;
mod periods;
mod ratio;
mod shared;

use std::sync::Arc;

use tower_keel_core::{
    Verdict,
    internal::{
        budget::{Account, Dated, Pace, Receipt},
        fleet::Link,
        keyed::{Evict, Worth},
        telemetry::{self, Event, Source},
        time::Instant,
    },
};

use self::{bucket::BucketAccount, ratio::RatioAccount};
pub(crate) use self::{bucket::BucketTerms, ratio::RatioTerms};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Terms {
    Ratio(RatioTerms),
    Bucket(BucketTerms),
}

// Aligned, so that reading it does not contend with its reference count.
#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct Ledger {
    kind: Kind,
    pub(crate) source: Source,
}

#[derive(Debug)]
enum Kind {
    Ratio(Arc<RatioAccount>),
    Bucket(BucketAccount),
}

impl Ledger {
    /// Only a ratio takes a `link`.
    pub(crate) fn new(terms: Terms, source: Source, link: Option<Link>) -> Self {
        let kind = match terms {
            Terms::Ratio(terms) => Kind::Ratio(RatioAccount::new(terms, link)),
            Terms::Bucket(terms) => Kind::Bucket(BucketAccount::new(terms)),
        };
        Self { kind, source }
    }

    fn meter(&self) {
        if telemetry::METERED {
            self.source.emit(Event::BudgetBalance(self.balance()));
        }
    }

    pub(crate) fn reset(&self) {
        match &self.kind {
            Kind::Ratio(ratio) => ratio.reset(),
            Kind::Bucket(bucket) => bucket.reset(),
        }
        self.meter();
    }

    /// A budget of the other kind starts afresh.
    pub(crate) fn take_over(&self, old: &Self) {
        match (&self.kind, &old.kind) {
            (Kind::Ratio(ratio), Kind::Ratio(old)) => ratio.take_over(old, Instant::now()),
            (Kind::Bucket(bucket), Kind::Bucket(old)) => bucket.take_over(old),
            _ => {}
        }
    }

    pub(crate) fn balance(&self) -> u64 {
        match &self.kind {
            Kind::Ratio(ratio) => ratio.balance(Instant::now()),
            Kind::Bucket(bucket) => bucket.balance(),
        }
    }
}

impl Account for Ledger {
    fn deposit(&self) -> Option<Dated> {
        let Kind::Ratio(ratio) = &self.kind else { return None };
        // The balance takes the lock, so the deposits that are spared it are not metered.
        if !ratio.deposit_on_credit() {
            let tally = ratio.deposit(Instant::now());
            if telemetry::METERED {
                self.source.emit(Event::BudgetBalance(ratio.balance_of(tally)));
            }
        }
        ratio.dated()
    }

    fn record(&self, verdict: &Verdict) {
        if let Kind::Bucket(bucket) = &self.kind {
            bucket.record(verdict);
            self.meter();
        }
    }

    fn counts_outcomes(&self) -> bool {
        matches!(self.kind, Kind::Bucket(_))
    }

    fn withdraw(&self, pace: Pace, deposit: Option<Dated>) -> Option<Receipt> {
        let receipt = match &self.kind {
            Kind::Ratio(_) if pace == Pace::Server => Some(Receipt::Free),
            Kind::Ratio(ratio) => {
                ratio.withdraw(Instant::now(), deposit).map(|entry| Receipt::Counted(entry, pace))
            }
            Kind::Bucket(bucket) => bucket.withdraw().map(Receipt::Tokens),
        };
        if receipt.is_none() {
            self.source.emit(Event::BudgetDenied);
        }
        self.meter();
        receipt
    }

    fn refund(&self, receipt: Receipt) {
        match (&self.kind, receipt) {
            (Kind::Ratio(ratio), Receipt::Counted(entry, _)) => ratio.refund(entry),
            (Kind::Bucket(bucket), Receipt::Tokens(cost)) => bucket.add(cost),
            _ => {}
        }
        self.meter();
    }

    fn redeem(&self, receipt: Receipt) {
        match (&self.kind, receipt) {
            (Kind::Ratio(ratio), Receipt::Counted(entry, Pace::Client))
                if ratio.terms.success_earns_retry =>
            {
                ratio.refund(entry)
            }
            (Kind::Bucket(bucket), Receipt::Tokens(cost)) => bucket.redeem(cost),
            _ => return,
        }
        self.meter();
    }
}

impl Evict for Ledger {
    fn worth(&self, now: Instant) -> Worth {
        let in_debt = match &self.kind {
            Kind::Ratio(ratio) => ratio.has_spent(now),
            Kind::Bucket(bucket) => !bucket.is_full(),
        };
        // Forgetting a debt would hand a failing backend a fresh reserve.
        match in_debt {
            true if self.balance() == 0 => Worth::Protecting,
            true => Worth::Suspect,
            false => Worth::Healthy,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tower_keel_core::internal::telemetry::Naming;

    use super::*;

    #[test]
    fn a_balance_is_worth_keeping_for_its_debt() {
        let ratio = RatioTerms {
            ratio: 0.0,
            window: Duration::from_secs(10),
            reserve: 2,
            min_calls: 0,
            success_earns_retry: false,
        };
        let bucket = BucketTerms {
            capacity: 2,
            retry_cost: 1,
            failure_cost: 0,
            success_refill: 1,
            threshold: 0,
        };
        for terms in [Terms::Ratio(ratio), Terms::Bucket(bucket)] {
            let ledger = Ledger::new(terms, Naming::default().source(), None);
            for worth in [Worth::Healthy, Worth::Suspect, Worth::Protecting] {
                assert_eq!(ledger.worth(Instant::now()), worth);
                ledger.withdraw(Pace::Client, None);
            }
        }
    }
}
