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
    pub(crate) head: Option<H>,
    pub(crate) body: B,
    pub(crate) safety: Safety,
}

/// Why a request may be repeated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Safety {
    Idempotent,
    HasKey,
    IfUnprocessed,
}

impl Safety {
    pub(crate) fn repeatable(self, body_is_intact: bool) -> Repeatable {
        match self {
            _ if !body_is_intact => Repeatable::No,
            Self::Idempotent | Self::HasKey => Repeatable::Idempotent,
            Self::IfUnprocessed => Repeatable::IfUnprocessed,
        }
    }

    /// With a key, 409 means that an earlier attempt is still running.
    pub(crate) fn review(self, verdict: Verdict) -> Verdict {
        let conflict =
            verdict.cause() == status_cause(409) && verdict.retryable() == Retryable::Never;
        if self == Self::HasKey && conflict {
            verdict.with_retryable(Retryable::Always)
        } else {
            verdict
        }
    }
}

impl Settings {
    /// Readies a request for its first attempt. `None` if there will be no other.
    #[inline]
    pub(crate) fn prepare(
        &self,
        method: &Method,
        headers: &mut HeaderMap,
        options: RetryOptions,
        limits: &mut CallLimits,
    ) -> Option<Safety> {
        use Method as M;
        let idempotent = options.idempotent
            || matches!(*method, M::GET | M::HEAD | M::OPTIONS | M::TRACE | M::PUT | M::DELETE);
        let has_key =
            |headers: &HeaderMap| headers.get(&IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty());
        if self.generate_keys && !idempotent && !has_key(headers) {
            let key = HeaderValue::try_from(format!("\"{}\"", uuid::Uuid::new_v4()));
            // With no room for it, the request is simply not repeated.
            let _ = key.map(|key| headers.try_insert(&IDEMPOTENCY_KEY, key));
        }
        self.number_attempt(headers, 1);
        if let Some(attempts) = options.max_attempts {
            limits.set_max_attempts(attempts);
        }
        (limits.max_attempts() > 1).then(|| match () {
            () if has_key(headers) => Safety::HasKey,
            () if idempotent || self.repeat_any_method => Safety::Idempotent,
            () => Safety::IfUnprocessed,
        })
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
        let safety = settings.prepare(&method, request.headers_mut(), options, limits)?;
        let body = Bodies::save(request.body_mut(), settings.replay_limit)?;
        Some(SavedRequest { head: Some(Head::of(request)), body, safety })
    }

    fn pass_on_deadline(&self, request: &mut Request<B>, time_left: Duration) {
        self.settings().write_deadline(request.headers_mut(), time_left);
    }

    fn can_overlap(&self, saved: &Self::Saved) -> bool {
        Bodies::can_overlap(&saved.body)
    }

    fn review(&self, saved: &mut Self::Saved, _: Option<&Res>, verdict: Verdict) -> Verdict {
        saved.safety.review(verdict)
    }

    fn repeatable(&self, saved: &Self::Saved) -> Repeatable {
        saved.safety.repeatable(Bodies::is_intact(&saved.body))
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Request<B>> {
        let mut head = next.take(&mut saved.head)?;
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
