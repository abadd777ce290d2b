//! What a layer can learn from an outcome besides its verdict, and the rate-limit headers in particular.

use std::{any::Any, fmt, time::Duration};

use super::sources::{DynError, ErasedError};

/// How a protocol looks into the responses and errors that it knows. Its verdicts point to this, so a
/// protocol that wraps it has nothing more to forward than `classify`.
#[derive(Clone, Copy)]
pub struct Inspector {
    /// An error's value as an `Error`.
    pub view: fn(&dyn Any) -> Option<&DynError>,
    /// Takes the error out of an `Option`, in a form that a retry can keep through its next attempts.
    pub erase: fn(&mut dyn Any) -> Option<ErasedError>,
    /// What the headers of a response say is left of the server's tightest limit on requests.
    pub allowance: fn(&dyn Any) -> Option<Allowance>,
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub refill: Refill,
    pub limit: Option<f64>,
    pub remaining: f64,
    /// The time until the limit is whole again.
    pub reset: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refill {
    /// All the time.
    Bucket,
    /// All at once, at the reset.
    Window,
}
