//! A saved request, and whether it is safe to repeat.

use std::fmt;

use http::{HeaderMap, HeaderName, StatusCode};
use tower_keel_core::{Retryable, Verdict, protocol::Repeatable};

use crate::{flat_headers::FlatHeaders, head::Head, ledger::Ledger};

pub(crate) static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A request's head `H` and body `B`, kept for another attempt.
pub struct SavedRequest<H, B> {
    pub(crate) head: H,
    headers: FlatHeaders,
    pub(crate) body: B,
    safety: Safety,
}

/// Whether a request may be repeated once it may have been processed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Safety {
    IfUnprocessed,
    Idempotent,
    /// Until its ledger's bill is spent, and unless its body makes it a job.
    Generation,
}

/// What is saved of a request besides its headers and its body.
pub trait SavedHead: Sized {
    fn copy(&self) -> Option<Self>;

    fn ledger(&mut self) -> Option<Ledger>;
}

impl SavedHead for Head {
    fn copy(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn ledger(&mut self) -> Option<Ledger> {
        self.extensions.get().cloned()
    }
}

impl<H: SavedHead, B> SavedRequest<H, B> {
    pub(crate) fn new(head: H, headers: &HeaderMap, body: B, safety: Safety) -> Self {
        Self { head, headers: FlatHeaders::of(headers), body, safety }
    }

    pub(crate) fn next_head(&mut self) -> Option<(H, HeaderMap)> {
        self.ledger().inspect(|ledger| ledger.bill.begin_attempt());
        self.head.copy().zip(self.headers.restore())
    }

    pub(crate) fn repeatable(
        &self,
        body_is_intact: bool,
        is_job: impl FnOnce() -> bool,
    ) -> Repeatable {
        match self.safety {
            _ if !body_is_intact => Repeatable::No,
            Safety::Generation if !self.has_key() && is_job() => Repeatable::IfUnprocessed,
            Safety::Idempotent | Safety::Generation => Repeatable::Idempotent,
            Safety::IfUnprocessed => Repeatable::IfUnprocessed,
        }
    }

    pub(crate) fn review(&mut self, verdict: Verdict) -> Verdict {
        if let Some(Ledger { bill, .. }) = self.ledger() {
            bill.end_attempt(&verdict);
            if bill.is_spent() {
                self.safety = Safety::IfUnprocessed;
                return verdict.of_last_step();
            }
        }
        // With a key, 409 means that an earlier attempt is still running.
        let conflict =
            StatusCode::CONFLICT == verdict.note() && verdict.retryable() == Retryable::Never;
        if conflict && self.has_key() { verdict.with_retryable(Retryable::Always) } else { verdict }
    }

    /// That of a generation.
    fn ledger(&mut self) -> Option<Ledger> {
        (self.safety == Safety::Generation).then(|| self.head.ledger())?
    }

    fn has_key(&self) -> bool {
        self.headers.get(&IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty())
    }
}

pub(crate) fn has_key(headers: &HeaderMap) -> bool {
    headers.get(&IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty())
}

// The head holds credentials.
impl<H, B> fmt::Debug for SavedRequest<H, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedRequest").finish_non_exhaustive()
    }
}
