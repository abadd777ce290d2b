//! A layer's state for each key, and for the calls that have none.

use std::sync::Arc;

use tower_keel_core::{
    internal::{
        key::{Key, KeyOf},
        keyed::{Evict, Keyed},
        sync::{AtomicBool, Ordering::Relaxed},
    },
    protocol::Target,
};

/// The key that the layer was given, or by default the request's host.
#[inline]
pub(crate) fn backend_of<Req>(
    protocol: &impl Target<Req>,
    key: &impl KeyOf<Req>,
    request: &Req,
) -> Option<Key> {
    if key.follows_backend() {
        protocol.host(request).map(Key::of_host)
    } else {
        key.key_of(request)
    }
}

pub(crate) struct Table<T> {
    unkeyed: Arc<T>,
    is_unkeyed_used: AtomicBool,
    pub(crate) keyed: Keyed<T>,
}

impl<T: Evict> Table<T> {
    pub(crate) fn new(unkeyed: T, max_keys: usize) -> Self {
        Self {
            unkeyed: Arc::new(unkeyed),
            is_unkeyed_used: AtomicBool::new(false),
            keyed: Keyed::new(max_keys),
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: Option<Key>, new: impl FnOnce(&Key) -> T) -> Arc<T> {
        let Some(key) = key else {
            if !self.is_unkeyed_used.load(Relaxed) {
                self.is_unkeyed_used.store(true, Relaxed);
            }
            return Arc::clone(&self.unkeyed);
        };
        self.keyed.get_or_create(key.as_str(), || new(&key))
    }

    pub(crate) fn for_each(&self, change: impl FnMut(&Arc<T>)) {
        self.keyed.all().iter().chain([&self.unkeyed]).for_each(change);
    }

    /// Those that have had a call.
    pub(crate) fn used(&self) -> impl Iterator<Item = Arc<T>> {
        let unkeyed = self.is_unkeyed_used.load(Relaxed).then(|| Arc::clone(&self.unkeyed));
        self.keyed.all().into_iter().chain(unkeyed)
    }
}
