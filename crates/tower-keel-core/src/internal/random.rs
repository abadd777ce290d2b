//! The source of jitter.

use std::{
    cell::Cell,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::internal::{
    sync::{Mutex, lock},
    time::scale,
};

/// One stream of random numbers for all clones of a layer.
///
/// It is not `Clone`, since copies of a generator would all draw the same jitter.
/// Only failures draw from it, so its lock is off the path of a healthy call.
#[derive(Debug)]
pub struct Random(Option<Mutex<Xoshiro256PlusPlus>>);

impl Random {
    /// A stream that starts from `seed`, or from the ambient seed, or from the process's entropy.
    pub fn new(seed: Option<u64>) -> Self {
        let seed =
            seed.or_else(next_ambient_seed).unwrap_or_else(|| RandomState::new().hash_one(()));
        Self(Some(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed))))
    }

    /// Starts over from `seed`, if there is one.
    pub fn reseed(&self, seed: Option<u64>) {
        if let Some((stream, seed)) = self.0.as_ref().zip(seed) {
            *lock(stream) = Xoshiro256PlusPlus::seed_from_u64(seed);
        }
    }

    /// Draws from the calling thread's stream, for a value that the whole process shares.
    pub fn per_thread() -> Self {
        Self(None)
    }

    /// A uniform draw from `low..=high`; `low` if that range is empty.
    pub fn between(&self, low: Duration, high: Duration) -> Duration {
        let width = high.saturating_sub(low);
        low + scale(width, self.share()).min(width)
    }

    /// A uniform draw from `0.0..1.0`.
    pub fn share(&self) -> f64 {
        match &self.0 {
            Some(stream) => lock(stream).random(),
            None => THREAD_STREAM.with(Self::share),
        }
    }
}

thread_local! {
    static THREAD_STREAM: Random = Random::new(None);
    static AMBIENT_SEED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Seeds every stream that this thread makes from now on, so that a simulation is
/// repeatable with a stack that was given no seed.
pub fn seed_this_thread(seed: u64) {
    AMBIENT_SEED.set(Some(seed));
}

fn next_ambient_seed() -> Option<u64> {
    let mut seeds = Xoshiro256PlusPlus::seed_from_u64(AMBIENT_SEED.get()?);
    AMBIENT_SEED.set(Some(seeds.random()));
    Some(seeds.random())
}
