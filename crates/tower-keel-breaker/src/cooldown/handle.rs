//! A cooldown's keys, and the handles to them.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
    time::Duration,
};

use tower_keel_core::internal::{
    fleet::Sharing,
    key::{Key, KeyKind},
    keyed::Keyed,
    sync::{AtomicBool, Ordering::Relaxed},
    telemetry::Naming,
};

use super::hold::{Hold, Settings};

pub(super) struct Holds {
    pub(super) setup: Setup,
    unkeyed: Arc<Hold>,
    is_unkeyed_used: AtomicBool,
    keyed: Keyed<Hold>,
}

/// The settings that a layer's state is made for.
#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub(super) naming: Naming,
    pub(super) max_keys: usize,
    pub(super) each_key: Settings,
    pub(super) sharing: Option<Sharing>,
}

impl Setup {
    fn hold(&self, key: Option<&str>, kind: KeyKind) -> Hold {
        let link = self.sharing.as_ref().map(|sharing| sharing.link("cooldown", key));
        Hold::new(self.naming.keyed_source(key.unwrap_or_default(), kind), self.each_key, link)
    }
}

impl Holds {
    pub(super) fn new(setup: Setup) -> Arc<Self> {
        Arc::new(Self {
            unkeyed: Arc::new(setup.hold(None, KeyKind::None)),
            is_unkeyed_used: AtomicBool::new(false),
            keyed: Keyed::new(setup.max_keys),
            setup,
        })
    }

    /// Takes over the keys of `old`, which had other settings.
    pub(super) fn take_over(&self, old: &CooldownHandle) {
        for (name, hold) in old.0.all() {
            self.get(name.map(Key::of), hold.source.kind()).take_over(&hold);
        }
    }

    #[inline]
    pub(super) fn get(&self, key: Option<Key>, kind: KeyKind) -> Arc<Hold> {
        let Some(key) = key else {
            if !self.is_unkeyed_used.load(Relaxed) {
                self.is_unkeyed_used.store(true, Relaxed);
            }
            return Arc::clone(&self.unkeyed);
        };
        self.keyed.get_or_create(key.as_str(), || self.setup.hold(Some(key.as_str()), kind))
    }

    fn all(&self) -> impl Iterator<Item = (Option<Arc<str>>, Arc<Hold>)> {
        let unkeyed = self.is_unkeyed_used.load(Relaxed).then(|| (None, Arc::clone(&self.unkeyed)));
        self.keyed.entries().into_iter().map(|(name, hold)| (Some(name), hold)).chain(unkeyed)
    }
}

impl fmt::Debug for Holds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.setup.fmt(f)
    }
}

/// Shows what a [`CooldownLayer`](crate::CooldownLayer) is holding back, and clears its pauses.
///
/// ```
/// use tower_keel::{AnyError, CooldownLayer};
///
/// let layer = CooldownLayer::new(AnyError).learn_rate();
/// for key in layer.handle().keys() {
///     println!("{:?}: {:?} a second, {} waiting", key.name(), key.rate(), key.waiting());
///     key.clear_pause();
/// }
/// ```
#[derive(Clone, Debug)]
pub struct CooldownHandle(pub(super) Arc<Holds>);

/// For the presets and the config files.
#[doc(hidden)]
impl CooldownHandle {
    pub fn name(&self) -> &Arc<str> {
        self.0.setup.naming.name()
    }

    /// Drops the pauses of a member that has left.
    pub fn forget(&self, member: &str) {
        self.0.keyed.remove_member(member);
    }
}

impl CooldownHandle {
    /// The keys that have had a call and are not forgotten, sorted by name.
    pub fn keys(&self) -> Vec<CooldownKey> {
        let key = |(name, hold): (Option<_>, Arc<Hold>)| CooldownKey {
            name: name.map(|name| shown(name, hold.source.kind())),
            hold,
        };
        let mut keys: Vec<_> = self.0.all().map(key).collect();
        keys.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        keys
    }
}

/// A credential's digest is the same in every process, so it could be checked against a guess. The one
/// that is shown is keyed at random.
fn shown(key: Arc<str>, kind: KeyKind) -> Arc<str> {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let has_digest =
        kind == KeyKind::Model || kind == KeyKind::Member && key.matches('?').count() > 1;
    match key.rsplit_once('?').filter(|_| has_digest) {
        Some((start, digest)) => format!("{start}?{:016x}", SEED.hash_one(digest)).into(),
        None => key,
    }
}

/// One key of a [`CooldownHandle`]. Its methods read the present state.
#[derive(Clone)]
pub struct CooldownKey {
    name: Option<Arc<str>>,
    hold: Arc<Hold>,
}

impl CooldownKey {
    /// `None` for the calls that have no key.
    ///
    /// With [`per_model`](crate::CooldownLayer::per_model) it is like
    /// `https://api.openai.com/v1/responses[gpt-5]?3f9a…`, which ends in a digest of the credential.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The time until the next call may go, by what the server has said. `None` if one may now.
    pub fn pause(&self) -> Option<Duration> {
        let wait = self.hold.step(|turns, moment| turns.due(None, moment.now, 0) - moment.now);
        Some(wait).filter(|wait| !wait.is_zero())
    }

    /// How many calls it lets through in a second: the lower of the given and the learned rate. With a
    /// [cost](crate::CooldownLayer::cost), the given rate is in its units. In a fleet it is this
    /// process's share.
    pub fn rate(&self) -> Option<f64> {
        self.hold.step(|turns, _| self.hold.rate(turns))
    }

    /// How many calls are being held back.
    pub fn waiting(&self) -> usize {
        self.hold.step(|turns, _| turns.waiters())
    }

    /// Ends the pause and forgets the learned rate, as after an upgrade of the plan. Those who wait go
    /// at once, or at the given rate. The other processes of a fleet keep theirs.
    pub fn clear_pause(&self) {
        self.hold.reschedule(|turns, _| {
            turns.pause.clear();
            turns.pace.forget();
            turns.member.iter_mut().for_each(|member| member.cleared());
        });
        self.hold.cleared.wake_all();
    }
}

// The name may be a credential, if the user keys by one.
impl fmt::Debug for CooldownKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CooldownKey")
            .field("pause", &self.pause())
            .field("rate", &self.rate())
            .field("waiting", &self.waiting())
            .finish_non_exhaustive()
    }
}
