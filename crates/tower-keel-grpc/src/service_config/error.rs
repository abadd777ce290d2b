use std::{error::Error, fmt};

/// A service config that is not valid. The message names the field, its value and what is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceConfigError {
    pub(super) field: String,
    pub(super) message: String,
}

impl ServiceConfigError {
    /// Where the fault is, such as `methodConfig[0].retryPolicy.maxAttempts`. Empty if it
    /// is the whole document's.
    pub fn field(&self) -> &str {
        &self.field
    }
}

impl fmt::Display for ServiceConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ServiceConfigError {}
