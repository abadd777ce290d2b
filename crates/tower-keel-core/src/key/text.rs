use std::{cell::Cell, mem};

/// The text of a key, in a buffer that the thread uses again, so a lookup allocates nothing.
#[derive(Debug)]
pub struct Key(pub(super) String);

/// A larger buffer is not kept.
const MAX_BUFFER: usize = 4096;

thread_local! {
    static BUFFER: Cell<String> = const { Cell::new(String::new()) };
}

impl Key {
    #[inline]
    pub(super) fn new() -> Self {
        Self(BUFFER.try_with(Cell::take).unwrap_or_default())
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
