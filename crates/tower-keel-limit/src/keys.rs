//! A cooldown's table of limiters.

use std::{
    fmt::{self, Write},
    sync::Arc,
    time::Duration,
};

use tower_keel_core::internal::{
    key::{Key, KeyKind},
    keyed::Keyed,
    sync::{AtomicBool, AtomicU64, Mutex, Ordering::Relaxed, lock},
    time::Instant,
};

use crate::{
    cooldown::guess::Lane, limiter::Limiter, neighbours::Backends, state::Settings, table::Table,
};

/// Among this many keys, a new one may be of a kind that never repeats, such as a token that is signed for one call.
const MANY_KEYS: usize = 32;
/// It has shown otherwise after this many attempts.
pub(crate) const REPEATED: u64 = 16;

/// A key that has sent nothing for this long is out of use. Until then, a neighbour may still go by its rate.
const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub(crate) struct Limiters {
    settings: Mutex<Arc<Settings>>,
    /// Mirrors the settings, since a request's tokens take time to count.
    counts_tokens: AtomicBool,
    /// Also a mirror: each call is charged to a given rate, or counted for a fleet.
    is_charging: AtomicBool,
    /// How many keys have a queue, a pause or a learned rate.
    holders: Arc<AtomicU64>,
    last_sweep: Mutex<Instant>,
    pub(crate) table: Table<Limiter>,
    pub(crate) lanes: Keyed<Lane>,
    pub(crate) backends: Backends<Limiter>,
}

impl Limiters {
    pub(crate) fn new(settings: Settings, max_keys: usize) -> Arc<Self> {
        let (settings, holders) = (Arc::new(settings), Arc::new(AtomicU64::new(0)));
        Arc::new(Self {
            table: Table::new(Limiter::new(None, &settings, &holders), max_keys),
            lanes: Keyed::new(max_keys),
            is_charging: AtomicBool::new(settings.is_charging()),
            holders,
            last_sweep: Mutex::new(Instant::now()),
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
        self.lanes.set_limit(like.lanes.limit());
        let settings = like.settings();
        if settings != self.settings() {
            // Set first, so that a key made meanwhile either starts with them or is listed below.
            *lock(&self.settings) = Arc::clone(&settings);
            self.counts_tokens.store(settings.token_rate.is_some(), Relaxed);
            self.is_charging.store(settings.is_charging(), Relaxed);
            self.table.for_each(|it| it.reconfigure(&settings));
        }
    }

    #[inline]
    pub(crate) fn counts_tokens(&self) -> bool {
        self.counts_tokens.load(Relaxed)
    }

    /// Whether a call would go at once under any key.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_charging.load(Relaxed) && self.holders.load(Relaxed) == 0
    }

    /// Now and then, has the keys that get no more calls notice that their pause or their rate is over.
    pub(crate) fn sweep(&self) {
        if self.is_charging.load(Relaxed) || self.is_idle() {
            return;
        }
        let (mut last, now) = (lock(&self.last_sweep), Instant::now());
        if now - *last >= SWEEP_EVERY {
            *last = now;
            drop(last);
            self.table.for_each(|it| {
                if it.is_holding.load(Relaxed) && it.last_sent() + SWEEP_EVERY <= now {
                    it.step(|_, _| ())
                }
            });
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: Option<Key>) -> Arc<Limiter> {
        self.table.get(key, |key| Limiter::new(Some(key), &self.settings(), &self.holders))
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

/// A fleet's store has a digest of this text, so processes of all releases must agree on it.
pub(crate) fn key_of_model(mut backend: Key, kind: &str, credential: Option<u64>) -> Key {
    let is_member = matches!(backend.kind, KeyKind::Member(_));
    if !is_member {
        backend.kind = KeyKind::Model;
    }
    backend.with(|text| {
        text.extend(is_member.then_some('?'));
        text.push_str(kind);
        credential.inspect(|digest| _ = write!(text, "?{digest:016x}"));
    })
}

impl fmt::Debug for Limiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings().fmt(f)
    }
}
