//! The locks and atomics of shared state. Under `--cfg keel_loom` they are loom's, which
//! lets it check the real code.

#[cfg(not(all(keel_loom, feature = "_loom")))]
use std::sync as primitives;
use std::sync::PoisonError;

pub use arc_swap::ArcSwap;
#[cfg(all(keel_loom, feature = "_loom"))]
use loom::sync as primitives;
pub use primitives::{
    Mutex, MutexGuard, RwLock, RwLockReadGuard,
    atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering},
};

/// Locks `mutex`, ignoring poison: one caller's panic must not fail the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
