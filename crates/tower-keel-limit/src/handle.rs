//! Watching a cooldown, and clearing its pauses.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
    time::Duration,
};

use tower_keel_core::internal::{key::KeyKind, telemetry::Source};

use crate::{cost::Cost, keys::Limiters, limiter::Limiter, queue::Gate};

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
pub struct CooldownHandle(pub(crate) Arc<Limiters>);

impl CooldownHandle {
    /// The layer's name.
    pub fn name(&self) -> Arc<str> {
        Arc::clone(self.0.settings().naming.name())
    }

    /// The keys that have had a call and are not forgotten, sorted by name.
    pub fn keys(&self) -> Vec<CooldownKey> {
        let key = |limiter: Arc<Limiter>| CooldownKey { name: shown(&limiter.source()), limiter };
        let mut keys: Vec<_> = self.0.table.used().map(key).collect();
        keys.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        keys
    }
}

/// A credential's digest is the same in every process, so it could be checked against a guess. The one
/// that is shown is keyed at random.
fn shown(source: &Source) -> Option<Arc<str>> {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let key = source.key()?;
    let has_digest = match source.kind()? {
        KeyKind::Member(name) => {
            key.get(name.len()..).is_some_and(|rest| rest.matches('?').count() > 1)
        }
        kind => *kind == KeyKind::Model,
    };
    Some(match key.rsplit_once('?').filter(|_| has_digest) {
        Some((start, digest)) => format!("{start}?{:016x}", SEED.hash_one(digest)).into(),
        None => Arc::clone(key),
    })
}

/// One key of a [`CooldownHandle`]. Its methods read the present state.
#[derive(Clone)]
pub struct CooldownKey {
    name: Option<Arc<str>>,
    limiter: Arc<Limiter>,
}

impl CooldownKey {
    /// `None` for the calls that have no key.
    ///
    /// With [`per_model`](crate::CooldownLayer::per_model) it is like
    /// `https://api.openai.com/v1/responses[gpt-5]?3f9a…`, which ends in a digest of the credential.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The time until any call may go, by what the server has said. `None` if all may now.
    pub fn pause(&self) -> Option<Duration> {
        let wait = self.limiter.step(|state, now| {
            state.queue.gate.learner.opens(state.pauses.end(now).unwrap_or(now), Cost::ONE_CALL)
                - now
        });
        Some(wait).filter(|wait| !wait.is_zero())
    }

    /// How many calls it lets through in a second: the lower of the given and the learned rate. With a
    /// [cost](crate::CooldownLayer::cost), the given rate is in its units. In a fleet it is this
    /// process's share.
    pub fn rate(&self) -> Option<f64> {
        self.limiter.step(|state, _| state.queue.gate.rate())
    }

    /// How many calls are being held back.
    pub fn waiting(&self) -> usize {
        self.limiter.step(|state, _| state.waiters())
    }

    /// Ends the pause and forgets the learned rate, as after an upgrade of the plan. Those who wait go
    /// at once, or at the given rate. The other processes of a fleet keep theirs.
    pub fn clear_pause(&self) {
        self.limiter.reschedule(|state, now| {
            state.pauses.clear(now);
            state.queue.gate.learner.forget();
            state.shared.iter_mut().for_each(|shared| shared.exchange.cleared());
        });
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
