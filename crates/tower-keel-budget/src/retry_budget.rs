use std::{fmt::Display, sync::Arc};

use tower_keel_core::internal::{
    budget::{Account, Budget},
    fleet::Sharing,
    key::{Key, KeyKind},
    keyed::{Evict, Keyed, Worth},
    telemetry::Naming,
    time::Instant,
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
    sharing: Option<Sharing>,
    by_key: Keyed<Ledger>,
}

impl Family {
    fn ledger(&self, key: Option<&str>, kind: KeyKind) -> Ledger {
        let source = self.naming.keyed_source(key.unwrap_or_default(), kind);
        let link = self.sharing.as_ref().map(|sharing| sharing.link("budget", key));
        Ledger::new(self.terms, source, link)
    }
}

impl RetryBudget {
    /// How many retries the budget would allow right now; `u64::MAX` while it is not enforced.
    ///
    /// Under `per_key` or `per_host` it is the lowest of any key, and [`for_key`](Self::for_key) has
    /// each one's.
    pub fn balance(&self) -> u64 {
        let keyed = self.keyed().iter().map(|(_, ledger)| ledger.balance()).min();
        // The balance for requests with no key gets no deposits where all have one.
        match keyed {
            Some(lowest) if self.own.worth(Instant::now()) == Worth::Healthy => lowest,
            lowest => self.own.balance().min(lowest.unwrap_or(u64::MAX)),
        }
    }

    /// Forgets the retries that this process has paid, for every key.
    pub fn reset(&self) {
        self.own.reset();
        self.keyed().iter().for_each(|(_, ledger)| ledger.reset());
    }

    /// The budget of one key. Under `per_host` a key looks like `https://example.com`.
    pub fn for_key(&self, key: impl Display) -> Self {
        Self {
            own: self.ledger(Some(Key::of(key).as_str()), KeyKind::Custom),
            family: Arc::clone(&self.family),
        }
    }

    pub(crate) fn new(
        terms: Terms,
        naming: Naming,
        sharing: Option<Sharing>,
        max_keys: usize,
    ) -> Self {
        let family = Family { terms, naming, sharing, by_key: Keyed::new(max_keys) };
        Self { own: Arc::new(family.ledger(None, KeyKind::None)), family: Arc::new(family) }
    }

    /// None, if this is the budget of one key.
    fn keyed(&self) -> Vec<(Arc<str>, Arc<Ledger>)> {
        if self.own.source.kind() == KeyKind::None {
            self.family.by_key.entries()
        } else {
            Vec::new()
        }
    }

    #[inline]
    pub(crate) fn ledger(&self, key: Option<&str>, kind: KeyKind) -> Arc<Ledger> {
        match key {
            Some(key) => {
                self.family.by_key.get_or_create(key, || self.family.ledger(Some(key), kind))
            }
            None => Arc::clone(&self.own),
        }
    }
}

/// For the presets and the config files.
#[doc(hidden)]
impl RetryBudget {
    pub fn name(&self) -> &Arc<str> {
        self.family.naming.name()
    }

    /// The budget of each key in their order, or else this one.
    pub fn accounts(&self) -> Vec<(Option<Arc<str>>, Self)> {
        let of_key = |(key, own)| (Some(key), Self { own, family: Arc::clone(&self.family) });
        let mut accounts: Vec<_> = self.keyed().into_iter().map(of_key).collect();
        accounts.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        if accounts.is_empty() { vec![(None, self.clone())] } else { accounts }
    }

    /// A new budget with these settings that is shared. `None` for a token bucket, which can't be.
    pub fn with_sharing(&self, sharing: &Sharing) -> Option<Self> {
        let Family { terms, naming, sharing: own, by_key } = &*self.family;
        match (terms, own) {
            (Terms::Bucket(_), _) => None,
            (_, Some(_)) => Some(self.clone()),
            _ => Some(Self::new(*terms, naming.clone(), Some(sharing.clone()), by_key.limit())),
        }
    }

    /// A budget with these settings, and with the balances of `old` in place of its own.
    pub fn successor(&self, old: Option<&Self>) -> Self {
        let Family { terms, naming, sharing, by_key } = &*self.family;
        let new = Self::new(*terms, naming.clone(), sharing.clone(), by_key.limit());
        let Some(old) = old else { return new };
        new.own.take_over(&old.own);
        for (key, ledger) in old.keyed() {
            new.ledger(Some(&key), ledger.source.kind()).take_over(&ledger);
        }
        new
    }
}

#[doc(hidden)]
impl Budget for RetryBudget {
    fn account(self) -> Arc<dyn Account> {
        self.own
    }
}
