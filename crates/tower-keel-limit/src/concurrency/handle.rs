//! Watching a limit on concurrency.

use std::{fmt, sync::Arc};

use tower_keel_core::Priority;

use super::{limiter::Limiter, limiters::Limiters};

/// Shows what a [`ConcurrencyLayer`](crate::ConcurrencyLayer) lets through, holds back and sheds.
///
/// ```
/// use tower_keel::{AnyError, ConcurrencyLayer, Priority};
///
/// let layer = ConcurrencyLayer::new(AnyError);
/// for key in layer.handle().keys() {
///     println!("limit {:?}, {} of low priority shed", key.limit(), key.shed(Priority::Low));
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ConcurrencyHandle(pub(super) Arc<Limiters>);

impl ConcurrencyHandle {
    /// The layer's name.
    pub fn name(&self) -> Arc<str> {
        Arc::clone(self.0.naming.name())
    }

    /// The keys that have had a call and are not forgotten, sorted by name. A server has one, by default.
    pub fn keys(&self) -> Vec<ConcurrencyKey> {
        let mut keys: Vec<_> = self.0.table.used().map(ConcurrencyKey).collect();
        keys.sort_unstable_by(|a, b| a.name().cmp(&b.name()));
        keys
    }
}

/// One key of a [`ConcurrencyHandle`]. Its methods read the present state.
#[derive(Clone)]
pub struct ConcurrencyKey(Arc<Limiter>);

impl ConcurrencyKey {
    /// `None` for the calls that have no key.
    pub fn name(&self) -> Option<&str> {
        self.0.source.key().map(|key| &**key)
    }

    /// The lower of the [`max`](crate::ConcurrencyLayer::max) and the limit that has been found.
    pub fn limit(&self) -> Option<usize> {
        self.0.step(|state, _| state.queue.gate.limit())
    }

    /// How many calls hold a permit.
    pub fn in_flight(&self, priority: Priority) -> usize {
        self.0.step(|state, _| state.queue.gate.in_flight[priority as usize])
    }

    /// How many calls wait for one.
    pub fn waiting(&self, priority: Priority) -> usize {
        self.0.step(|state, _| state.waiting[priority as usize])
    }

    /// How many calls have been shed so far.
    pub fn shed(&self, priority: Priority) -> u64 {
        self.0.step(|state, _| state.shed[priority as usize])
    }
}

// The name may be a credential, if the user keys by one.
impl fmt::Debug for ConcurrencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConcurrencyKey").field("limit", &self.limit()).finish_non_exhaustive()
    }
}
