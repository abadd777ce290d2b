//! A digest that is the same in every process and release, since a fleet's keys are made of it.

use std::hash::Hasher;

/// SipHash-2-4 of `parts`, each after its length.
// The hasher that replaces it may change its algorithm with any version of Rust.
#[allow(deprecated)]
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = std::hash::SipHasher::new();
    for part in parts {
        hasher.write(&(part.len() as u64).to_le_bytes());
        hasher.write(part);
    }
    hasher.finish()
}
