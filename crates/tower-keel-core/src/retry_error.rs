use std::{error::Error, fmt};

use crate::{BoxError, Summary, internal::sources};

/// The last error of a call, with the call's [`Summary`]. It prints both on one line.
///
/// A preset or a config's layer wraps the service's errors in this, and so does a retry after `detailed_errors`. Its
/// [`source`](Error::source) is the original error, which [`find_error`] finds.
#[derive(Debug)]
pub struct RetryError {
    source: BoxError,
    pub(crate) summary: Summary,
}

impl RetryError {
    /// The error of a call that went as `summary` says, and ended with `source`.
    pub fn new(source: BoxError, summary: Summary) -> Self {
        Self { source, summary }
    }

    /// How the call went.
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
        write!(f, "{}; {}", self.source, self.summary)
    }
}

impl Error for RetryError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.source)
    }
}

/// The first `E` among `error` and its sources. For a `BoxError`, pass `&*error`.
///
/// ```
/// use std::io;
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_keel::{AnyError, find_error, presets};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let backend = service_fn(async |()| Err::<(), _>(io::Error::from(io::ErrorKind::TimedOut)));
/// let error = presets::client().protocol(AnyError).layer(backend).oneshot(()).await.unwrap_err();
/// assert_eq!(find_error::<io::Error>(&*error).unwrap().kind(), io::ErrorKind::TimedOut);
/// # }
/// ```
pub fn find_error<'e, E: Error + 'static>(error: &'e (dyn Error + 'static)) -> Option<&'e E> {
    sources::find(error)
}
