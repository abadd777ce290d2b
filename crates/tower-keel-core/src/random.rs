//! The source of jitter.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Mutex,
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::{sync::lock, time::scale};

/// One stream of random numbers for all clones of a layer.
///
/// It is not `Clone`, since copies of a generator would all draw the same jitter.
/// Only failures draw from it, so its lock is off the path of a healthy call.
#[derive(Debug)]
pub struct Random(Mutex<Xoshiro256PlusPlus>);

impl Random {
    /// A stream that starts from `seed`, or else from the process's entropy.
    pub fn new(seed: Option<u64>) -> Self {
        let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Self(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)))
    }

    /// A uniform draw from `low..=high`; `low` if that range is empty.
    pub fn between(&self, low: Duration, high: Duration) -> Duration {
        let width = high.saturating_sub(low);
        let share: f64 = lock(&self.0).random();
        low + scale(width, share).min(width)
    }
}
