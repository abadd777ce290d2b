//! A saved request, and whether it is safe to repeat.

use std::fmt;

use http::{HeaderMap, HeaderName, StatusCode};
use tower_keel_core::{
    Retryable, Verdict,
    protocol::{NextAttempt, Repeatable},
};

use crate::{flat_headers::FlatHeaders, head::Head};

pub(crate) static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A request's head `H` and body `B`, kept for another attempt.
pub struct SavedRequest<H, B> {
    /// Gone once the last attempt has taken it.
    head: Option<H>,
    headers: FlatHeaders,
    pub(crate) body: B,
    idempotent: bool,
}

/// What is saved of a request besides its headers and its body.
pub trait SavedHead: Sized {
    fn copy(&self) -> Option<Self>;
}

impl SavedHead for Head {
    fn copy(&self) -> Option<Self> {
        Some(self.clone())
    }
}

impl<H: SavedHead, B> SavedRequest<H, B> {
    pub(crate) fn new(
        head: H,
        headers: &HeaderMap,
        body: B,
        Idempotent(idempotent): Idempotent,
    ) -> Self {
        Self { head: Some(head), headers: FlatHeaders::of(headers), body, idempotent }
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn head(&self) -> Option<&H> {
        self.head.as_ref()
    }

    pub(crate) fn head_for(&mut self, next: NextAttempt) -> Option<(H, HeaderMap)> {
        let head = if next.is_last() { self.head.take() } else { self.head.as_ref()?.copy() };
        head.zip(self.headers.restore())
    }

    pub(crate) fn repeatable(&self, body_is_intact: bool) -> Repeatable {
        if !body_is_intact {
            Repeatable::No
        } else if self.idempotent || self.has_key() {
            Repeatable::Idempotent
        } else {
            Repeatable::IfUnprocessed
        }
    }

    /// With a key, 409 means that an earlier attempt is still running.
    pub(crate) fn review(&self, verdict: Verdict) -> Verdict {
        let conflict =
            StatusCode::CONFLICT == verdict.note() && verdict.retryable() == Retryable::Never;
        if conflict && self.has_key() { verdict.with_retryable(Retryable::Always) } else { verdict }
    }

    fn has_key(&self) -> bool {
        self.headers.get(&IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty())
    }
}

pub(crate) fn has_key(headers: &HeaderMap) -> bool {
    headers.get(&IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty())
}

/// Whether a request is safe to repeat even with no key.
pub(crate) struct Idempotent(pub(crate) bool);

// The head holds credentials.
impl<H, B> fmt::Debug for SavedRequest<H, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedRequest").finish_non_exhaustive()
    }
}
