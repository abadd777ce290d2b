//! Where a failover sent a call.

use std::{fmt, str};

use crate::ConfigError;

/// With its length, a name takes 64 bytes.
const MAX_NAME_LENGTH: usize = 63;

/// The member that answered, and how often the call went on to another after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub member: Option<MemberName>,
    pub moves: u32,
}

impl Route {
    /// Of a call that met no failover.
    pub const DIRECT: Self = Self { member: None, moves: 0 };
}

impl Default for Route {
    fn default() -> Self {
        Self::DIRECT
    }
}

/// Kept in place, since a `Summary` is `Copy`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MemberName {
    length: u8,
    bytes: [u8; MAX_NAME_LENGTH],
}

impl MemberName {
    pub fn new(name: &str) -> Result<Self, ConfigError> {
        let fits = (1..=MAX_NAME_LENGTH).contains(&name.len());
        let allowed = format_args!("1 to {MAX_NAME_LENGTH} bytes long");
        ConfigError::unless(fits, "name", name, allowed)?;
        let mut bytes = [0; MAX_NAME_LENGTH];
        bytes[..name.len()].copy_from_slice(name.as_bytes());
        Ok(Self { length: name.len() as u8, bytes })
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).expect("copied from a whole string")
    }
}

impl fmt::Debug for MemberName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
