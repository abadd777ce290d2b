//! One balance of either kind, with its lock and its clock.

use std::sync::Mutex;

use tower_keel_core::{
    Verdict,
    handle::{Account, Pace, Receipt},
    keyed::{Evict, Worth},
    sync::lock,
    time::Instant,
};

use crate::{
    bucket::{Bucket, BucketTerms},
    ratio::{Ratio, RatioTerms},
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Terms {
    Ratio(RatioTerms),
    Bucket(BucketTerms),
}

#[derive(Debug)]
pub(crate) enum Ledger {
    Ratio(Box<Mutex<Ratio>>),
    Bucket(Bucket),
}

impl Ledger {
    pub(crate) fn new(terms: Terms) -> Self {
        match terms {
            Terms::Ratio(terms) => Self::Ratio(Box::new(Mutex::new(Ratio::new(terms)))),
            Terms::Bucket(terms) => Self::Bucket(Bucket::new(terms)),
        }
    }

    pub(crate) fn balance(&self) -> u64 {
        match self {
            Self::Ratio(ratio) => lock(ratio).balance(Instant::now()),
            Self::Bucket(bucket) => bucket.balance(),
        }
    }
}

impl Account for Ledger {
    fn deposit(&self) {
        if let Self::Ratio(ratio) = self {
            let now = Instant::now();
            lock(ratio).deposit(now);
        }
    }

    fn record(&self, verdict: &Verdict) {
        if let Self::Bucket(bucket) = self {
            bucket.record(verdict);
        }
    }

    fn withdraw(&self, pace: Pace) -> Option<Receipt> {
        match self {
            Self::Ratio(_) if pace == Pace::Server => Some(Receipt::Free),
            Self::Ratio(ratio) => lock(ratio).withdraw(Instant::now()).map(Receipt::Paid),
            Self::Bucket(bucket) => bucket.withdraw().map(Receipt::Paid),
        }
    }

    fn refund(&self, receipt: Receipt) {
        match (self, receipt) {
            (Self::Ratio(ratio), Receipt::Paid(slot)) => lock(ratio).refund(slot),
            (Self::Bucket(bucket), Receipt::Paid(cost)) => bucket.add(cost),
            (_, Receipt::Free) => {}
        }
    }

    fn redeem(&self, receipt: Receipt) {
        if let (Self::Bucket(bucket), Receipt::Paid(cost)) = (self, receipt) {
            bucket.redeem(cost);
        }
    }
}

impl Evict for Ledger {
    fn worth(&self, now: Instant) -> Worth {
        let in_debt = match self {
            Self::Ratio(ratio) => lock(ratio).has_spent(now),
            Self::Bucket(bucket) => !bucket.is_full(),
        };
        // Forgetting a debt would hand a failing backend a fresh reserve.
        match in_debt {
            true if self.balance() == 0 => Worth::Protecting,
            true => Worth::Suspect,
            false => Worth::Healthy,
        }
    }
}
