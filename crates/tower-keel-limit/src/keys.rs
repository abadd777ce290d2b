//! A cooldown's table of limiters.

use std::{fmt, sync::Arc};

use tower_keel_core::internal::{
    key::Key,
    keyed::Keyed,
    sync::{AtomicBool, Mutex, Ordering::Relaxed, lock},
};

use crate::{
    limiter::{Limiter, Settings},
    neighbours::Backends,
};

/// Among this many keys, a new one may be of a kind that never repeats, such as a token that is signed for one call.
const MANY_KEYS: usize = 32;
/// It has shown otherwise after this many attempts.
const REPEATED: u64 = 16;

pub(crate) struct Limiters {
    settings: Mutex<Arc<Settings>>,
    unkeyed: Arc<Limiter>,
    is_unkeyed_used: AtomicBool,
    pub(crate) keyed: Keyed<Limiter>,
    pub(crate) backends: Backends<Limiter>,
}

impl Limiters {
    pub(crate) fn new(settings: Settings, max_keys: usize) -> Arc<Self> {
        let settings = Arc::new(settings);
        Arc::new(Self {
            unkeyed: Arc::new(Limiter::new(None, &settings)),
            is_unkeyed_used: AtomicBool::new(false),
            keyed: Keyed::new(max_keys),
            backends: Backends::new(),
            settings: Mutex::new(settings),
        })
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&lock(&self.settings))
    }

    pub(crate) fn reconfigure(&self, like: &Self) {
        self.keyed.set_limit(like.keyed.limit());
        let settings = like.settings();
        if settings != self.settings() {
            // Set first, so that a key made meanwhile either starts with them or is listed below.
            *lock(&self.settings) = Arc::clone(&settings);
            self.keyed.all().iter().chain([&self.unkeyed]).for_each(|it| it.reconfigure(&settings));
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: Option<Key>) -> Arc<Limiter> {
        let Some(key) = key else {
            if !self.is_unkeyed_used.load(Relaxed) {
                self.is_unkeyed_used.store(true, Relaxed);
            }
            return Arc::clone(&self.unkeyed);
        };
        self.keyed.get_or_create(key.as_str(), || Limiter::new(Some(&key), &self.settings()))
    }

    /// Whether an attempt is to go by its host's state, since nothing could be learned of its own key's `limiter`.
    #[inline]
    pub(crate) fn is_too_new(&self, limiter: &Limiter) -> bool {
        limiter.uses.load(Relaxed) < REPEATED
            && limiter.uses.fetch_add(1, Relaxed) < REPEATED
            && self.keyed.count() > MANY_KEYS
            && self.settings().rate.is_none()
    }

    /// Those that have had a call.
    pub(crate) fn all(&self) -> impl Iterator<Item = Arc<Limiter>> {
        let unkeyed = self.is_unkeyed_used.load(Relaxed).then(|| Arc::clone(&self.unkeyed));
        self.keyed.all().into_iter().chain(unkeyed)
    }
}

impl fmt::Debug for Limiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings().fmt(f)
    }
}
