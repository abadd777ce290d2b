use std::{
    cell::Cell,
    fmt::{Display, Write},
    mem,
    sync::Arc,
};

use crate::{internal::digest::digest, protocol::Host};

/// The text of a key, in a buffer that the thread uses again, so a lookup allocates nothing.
#[derive(Debug)]
pub struct Key {
    text: String,
    pub kind: KeyKind,
}

/// What a key is made of, which decides how much of it may be logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Host,
    /// A host, which is logged, and then a path, a model and a credential's digest.
    Model,
    /// The name of a failover's member, which is logged. Any more comes after a `?`.
    Member(Arc<str>),
    /// The user's, which could be a credential.
    Custom,
}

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
    pub fn of(value: impl Display, kind: KeyKind) -> Self {
        // A string takes whatever it is given. If a `Display` fails, the key is what it wrote.
        Self::empty(kind).with(|text| _ = write!(text, "{value}"))
    }

    /// Of a failover's member, by its `name`.
    pub fn of_member(name: &Arc<str>) -> Self {
        Self::of(name, KeyKind::Member(Arc::clone(name)))
    }

    #[inline]
    pub fn of_host(host: Host<'_>) -> Self {
        Self::empty(KeyKind::Host).with(|text| host.write_key(text))
    }

    #[inline]
    pub fn empty(kind: KeyKind) -> Self {
        Self { text: BUFFER.try_with(Cell::take).unwrap_or_default(), kind }
    }

    /// This key, divided further by what `write` adds to it.
    #[inline]
    pub fn with(mut self, write: impl FnOnce(&mut String)) -> Self {
        write(&mut self.text);
        if self.text.len() > MAX_LENGTH {
            self.shorten();
        }
        self
    }

    #[cold]
    fn shorten(&mut self) {
        let hash = digest([self.text.as_bytes()]);
        let cut = (0..=MAX_LENGTH - HASH_LENGTH).rfind(|&at| self.text.is_char_boundary(at));
        self.text.truncate(cut.unwrap_or(0));
        _ = write!(self.text, "#{hash:016x}");
    }

    /// The text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Host<'_> {
    /// Writes its key into the empty `text`.
    #[inline]
    pub(crate) fn write_key(self, text: &mut String) {
        text.push_str(self.scheme);
        text.push_str("://");
        text.push_str(self.name);
        if !self.is_lowercase {
            text.make_ascii_lowercase();
        }
        self.port.inspect(|port| _ = write!(text, ":{port}"));
    }
}

impl Drop for Key {
    #[inline]
    fn drop(&mut self) {
        if self.text.capacity() <= MAX_BUFFER {
            self.text.clear();
            let _ = BUFFER.try_with(|buffer| buffer.set(mem::take(&mut self.text)));
        }
    }
}
