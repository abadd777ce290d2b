//! A copy of a request's headers in one buffer.
//!
//! Cloning a `HeaderMap` counts a reference for each name and value, and dropping the clone does so again.
//! Copying their bytes is cheaper, and only a retry has to make headers of them.

use std::{fmt, iter};

use bytes::Buf;
use http::{HeaderMap, HeaderName, HeaderValue};

/// For each value: the lengths of its name and of itself, whether it is sensitive, the name, and the value.
pub struct FlatHeaders(Box<[u8]>);

const PREFIX: usize = 2 * size_of::<u64>() + 1;

struct Header<'a> {
    name: &'a [u8],
    value: &'a [u8],
    is_sensitive: bool,
}

impl FlatHeaders {
    /// Copies `headers`.
    pub fn of(headers: &HeaderMap) -> Self {
        let size = headers.iter().map(|(name, value)| PREFIX + name.as_str().len() + value.len());
        let mut bytes = Vec::with_capacity(size.sum());
        for (name, value) in headers {
            let (name, mut prefix) = (name.as_str().as_bytes(), [0; PREFIX]);
            prefix[..8].copy_from_slice(&(name.len() as u64).to_le_bytes());
            prefix[8..16].copy_from_slice(&(value.len() as u64).to_le_bytes());
            prefix[16] = value.is_sensitive().into();
            bytes.extend_from_slice(&prefix);
            bytes.extend_from_slice(name);
            bytes.extend_from_slice(value.as_bytes());
        }
        Self(bytes.into())
    }

    /// `None` if a value was made unchecked and is not valid.
    pub fn restore(&self) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        for header in self.iter() {
            let mut value = HeaderValue::from_bytes(header.value).ok()?;
            value.set_sensitive(header.is_sensitive);
            headers.try_append(HeaderName::from_lowercase(header.name).ok()?, value).ok()?;
        }
        Some(headers)
    }

    /// The first value of this `name`.
    pub(crate) fn get(&self, name: &HeaderName) -> Option<&[u8]> {
        Some(self.iter().find(|header| header.name == name.as_str().as_bytes())?.value)
    }

    fn iter(&self) -> impl Iterator<Item = Header<'_>> {
        let mut rest = &*self.0;
        iter::from_fn(move || {
            let mut prefix = rest.split_off(..PREFIX)?;
            let name = rest.split_off(..prefix.get_u64_le() as usize)?;
            let value = rest.split_off(..prefix.get_u64_le() as usize)?;
            Some(Header { name, value, is_sensitive: prefix.get_u8() != 0 })
        })
    }
}

// They hold credentials.
impl fmt::Debug for FlatHeaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlatHeaders").finish_non_exhaustive()
    }
}
