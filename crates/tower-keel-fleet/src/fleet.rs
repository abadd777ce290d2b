use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
};

use tower_keel_core::{
    ConfigError,
    internal::sync::{Mutex, lock},
};

use crate::internal::{census::Census, exchanger::Exchanger, store::Store};

/// This process's place among those that share retry budgets and rate limits through a store.
///
/// `redis::RedisStore` makes one, and so does `tower-keel-sim`'s `MemoryStore`. Pass it, with a name, to
/// the `shared` method of a ratio budget, a cooldown or a preset.
///
/// A background task keeps a view of the other processes, and ends with the last clone of this and the last
/// layer that uses it. A cooldown's first calls wait up to 250 ms for that view, and no others wait for the store.
#[derive(Clone)]
pub struct Fleet {
    exchanger: Arc<Exchanger>,
    censuses: Arc<Mutex<HashMap<Box<str>, Weak<Census>>>>,
}

/// Joins the fleet that uses `store`, counting on so many `processes` until the store has told better.
pub fn join(store: impl Store, processes: u32) -> Result<Fleet, ConfigError> {
    ConfigError::if_none("processes", processes.into())?;
    let exchanger = Arc::new(Exchanger::new(Arc::new(store), processes.into()));
    Ok(Fleet { exchanger, censuses: Arc::default() })
}

impl Fleet {
    pub(crate) fn census(&self, name: &str) -> Arc<Census> {
        let mut censuses = lock(&self.censuses);
        if let Some(census) = censuses.get(name).and_then(Weak::upgrade) {
            return census;
        }
        if censuses.len() == censuses.capacity() {
            censuses.retain(|_, census| census.strong_count() > 0);
        }
        let census = Arc::new(Census::new(Arc::clone(&self.exchanger), name));
        censuses.insert(name.into(), Arc::downgrade(&census));
        census
    }
}

// The store's address may hold a password.
impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").finish_non_exhaustive()
    }
}
