//! One balance of either kind, with its clock and its events.

mod bucket;
mod periods;
mod ratio;
mod shared;
mod terms;

use std::sync::Arc;

use tower_keel_core::{
    Health, Verdict,
    internal::{
        budget::{Account, Dated, Receipt, RetryKind},
        key::{Key, KeyKind},
        keyed::{Evict, Worth},
        sync::ArcSwap,
        telemetry::{self, Event, Naming, Source},
        time::Instant,
    },
};

use tower_keel_fleet::internal::Sharing;

use self::{bucket::BucketAccount, ratio::RatioAccount};
pub(crate) use self::{bucket::BucketTerms, terms::RatioTerms};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) terms: Terms,
    pub(crate) naming: Naming,
    /// Only a ratio can be shared.
    pub(crate) sharing: Option<Sharing>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Terms {
    Ratio(RatioTerms),
    Bucket(BucketTerms),
}

// Aligned, so that reading it does not contend with its reference count.
#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct Balance {
    kind: Kind,
    pub(crate) source: ArcSwap<Source>,
}

#[derive(Debug)]
enum Kind {
    Ratio(Arc<RatioAccount>),
    Bucket(BucketAccount),
}

impl Balance {
    pub(crate) fn new(key: Option<&Key>, settings: &Settings) -> Self {
        let link = settings.sharing.as_ref().map(|it| it.link("budget", key.map(Key::as_str)));
        let kind = match settings.terms {
            Terms::Ratio(terms) => Kind::Ratio(RatioAccount::new(terms, link)),
            Terms::Bucket(terms) => Kind::Bucket(BucketAccount::new(terms)),
        };
        Self { kind, source: ArcSwap::from_pointee(settings.naming.source(key)) }
    }

    fn meter(&self) {
        if telemetry::METERED {
            self.source.load().emit(Event::BudgetBalance(self.balance()));
        }
    }

    pub(crate) fn reset(&self) {
        match &self.kind {
            Kind::Ratio(ratio) => ratio.reset(),
            Kind::Bucket(bucket) => bucket.reset(),
        }
        self.meter();
    }

    /// Goes from the `old` settings to `new` ones of the same kind.
    pub(crate) fn reconfigure(&self, old: &Settings, new: &Settings) {
        let source = self.source.load_full();
        self.source.store(Arc::new(new.naming.rename(&source)));
        match (&self.kind, new.terms) {
            (Kind::Ratio(ratio), Terms::Ratio(terms)) => {
                ratio.set_terms(terms, Instant::now());
                if old.sharing != new.sharing {
                    let key = source.key().map(|key| &**key);
                    ratio.set_link(new.sharing.as_ref().map(|it| it.link("budget", key)));
                }
            }
            (Kind::Bucket(bucket), Terms::Bucket(terms)) => bucket.set_terms(terms),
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

impl Account for Balance {
    fn host(&self) -> Option<Box<str>> {
        let source = self.source.load();
        source.shown_key().filter(|_| source.kind() == Some(&KeyKind::Host)).map(Into::into)
    }

    fn deposit(&self) -> Option<Dated> {
        let Kind::Ratio(ratio) = &self.kind else { return None };
        // The balance takes the lock, so the deposits that are spared it are not metered.
        if !ratio.deposit_on_credit() {
            ratio.deposit(Instant::now());
            self.meter();
        }
        ratio.dated()
    }

    fn record(&self, verdict: &Verdict) {
        if let Kind::Bucket(bucket) = &self.kind {
            bucket.record(verdict);
            self.meter();
        } else if let Kind::Ratio(ratio) = &self.kind
            && verdict.health() == Health::Failure
        {
            ratio.note_failure(Instant::now());
        }
    }

    fn counts_outcomes(&self) -> bool {
        matches!(self.kind, Kind::Bucket(_))
    }

    fn withdraw(&self, kind: RetryKind, deposit: Option<Dated>) -> Option<Receipt> {
        let receipt = match &self.kind {
            Kind::Ratio(_) if kind == RetryKind::Hinted => Some(Receipt::Free),
            Kind::Ratio(ratio) => {
                let counted = ratio
                    .withdraw(Instant::now(), deposit)
                    .map(|entry| Receipt::Counted(entry, kind));
                counted.or_else(|| {
                    (kind == RetryKind::Waited && ratio.admits_waiter(Instant::now()))
                        .then_some(Receipt::Free)
                })
            }
            Kind::Bucket(bucket) => bucket.withdraw().map(Receipt::Tokens),
        };
        if receipt.is_none() && kind != RetryKind::Waited {
            self.source.load().emit(Event::BudgetDenied);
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
            (
                Kind::Ratio(ratio),
                Receipt::Counted(entry, RetryKind::Backoff | RetryKind::Waited),
            ) if ratio.success_earns_retry() => ratio.refund(entry),
            (Kind::Bucket(bucket), Receipt::Tokens(cost)) => bucket.redeem(cost),
            _ => return,
        }
        self.meter();
    }
}

impl Evict for Balance {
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
            let account =
                Balance::new(None, &Settings { terms, naming: Naming::default(), sharing: None });
            for worth in [Worth::Healthy, Worth::Suspect, Worth::Protecting] {
                assert_eq!(account.worth(Instant::now()), worth);
                account.withdraw(RetryKind::Backoff, None);
            }
        }
    }
}
