//! Saving a request and sending it again.

use std::{task::Waker, time::Duration};

use http::{HeaderMap, HeaderValue, Method, Request};
use tower_keel_core::{
    Verdict,
    internal::scope,
    protocol::{CallLimits, NextAttempt, Repeatable, Replay},
};

use crate::{
    Http, RetryOptions,
    body::BodyReplay,
    head::Head,
    message::HttpRequest,
    model_key::Model,
    numbering::attempt_number,
    protocol::{Dialect, Settings},
    saved::{IDEMPOTENCY_KEY, Idempotent, SavedRequest, has_key},
    vendor,
};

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
        let idempotent = options.idempotent || is_idempotent(method, headers);
        if self.generate_keys && !idempotent && !has_key(headers) {
            let key = HeaderValue::try_from(format!("\"{}\"", uuid::Uuid::new_v4()));
            // With no room for it, the request is simply not repeated.
            let _ = key.map(|key| headers.try_insert(&IDEMPOTENCY_KEY, key));
        }
        if let Some(attempts) = options.max_attempts {
            limits.set_max_attempts(attempts);
        }
        limits.own.carries_deadline = self.deadline_header.is_some() && scope::expiry().is_some();
        (limits.max_attempts() > 1 || limits.own.carries_deadline || limits.own.has_members)
            .then_some(Idempotent(idempotent || self.repeat_any_method))
    }

    /// Writes the `attempt_header`, if there is one.
    #[inline]
    pub(crate) fn number_attempt(&self, request: &mut impl HttpRequest, next: Option<NextAttempt>) {
        if let Some(name) = &self.attempt_header {
            let number = request.with_extensions(|extensions| attempt_number(extensions, next));
            // `insert` would panic on a map that is full.
            let _ = request.headers_mut().try_insert(name, number.into());
        }
    }
}

#[inline]
fn is_idempotent(method: &Method, headers: &HeaderMap) -> bool {
    match *method {
        Method::GET | Method::HEAD | Method::OPTIONS | Method::TRACE => true,
        Method::PUT | Method::DELETE => {
            !headers.keys().any(|name| vendor::PRECONDITIONS.contains(&name.as_str()))
        }
        _ => method == "QUERY",
    }
}

impl<S, Bodies: BodyReplay<B>, B, Res> Replay<Request<B>, Res> for Http<S, Bodies> {
    type Saved = SavedRequest<Head, Bodies::Saved>;

    #[inline]
    fn save(&self, request: &mut Request<B>, limits: &mut CallLimits) -> Option<Self::Saved> {
        let (settings, method) = (self.settings(), request.method().clone());
        let options = request.extensions().get().cloned().unwrap_or_default();
        settings.number_attempt(request, None);
        if settings.dialect == Dialect::Llm
            && let Some(model) = Bodies::in_memory(request.body()).and_then(Model::of)
        {
            request.extensions_mut().insert(model);
        }
        let idempotent = settings.prepare(&method, request.headers_mut(), options, limits)?;
        let body = Bodies::save(request.body_mut(), settings.replay_limit)?;
        Some(SavedRequest::new(Head::of(request), request.headers(), body, idempotent))
    }

    fn pass_on_deadline(&self, request: &mut Request<B>, time_left: Duration) {
        self.settings().write_deadline(request.headers_mut(), time_left);
    }

    fn can_overlap(&self, saved: &Self::Saved) -> bool {
        Bodies::can_overlap(&saved.body)
    }

    fn wake_on_overlap(&self, saved: &Self::Saved, waker: &Waker) {
        Bodies::wake_on_overlap(&saved.body, waker);
    }

    fn review(&self, saved: &mut Self::Saved, _: Option<&Res>, verdict: Verdict) -> Verdict {
        saved.review(verdict)
    }

    fn repeatable(&self, saved: &Self::Saved) -> Repeatable {
        saved.repeatable(Bodies::is_intact(&saved.body))
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Request<B>> {
        let (head, headers) = saved.head_for(next)?;
        let mut request = head.into_request(headers, Bodies::replay(&saved.body)?);
        self.settings().number_attempt(&mut request, Some(next));
        Some(request)
    }
}
