use std::{error::Error, fmt};

/// The error of a simulated failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fault;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulated failure")
    }
}

impl Error for Fault {}
