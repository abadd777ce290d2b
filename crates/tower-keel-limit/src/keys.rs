//! A cooldown's table of limiters.

use std::{fmt, sync::Arc};

use tower_keel_core::internal::{
    key::Key,
    sync::{AtomicBool, Mutex, Ordering::Relaxed, lock},
};

use crate::{limiter::Limiter, neighbours::Backends, state::Settings, table::Table};

/// Among this many keys, a new one may be of a kind that never repeats, such as a token that is signed for one call.
const MANY_KEYS: usize = 32;
/// It has shown otherwise after this many attempts.
const REPEATED: u64 = 16;

pub(crate) struct Limiters {
    settings: Mutex<Arc<Settings>>,
    /// Mirrors the settings, since a request's tokens take time to count.
    counts_tokens: AtomicBool,
    pub(crate) table: Table<Limiter>,
    pub(crate) backends: Backends<Limiter>,
}

impl Limiters {
    pub(crate) fn new(settings: Settings, max_keys: usize) -> Arc<Self> {
        let settings = Arc::new(settings);
        Arc::new(Self {
            table: Table::new(Limiter::new(None, &settings), max_keys),
            backends: Backends::new(),
            counts_tokens: AtomicBool::new(settings.token_rate.is_some()),
            settings: Mutex::new(settings),
        })
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&lock(&self.settings))
    }

    pub(crate) fn reconfigure(&self, like: &Self) {
        self.table.keyed.set_limit(like.table.keyed.limit());
        let settings = like.settings();
        if settings != self.settings() {
            // Set first, so that a key made meanwhile either starts with them or is listed below.
            *lock(&self.settings) = Arc::clone(&settings);
            self.counts_tokens.store(settings.token_rate.is_some(), Relaxed);
            self.table.for_each(|it| it.reconfigure(&settings));
        }
    }

    #[inline]
    pub(crate) fn counts_tokens(&self) -> bool {
        self.counts_tokens.load(Relaxed)
    }

    #[inline]
    pub(crate) fn get(&self, key: Option<Key>) -> Arc<Limiter> {
        self.table.get(key, |key| Limiter::new(Some(key), &self.settings()))
    }

    /// Whether an attempt is to go by its host's state, since nothing could be learned of its own key's `limiter`.
    #[inline]
    pub(crate) fn is_too_new(&self, limiter: &Limiter) -> bool {
        limiter.uses.load(Relaxed) < REPEATED
            && limiter.uses.fetch_add(1, Relaxed) < REPEATED
            && self.table.keyed.count() > MANY_KEYS
            && !self.settings().has_given_rate()
    }
}

impl fmt::Debug for Limiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings().fmt(f)
    }
}
