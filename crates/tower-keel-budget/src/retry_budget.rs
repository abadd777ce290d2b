use std::{fmt::Display, sync::Arc};

use tower_keel_core::internal::{
    budget::{Account, Budget},
    key::{Key, KeyKind},
    keyed::Keyed,
    telemetry::Naming,
};

use crate::account::{Ledger, Terms};

/// A limit on retries, shared by its clones.
///
/// | Kind | Funded by | Suits |
/// |---|---|---|
/// | [`ratio`](Self::ratio) | first attempts in a rolling window | most clients; the default |
/// | [`token_bucket`](Self::token_bucket) | successes | matching gRPC's or an AWS SDK's behaviour |
#[derive(Clone, Debug)]
pub struct RetryBudget {
    own: Arc<Ledger>,
    family: Arc<Family>,
}

#[derive(Debug)]
struct Family {
    terms: Terms,
    naming: Naming,
    by_key: Keyed<Ledger>,
}

impl RetryBudget {
    /// How many retries the budget would allow right now; `u64::MAX` while it is not enforced.
    ///
    /// Under `per_key` or `per_host`, ask [`for_key`](Self::for_key)'s budget.
    pub fn balance(&self) -> u64 {
        self.own.balance()
    }

    /// The budget of one key. Under `per_host` a key looks like `https://example.com`.
    pub fn for_key(&self, key: impl Display) -> Self {
        Self {
            own: self.ledger(Some(Key::of(key).as_str()), KeyKind::Custom),
            family: Arc::clone(&self.family),
        }
    }

    pub(crate) fn new(terms: Terms, naming: Naming, max_keys: usize) -> Self {
        let own = Arc::new(Ledger::new(terms, naming.source()));
        let family = Family { terms, naming, by_key: Keyed::new(max_keys) };
        Self { own, family: Arc::new(family) }
    }

    #[inline]
    pub(crate) fn ledger(&self, key: Option<&str>, kind: KeyKind) -> Arc<Ledger> {
        match key {
            Some(key) => self.family.by_key.get_or_create(key, || {
                Ledger::new(self.family.terms, self.family.naming.keyed_source(key, kind))
            }),
            None => Arc::clone(&self.own),
        }
    }
}

#[doc(hidden)]
impl Budget for RetryBudget {
    fn account(self) -> Arc<dyn Account> {
        self.own
    }
}
