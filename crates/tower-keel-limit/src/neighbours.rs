//! The keys of one backend. Two models or credentials may share a limit, and then the busier takes all the room.
//! So a call that gets nowhere under its own key takes its turns under the one that does.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tower_keel_core::internal::sync::{Mutex, lock};

/// The key of a backend that last had a call accepted at a learned rate.
pub(crate) type Paced<Key> = Arc<Mutex<Weak<Key>>>;

pub(crate) struct Backends<Key>(Mutex<HashMap<String, Paced<Key>>>);

impl<Key> Backends<Key> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(HashMap::new()))
    }

    pub(crate) fn get(&self, name: &str) -> Paced<Key> {
        let mut backends = lock(&self.0);
        if backends.len() == backends.capacity() {
            backends.retain(|_, paced| Arc::strong_count(paced) > 1);
        }
        Arc::clone(
            backends.entry(name.to_owned()).or_insert_with(|| Arc::new(Mutex::new(Weak::new()))),
        )
    }
}
