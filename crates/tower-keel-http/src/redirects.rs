//! Whether an outcome is that of the request itself.
//!
//! A POST that is processed and answered with 303 is followed by a GET. If that one is refused or
//! throttled, the outcome reads "not processed" all the same.

use std::{error::Error, fmt};

use tower_keel_core::{BoxError, Verdict};

use crate::message::HttpResponse;

/// How many requests our own client made for a response, as an extension of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "reqwest"), allow(dead_code))]
pub(crate) enum Hops {
    One,
    Several,
}

/// Our own client's word that `0` is the error of the first hop, which the server did not take.
#[derive(Debug)]
pub(crate) struct Unsent(pub(crate) BoxError);

impl fmt::Display for Unsent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the server did not take the request")
    }
}

impl Error for Unsent {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

/// A later hop could not be sent. It has its cause only as text: as a source, that would read "not sent" to
/// whoever looks past this error.
#[derive(Debug)]
pub(crate) struct RedirectFailed {
    pub(crate) cause: String,
    pub(crate) verdict: Verdict,
}

impl fmt::Display for RedirectFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the server answered with a redirect, which could not be followed: {}",
            self.cause
        )
    }
}

impl Error for RedirectFailed {}

/// `body`, such that the layers hear when the last copy of it is dropped.
///
/// reqwest keeps a copy until the response, unless it follows a 303 or the like. That is the one sign of a
/// redirect to the request's own URL.
#[cfg(feature = "reqwest")]
pub(crate) fn watched(body: bytes::Bytes) -> bytes::Bytes {
    struct Watched(bytes::Bytes);

    impl AsRef<[u8]> for Watched {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    impl Drop for Watched {
        fn drop(&mut self) {
            tower_keel_core::internal::scope::Sign::BodyDropped.raise();
        }
    }

    bytes::Bytes::from_owner(Watched(body))
}

pub(crate) fn hops_of_response(response: &impl HttpResponse) -> Option<Hops> {
    response.head().extensions.get().copied()
}

/// Whether `response` has passed tower-http's `FollowRedirect`, and has no URL to show where that went.
pub(crate) fn has_passed_follower(response: &impl HttpResponse) -> bool {
    #[cfg(feature = "reqwest")]
    if response.url().is_some() {
        return false;
    }
    // Its extension is of another type in each of its releases, so only the name tells them all.
    format!("{:?}", response.head().extensions).contains("follow_redirect::RequestUri")
}
