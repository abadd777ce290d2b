//! What a failed call returns.

use tower_keel_core::{BoxError, RetryError, Summary};

/// Chooses a retry's error type: [`OriginalError`] or [`DetailedError`].
pub trait ErrorMode<E> {
    /// The error that the caller gets.
    type Error;

    fn wrap(error: E, summary: Summary) -> Self::Error;
}

/// The last attempt's error is returned as it is.
#[derive(Clone, Copy, Debug)]
pub enum OriginalError {}

impl<E> ErrorMode<E> for OriginalError {
    type Error = E;

    fn wrap(error: E, _: Summary) -> E {
        error
    }
}

/// The last attempt's error is wrapped in a [`RetryError`].
#[derive(Clone, Copy, Debug)]
pub enum DetailedError {}

impl<E: Into<BoxError>> ErrorMode<E> for DetailedError {
    type Error = RetryError;

    fn wrap(error: E, summary: Summary) -> RetryError {
        RetryError::new(error.into(), summary)
    }
}
