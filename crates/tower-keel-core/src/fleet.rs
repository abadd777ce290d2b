use std::{fmt, sync::Arc};

use crate::internal::fleet::Membership;

/// This process's place among those that share retry budgets and rate limits through a store.
///
/// `redis::RedisStore` makes one, and so does `tower-keel-sim`'s `MemoryStore`. Pass it, with a name, to
/// the `shared` method of a ratio budget, a cooldown or a preset.
///
/// No call waits for the store. A background task keeps a view of the other processes, and ends with the
/// last clone of this and the last layer that uses it.
#[derive(Clone)]
pub struct Fleet(pub(crate) Arc<Membership>);

// The store's address may hold a password.
impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").finish_non_exhaustive()
    }
}
