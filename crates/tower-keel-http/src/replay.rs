//! Saving a request and sending it again.

use std::{fmt, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request};
use tower_keel_core::{
    Retryable, Verdict,
    protocol::{CallLimits, Host, Locate, NextAttempt, Repeatable, Replay, RequestHost},
};

use crate::{
    Client, Http, RetryOptions, Server, body::BodyReplay, classify::status_cause, head::Head,
    protocol::Settings,
};

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A request's head `H` and body `B`, kept for another attempt.
pub struct SavedRequest<H, B> {
    /// Gone once the last attempt has taken it.
    head: Option<H>,
    pub(crate) body: B,
    idempotent: bool,
    /// Set as the head leaves. Until then the head is asked, which most calls never need.
    had_key: bool,
}

/// What is saved of a request besides its body.
pub trait SavedHead: Sized {
    fn headers(&self) -> &HeaderMap;

    fn copy(&self) -> Option<Self>;
}

impl SavedHead for Head {
    fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    fn copy(&self) -> Option<Self> {
        Some(self.clone())
    }
}

impl<H: SavedHead, B> SavedRequest<H, B> {
    pub(crate) fn new(head: H, body: B, Idempotent(idempotent): Idempotent) -> Self {
        Self { head: Some(head), body, idempotent, had_key: false }
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn head(&self) -> Option<&H> {
        self.head.as_ref()
    }

    pub(crate) fn head_for(&mut self, next: NextAttempt) -> Option<H> {
        self.had_key = self.has_key();
        if next.is_last { self.head.take() } else { self.head.as_ref()?.copy() }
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
            verdict.cause() == status_cause(409) && verdict.retryable() == Retryable::Never;
        if conflict && self.has_key() { verdict.with_retryable(Retryable::Always) } else { verdict }
    }

    fn has_key(&self) -> bool {
        self.head.as_ref().map_or(self.had_key, |head| has_key(head.headers()))
    }
}

fn has_key(headers: &HeaderMap) -> bool {
    headers.get(&IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty())
}

/// Whether a request is safe to repeat even with no key.
pub(crate) struct Idempotent(bool);

impl Settings {
    /// Readies a request for its first attempt. `None` if there will be no other.
    #[inline]
    pub(crate) fn prepare(
        &self,
        method: &Method,
        headers: &mut HeaderMap,
        options: RetryOptions,
        limits: &mut CallLimits,
    ) -> Option<Idempotent> {
        use Method as M;
        let idempotent = options.idempotent
            || matches!(*method, M::GET | M::HEAD | M::OPTIONS | M::TRACE | M::PUT | M::DELETE);
        if self.generate_keys && !idempotent && !has_key(headers) {
            let key = HeaderValue::try_from(format!("\"{}\"", uuid::Uuid::new_v4()));
            // With no room for it, the request is simply not repeated.
            let _ = key.map(|key| headers.try_insert(&IDEMPOTENCY_KEY, key));
        }
        self.number_attempt(headers, 1);
        if let Some(attempts) = options.max_attempts {
            limits.set_max_attempts(attempts);
        }
        (limits.max_attempts() > 1).then_some(Idempotent(idempotent || self.repeat_any_method))
    }

    #[inline]
    pub(crate) fn number_attempt(&self, headers: &mut HeaderMap, number: u32) {
        if let Some(name) = &self.attempt_header {
            // `insert` would panic on a map that is full.
            let _ = headers.try_insert(name, number.into());
        }
    }
}

impl<S, Bodies: BodyReplay<B>, B, Res> Replay<Request<B>, Res> for Http<S, Bodies> {
    type Saved = SavedRequest<Head, Bodies::Saved>;

    #[inline]
    fn save(&self, request: &mut Request<B>, limits: &mut CallLimits) -> Option<Self::Saved> {
        let (settings, method) = (self.settings(), request.method().clone());
        let options = request.extensions().get().copied().unwrap_or_default();
        let idempotent = settings.prepare(&method, request.headers_mut(), options, limits)?;
        let body = Bodies::save(request.body_mut(), settings.replay_limit)?;
        Some(SavedRequest::new(Head::of(request), body, idempotent))
    }

    fn pass_on_deadline(&self, request: &mut Request<B>, time_left: Duration) {
        self.settings().write_deadline(request.headers_mut(), time_left);
    }

    fn can_overlap(&self, saved: &Self::Saved) -> bool {
        Bodies::can_overlap(&saved.body)
    }

    fn review(&self, saved: &mut Self::Saved, _: Option<&Res>, verdict: Verdict) -> Verdict {
        saved.review(verdict)
    }

    fn repeatable(&self, saved: &Self::Saved) -> Repeatable {
        saved.repeatable(Bodies::is_intact(&saved.body))
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Request<B>> {
        let mut head = saved.head_for(next)?;
        self.settings().number_attempt(&mut head.headers, next.number);
        Some(head.with_body(Bodies::replay(&saved.body)?))
    }
}

impl<B, Bodies> RequestHost<Request<B>> for Http<Client, Bodies> {
    fn host<'r>(&self, request: &'r Request<B>) -> Option<Host<'r>> {
        let (scheme, authority) =
            (request.uri().scheme_str().unwrap_or("http"), request.uri().authority()?);
        let name = authority.host();
        // Most have no port, and are spared the search for one.
        let port = (name.len() < authority.as_str().len()).then(|| authority.port_u16()).flatten();
        Some(Host::new(scheme, name, port))
    }
}

impl<B, Bodies> Locate<Request<B>> for Http<Client, Bodies> {
    fn locate<'r>(&self, request: &'r Request<B>) -> (Option<Host<'r>>, &'r str) {
        (self.host(request), request.uri().path())
    }
}

// On a server the host is whatever the client says, so it must not choose a circuit.
impl<B, Bodies> Locate<Request<B>> for Http<Server, Bodies> {
    fn locate<'r>(&self, request: &'r Request<B>) -> (Option<Host<'r>>, &'r str) {
        (None, request.uri().path())
    }
}

// The head holds credentials.
impl<H, B> fmt::Debug for SavedRequest<H, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedRequest").finish_non_exhaustive()
    }
}
