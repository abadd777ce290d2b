use std::{error::Error, fmt, io};

use tower_keel_core::{BoxError, ConfigError};

/// The error of a simulated failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fault;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulated failure")
    }
}

impl Error for Fault {}

impl Fault {
    /// Inside an I/O error, which the HTTP and gRPC protocols take for a transport's.
    pub(crate) fn as_io(kind: io::ErrorKind) -> BoxError {
        io::Error::new(kind, Self).into()
    }
}

pub(crate) fn check_share(setting: &'static str, share: f64) -> Result<(), ConfigError> {
    ConfigError::unless((0.0..=1.0).contains(&share), setting, share, "a share from 0 to 1")
}
