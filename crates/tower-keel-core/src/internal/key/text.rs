use std::{
    cell::Cell,
    fmt::{Display, Write},
    mem,
};

use crate::internal::digest::digest;

/// The text of a key, in a buffer that the thread uses again, so a lookup allocates nothing.
#[derive(Debug)]
pub struct Key(String);

/// A longer key is cut, and ends in a hash of the whole, so that a table's size is bounded.
const MAX_LENGTH: usize = 256;
const HASH_LENGTH: usize = "#0123456789abcdef".len();
/// A larger buffer is not kept.
const MAX_BUFFER: usize = 4096;

thread_local! {
    static BUFFER: Cell<String> = const { Cell::new(String::new()) };
}

impl Key {
    /// The key that `value` displays as.
    pub fn of(value: impl Display) -> Self {
        // A string takes whatever it is given. If a `Display` fails, the key is what it wrote.
        Self::written_by(|text| _ = write!(text, "{value}"))
    }

    #[inline]
    pub(super) fn written_by(write: impl FnOnce(&mut String)) -> Self {
        let mut key = Self(BUFFER.try_with(Cell::take).unwrap_or_default());
        write(&mut key.0);
        if key.0.len() > MAX_LENGTH {
            key.shorten();
        }
        key
    }

    #[cold]
    fn shorten(&mut self) {
        let hash = digest([self.0.as_bytes()]);
        let cut = (0..=MAX_LENGTH - HASH_LENGTH).rfind(|&at| self.0.is_char_boundary(at));
        self.0.truncate(cut.unwrap_or(0));
        _ = write!(self.0, "#{hash:016x}");
    }

    /// The text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Drop for Key {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() <= MAX_BUFFER {
            self.0.clear();
            let _ = BUFFER.try_with(|buffer| buffer.set(mem::take(&mut self.0)));
        }
    }
}
