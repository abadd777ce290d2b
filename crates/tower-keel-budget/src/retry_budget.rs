use std::{fmt::Display, mem, sync::Arc};

use tower_keel_core::internal::{
    budget::{Account, Budget},
    key::{Key, KeyKind},
    keyed::{Evict, Keyed, Worth},
    sync::{Mutex, lock},
    time::Instant,
};
use tower_keel_fleet::internal::Sharing;

use crate::account::{Balance, Settings, Terms};

/// A limit on retries, shared by its clones.
///
/// | Kind | Funded by | Suits |
/// |---|---|---|
/// | [`ratio`](Self::ratio) | first attempts in a rolling window | most clients; the default |
/// | [`token_bucket`](Self::token_bucket) | successes | matching gRPC's or an AWS SDK's behaviour |
///
#[doc = include_str!("../reference/budget.md")]
#[derive(Clone, Debug)]
pub struct RetryBudget {
    own: Arc<Balance>,
    is_of_one_key: bool,
    family: Arc<Family>,
}

#[derive(Debug)]
struct Family {
    settings: Mutex<Settings>,
    by_key: Keyed<Balance>,
}

impl RetryBudget {
    /// How many retries the budget would allow right now; `u64::MAX` while it is not enforced.
    ///
    /// It is the lowest of any host or key, and [`for_key`](Self::for_key) has
    /// each one's.
    pub fn balance(&self) -> u64 {
        let keyed = self.keyed().iter().map(|(_, account)| account.balance()).min();
        // The balance for requests with no key gets no deposits where all have one.
        match keyed {
            Some(lowest) if self.own.worth(Instant::now()) == Worth::Healthy => lowest,
            lowest => self.own.balance().min(lowest.unwrap_or(u64::MAX)),
        }
    }

    /// Forgets the retries that this process has paid, for every key.
    pub fn reset(&self) {
        self.own.reset();
        self.keyed().iter().for_each(|(_, account)| account.reset());
    }

    /// The budget of one key. A host's key looks like `https://example.com`.
    pub fn for_key(&self, key: impl Display) -> Self {
        Self {
            own: self.balance_of(Some(Key::of(key, KeyKind::Custom))),
            is_of_one_key: true,
            family: Arc::clone(&self.family),
        }
    }

    pub(crate) fn new(settings: Settings, max_keys: usize) -> Self {
        let own = Arc::new(Balance::new(None, &settings));
        let family = Family { settings: Mutex::new(settings), by_key: Keyed::new(max_keys) };
        Self { own, is_of_one_key: false, family: Arc::new(family) }
    }

    fn settings(&self) -> Settings {
        lock(&self.family.settings).clone()
    }

    /// None, if this is the budget of one key.
    fn keyed(&self) -> Vec<(Arc<str>, Arc<Balance>)> {
        if self.is_of_one_key { Vec::new() } else { self.family.by_key.entries() }
    }

    #[inline]
    pub(crate) fn balance_of(&self, key: Option<Key>) -> Arc<Balance> {
        let Some(key) = key else { return Arc::clone(&self.own) };
        self.family
            .by_key
            .get_or_create(key.as_str(), || Balance::new(Some(&key), &self.settings()))
    }
}

/// For tower-keel's `Stack`.
#[doc(hidden)]
impl RetryBudget {
    pub fn name(&self) -> Arc<str> {
        Arc::clone(self.settings().naming.name())
    }

    /// The budget of each key in their order, or else this one.
    pub fn accounts(&self) -> Vec<(Option<Arc<str>>, Self)> {
        let of_key = |(key, own)| {
            (Some(key), Self { own, is_of_one_key: true, family: Arc::clone(&self.family) })
        };
        let mut accounts: Vec<_> = self.keyed().into_iter().map(of_key).collect();
        accounts.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        if accounts.is_empty() { vec![(None, self.clone())] } else { accounts }
    }

    /// A new budget with these settings that is shared. `None` for a token bucket, which can't be.
    pub fn with_sharing(&self, sharing: &Sharing) -> Option<Self> {
        match self.settings() {
            Settings { terms: Terms::Bucket(_), .. } => None,
            Settings { sharing: Some(_), .. } => Some(self.clone()),
            settings => {
                let settings = Settings { sharing: Some(sharing.clone()), ..settings };
                Some(Self::new(settings, self.family.by_key.limit()))
            }
        }
    }

    /// Takes the settings of `like`, and keeps its own balances. One of the other kind starts afresh.
    pub fn reconfigure(&mut self, like: &Self) {
        let (old, new) = (self.settings(), like.settings());
        if mem::discriminant(&old.terms) != mem::discriminant(&new.terms) {
            return self.clone_from(like);
        }
        self.family.by_key.set_limit(like.family.by_key.limit());
        self.apply(old, new);
    }

    /// Gives it the name `to`, if its name is `from`.
    pub fn rename(&self, from: &str, to: &str) {
        let mut new = self.settings();
        if **new.naming.name() == *from {
            new.naming.set_name(to);
            self.apply(self.settings(), new);
        }
    }

    fn apply(&self, old: Settings, new: Settings) {
        if old != new {
            // Set first, so that a key made meanwhile either starts with them or is listed below.
            lock(&self.family.settings).clone_from(&new);
            self.family
                .by_key
                .all()
                .iter()
                .chain([&self.own])
                .for_each(|it| it.reconfigure(&old, &new));
        }
    }
}

impl Budget for RetryBudget {
    fn account(&self, backend: Option<Key>) -> Arc<dyn Account> {
        self.balance_of(backend.filter(|_| !self.is_of_one_key))
    }
}
