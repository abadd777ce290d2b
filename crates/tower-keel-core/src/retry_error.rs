use std::{error::Error, fmt};

use crate::{BoxError, Summary};

/// The last error of a call, with how many attempts were made and why no more.
///
/// Returned after `detailed_errors`. Its [`source`](Error::source) is the original error.
#[derive(Debug)]
pub struct RetryError {
    source: BoxError,
    summary: Summary,
}

impl RetryError {
    /// The error of a call that went as `summary` says, and ended with `source`.
    pub fn new(source: BoxError, summary: Summary) -> Self {
        Self { source, summary }
    }

    /// How many attempts were made, how long was waited, and why there was no further one.
    pub fn summary(&self) -> Summary {
        self.summary.clone()
    }

    /// The original error, which can be downcast.
    pub fn into_source(self) -> BoxError {
        self.source
    }
}

impl fmt::Display for RetryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (attempts, reason) = (self.summary.attempts(), self.summary.reason());
        let plural = if attempts == 1 { "" } else { "s" };
        write!(f, "gave up after {attempts} attempt{plural}: {reason}")
    }
}

impl Error for RetryError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.source)
    }
}
