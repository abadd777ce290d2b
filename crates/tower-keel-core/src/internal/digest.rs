//! A digest that is the same in every process and release, since a fleet's keys are made of it.

use std::hash::Hasher;

use siphasher::sip::SipHasher24;

/// Each of the `parts` is hashed after its length.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = SipHasher24::new();
    for part in parts {
        hasher.write(&(part.len() as u64).to_le_bytes());
        hasher.write(part);
    }
    hasher.finish()
}
