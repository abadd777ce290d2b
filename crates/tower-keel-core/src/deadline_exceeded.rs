use std::{error::Error, fmt};

use crate::{Summary, internal::scope};

/// The error of a call that a `DeadlineLayer` cut off.
///
/// It is a timeout and not a rejection: the request may have been processed. Above a retry it prints the call's
/// [`Summary`], which [`Summary::find`] gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeadlineExceeded(pub(crate) Option<Box<Summary>>);

impl DeadlineExceeded {
    /// Of the call that a deadline has just dropped.
    #[doc(hidden)]
    pub fn of_dropped_call() -> Self {
        Self(scope::summary_of_dropped_call())
    }
}

impl fmt::Display for DeadlineExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("deadline exceeded")?;
        self.0.iter().try_for_each(|summary| write!(f, "; {summary}"))
    }
}

impl Error for DeadlineExceeded {}
