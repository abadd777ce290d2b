//! Saving a request and sending it again.

use std::{sync::Arc, task::Waker, time::Duration};

use http::{HeaderValue, Method, Request};
use tower_keel_core::{
    Verdict,
    internal::protocol::{Effect, Expected, Operation, Terms},
    protocol::{CallLimits, Host, NextAttempt, Repeatable, Replay, Side},
};

use crate::{
    Http, RetryOptions,
    body::BodyReplay,
    endpoint::OwnHeaders,
    head::Head,
    ledger::Ledger,
    message::{HttpRequest, ask_for_identity},
    numbering::attempt_number,
    prompt::{Asked, LazyPrompt, expected_answer},
    protocol::{Dialect, Repeats, Role, Settings},
    saved::{IDEMPOTENCY_KEY, Safety, SavedRequest, has_key},
    target::host_of,
    vendor,
};

/// What `mark` has found out about a request.
pub(crate) struct Marks {
    ledger: Option<Ledger>,
    is_generation: bool,
    expected: Option<Expected>,
}

impl Settings {
    /// Gives `request` what all its copies are to have. `prompt` is asked only about a POST to an LLM API, and
    /// gives its body if that is in memory.
    #[inline]
    pub(crate) fn mark<R: HttpRequest>(
        &self,
        request: &mut R,
        prompt: impl FnOnce(&mut R) -> Option<Arc<LazyPrompt>>,
    ) -> Marks {
        self.number_attempt(request, None);
        for name in [&self.attempt_header, &self.deadline_header].into_iter().flatten() {
            request.with_extensions(|extensions| OwnHeaders::add(extensions, name));
        }
        let (mut expected, mut is_generation) = (None, false);
        if self.dialect == Dialect::Llm {
            let is_post = request.method() == Method::POST;
            let generates = is_post && vendor::generates(request.path());
            let by_body = match is_post.then(|| prompt(request)).flatten() {
                Some(prompt) => Expected::InBody(prompt),
                None if generates => Expected::Either,
                None => Expected::Whole,
            };
            // Errors are told by their bodies.
            ask_for_identity(request.headers_mut());
            expected = expected_answer(request.path(), request.headers(), by_body);
            is_generation = self.repeats == Repeats::AlsoGenerations && generates;
        }
        let needs_ledger = !request.method().is_safe()
            && (is_generation || self.generate_keys || has_key(request.headers_mut()));
        let ledger = needs_ledger
            .then(|| request.with_extensions(|it| it.get_or_insert_default::<Ledger>().clone()));
        Marks { ledger, is_generation, expected }
    }

    /// Readies a request for its first attempt. `None` if there will be no other.
    #[inline]
    pub(crate) fn prepare(
        &self,
        request: &mut impl HttpRequest,
        mut marks: Marks,
        options: RetryOptions,
        limits: &mut CallLimits,
    ) -> Option<Safety> {
        limits.own.expected = marks.expected.take();
        let safety = if request.method().is_safe() {
            limits.own.effect = Effect::Read;
            Safety::Idempotent
        } else {
            self.prepare_write(request, marks, &options, &mut limits.own)
        };
        if let Some(attempts) = options.max_attempts {
            limits.set_max_attempts(attempts);
        }
        (limits.max_attempts() > 1 || limits.own.has_members).then_some(safety)
    }

    fn prepare_write(
        &self,
        request: &mut impl HttpRequest,
        Marks { ledger, is_generation, .. }: Marks,
        options: &RetryOptions,
        terms: &mut Terms,
    ) -> Safety {
        let replaces = matches!(*request.method(), Method::PUT | Method::DELETE);
        let headers = request.headers_mut();
        let is_idempotent =
            replaces && !headers.keys().any(|name| vendor::PRECONDITIONS.contains(&name.as_str()));
        if self.generate_keys && !is_idempotent && !options.idempotent && !has_key(headers) {
            let key = HeaderValue::try_from(format!("\"{}\"", uuid::Uuid::new_v4()));
            // With no room for it, the request is simply not repeated.
            let _ = key.map(|key| headers.try_insert(&IDEMPOTENCY_KEY, key));
        }
        let (has_key, is_declared) =
            (has_key(headers), options.idempotent || self.repeats == Repeats::All);
        terms.effect = if has_key && !is_idempotent { Effect::KeyedWrite } else { Effect::Write };
        terms.forbids_hedging = !is_declared;
        terms.affinity = ledger.as_ref().map(|ledger| ledger.affinity.clone());
        match ledger {
            Some(Ledger { bill, .. }) if is_generation && !is_declared => {
                bill.begin_attempt();
                Safety::Generation
            }
            _ if is_idempotent || is_declared || has_key => Safety::Idempotent,
            _ => Safety::IfUnprocessed,
        }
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

impl<S: Role, Bodies: BodyReplay<B>, B, Res> Replay<Request<B>, Res> for Http<S, Bodies> {
    type Saved = SavedRequest<Head, Bodies::Saved>;

    #[inline]
    fn save(&self, request: &mut Request<B>, limits: &mut CallLimits) -> Option<Self::Saved> {
        let settings = self.settings();
        let options = request.extensions().get().cloned().unwrap_or_default();
        let marks = settings.mark(request, |request| {
            let prompt = Bodies::whole(request.body_mut()).map(LazyPrompt::new);
            let asked = match prompt.clone() {
                Some(prompt) => Asked::InMemory(prompt, settings.token_estimate.clone()),
                None => Asked::Streamed { size: Bodies::size(request.body()) },
            };
            request.extensions_mut().insert(asked);
            prompt
        });
        let safety = settings.prepare(request, marks, options, limits)?;
        let body = Bodies::save(request.body_mut(), settings.replay_limit)?;
        Some(SavedRequest::new(Head::of(request), request.headers(), body, safety))
    }

    fn backend<'r>(&self, request: &'r Request<B>) -> Option<Host<'r>> {
        host_of(request.uri()).filter(|_| S::SIDE == Side::Client)
    }

    fn saved_backend<'s>(&self, saved: &'s Self::Saved) -> Option<Host<'s>> {
        host_of(&saved.head.uri).filter(|_| S::SIDE == Side::Client)
    }

    fn operation<'r>(&self, request: &'r Request<B>) -> Option<Operation<'r>> {
        (S::SIDE == Side::Client)
            .then(|| Operation { method: request.method().as_str(), rpc: None })
    }

    fn pass_on_deadline(&self, request: &mut Request<B>, time_left: Duration) {
        self.settings().write_deadline(request, time_left);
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
        let is_job =
            || LazyPrompt::find(&saved.head.extensions).is_some_and(|it| it.read().is_background);
        saved.repeatable(Bodies::is_intact(&saved.body), is_job)
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Request<B>> {
        let (head, headers) = saved.next_head()?;
        let mut request = head.into_request(headers, Bodies::replay(&saved.body)?);
        self.settings().number_attempt(&mut request, Some(next));
        Some(request)
    }
}
