use std::{error::Error, fmt, io};

use tower_keel_core::BoxError;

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
