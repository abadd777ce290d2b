//! The keys of one backend. Two models or credentials may share a limit, and then the busier takes all the room.
//! So a call that gets nowhere under its own key takes its turns under the one that does.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tower_keel_core::internal::sync::{Mutex, Ordering::Relaxed, lock};

use crate::limiter::Limiter;

/// The key of a backend that last had a call accepted at a learned rate.
pub(crate) type Paced = Arc<Mutex<Weak<Limiter>>>;

#[derive(Default)]
pub(crate) struct Backends(Mutex<HashMap<String, Paced>>);

impl Backends {
    pub(crate) fn get(&self, name: &str) -> Paced {
        let mut backends = lock(&self.0);
        if backends.len() == backends.capacity() {
            backends.retain(|_, paced| Arc::strong_count(paced) > 1);
        }
        Arc::clone(backends.entry(name.to_owned()).or_default())
    }
}

impl Limiter {
    pub(crate) fn note_paced(self: &Arc<Self>) {
        self.backend.get().inspect(|paced| *lock(paced) = Arc::downgrade(self));
    }

    /// Another key of its backend that keeps to a learned rate.
    pub(crate) fn paced_neighbour(self: &Arc<Self>) -> Option<Arc<Self>> {
        let paced = lock(self.backend.get()?).upgrade();
        paced.filter(|it| it.is_pacing.load(Relaxed) && !Arc::ptr_eq(it, self))
    }
}
