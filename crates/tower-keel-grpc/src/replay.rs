//! Saving a call and sending it again.

use std::{
    borrow::Cow, convert::Infallible, fmt, mem, num::NonZeroU32, task::Waker, time::Duration,
};

use http::{HeaderName, Request};
use tonic::{Code, body::Body};
use tower_keel_core::{
    Priority, Retryable, Verdict, VerdictKind,
    internal::{
        digest::digest,
        protocol::{DefaultJitter, Effect, Operation, Timing},
    },
    protocol::{CallLimits, NextAttempt, Repeatable, Replay, Target},
};
use tower_keel_http::internal::{FlatHeaders, Head, SavedBody, attempt_number};

use crate::{
    Grpc, Server,
    code::CodeSet,
    status::{decide, noted_code},
    timeout,
};

const PREVIOUS_ATTEMPTS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");

pub struct SavedCall {
    head: Head,
    headers: FlatHeaders,
    body: SavedBody,
    codes: CodeSet,
    has_service_config: bool,
    has_members: bool,
    is_hedged: bool,
    retried_transparently: bool,
}

impl<Res> Replay<Request<Body>, Res> for Grpc {
    type Saved = SavedCall;

    // A call with one attempt is saved too, for a transparent retry.
    fn save(&self, request: &mut Request<Body>, limits: &mut CallLimits) -> Option<SavedCall> {
        let rules = self
            .settings
            .methods
            .find(request.uri().path())
            .unwrap_or(&self.settings.other_methods);
        if let Some(attempts) = rules.max_attempts {
            limits.set_max_attempts(attempts);
        }
        limits.own.timeout =
            timeout::read(request.headers()).into_iter().chain(rules.timeout).min();
        limits.own.effect = Effect::Write;
        limits.own.hedging_delay = rules.hedging_delay;
        limits.own.backoff = rules.backoff.clone();
        limits.own.default_jitter = DefaultJitter::Grpc;
        // This starts the count that the saved head and the layers beneath share.
        attempt_number(request.extensions_mut(), None);
        let body = SavedBody::record(request.body_mut(), self.settings.replay_limit, Body::new);
        Some(SavedCall {
            head: Head::of(request),
            headers: FlatHeaders::of(request.headers()),
            body,
            codes: rules.codes,
            has_service_config: rules.backoff.is_some(),
            has_members: limits.own.has_members,
            is_hedged: rules.hedging_delay.is_some(),
            retried_transparently: false,
        })
    }

    fn operation<'r>(&self, request: &'r Request<Body>) -> Option<Operation<'r>> {
        Some(Operation { method: request.method().as_str(), rpc: Some(request.uri().path()) })
    }

    fn pass_on_deadline(&self, request: &mut Request<Body>, time_left: Duration) {
        let own = timeout::read(request.headers()).unwrap_or(time_left);
        timeout::write(request.headers_mut(), own.min(time_left));
    }

    fn review(&self, saved: &mut SavedCall, _: Option<&Res>, verdict: Verdict) -> Verdict {
        match verdict.timing() {
            // As with gRPC's own balancers, a call that found no connection may go to another.
            _ if saved.has_members && verdict.kind() == VerdictKind::Unsent => {
                verdict.with_retryable(Retryable::Always)
            }
            // An attempt's limit leaves the call time for another member.
            _ if saved.has_members
                && verdict.retryable() == Retryable::Never
                && noted_code(&verdict) == Code::DeadlineExceeded
                && saved.codes.retryable(Code::DeadlineExceeded) == Retryable::Never =>
            {
                verdict.with_retryable(Retryable::IfIdempotent)
            }
            Timing::InPlace if !mem::replace(&mut saved.retried_transparently, true) => {
                verdict.with_retryable(Retryable::Always)
            }
            Timing::InPlace => decide(verdict.with_timing(Timing::Backoff), saved.codes),
            // A pushback ends the copies, but a fatal code ends the call.
            _ if saved.is_hedged && verdict.retryable() == Retryable::Declined => {
                match saved.codes.retryable(noted_code(&verdict)) {
                    Retryable::Never => verdict.with_retryable(Retryable::Never),
                    _ => verdict,
                }
            }
            // A6 sets no limit to a pushback.
            Timing::Exact if saved.has_service_config => {
                decide(verdict.with_timing(Timing::ExactHoweverLong), saved.codes)
            }
            _ => decide(verdict, saved.codes),
        }
    }

    fn repeatable(&self, saved: &SavedCall) -> Repeatable {
        match self.settings.idempotent.find(saved.head.uri.path()) {
            _ if !saved.body.is_intact() => Repeatable::No,
            Some(()) => Repeatable::Idempotent,
            _ => Repeatable::IfUnprocessed,
        }
    }

    fn can_overlap(&self, saved: &SavedCall) -> bool {
        saved.body.is_complete()
    }

    fn wake_on_overlap(&self, saved: &SavedCall, waker: &Waker) {
        saved.body.wake_when_complete(waker);
    }

    fn replay(&self, saved: &mut SavedCall, next: NextAttempt) -> Option<Request<Body>> {
        let (head, headers) = (saved.head.clone(), saved.headers.restore()?);
        let mut request = head.into_request(headers, saved.body.replay(Body::new)?);
        let previous = attempt_number(request.extensions_mut(), Some(next)).saturating_sub(1);
        if previous > 0 {
            // `insert` would panic on a map that is full.
            let _ = request.headers_mut().try_insert(PREVIOUS_ATTEMPTS, previous.into());
        }
        Some(request)
    }
}

/// A server's handler is never repeated. This is for a config's stack, which always has a retry.
impl<B, Res> Replay<Request<B>, Res> for Grpc<Server> {
    type Saved = Infallible;

    fn save(&self, _: &mut Request<B>, limits: &mut CallLimits) -> Option<Infallible> {
        limits.set_max_attempts(NonZeroU32::MIN);
        None
    }

    fn repeatable(&self, never: &Infallible) -> Repeatable {
        match *never {}
    }

    fn replay(&self, never: &mut Infallible, _: NextAttempt) -> Option<Request<B>> {
        match *never {}
    }
}

impl<S, B> Target<Request<B>> for Grpc<S> {
    fn credential(&self, request: &Request<B>) -> Option<u64> {
        request.headers().get(http::header::AUTHORIZATION).map(|value| digest([value.as_bytes()]))
    }

    fn kind<'r>(&self, request: &'r Request<B>, _: Option<&'r str>) -> Option<Cow<'r, str>> {
        Some(request.uri().path().into())
    }

    fn path<'r>(&self, request: &'r Request<B>) -> &'r str {
        request.uri().path()
    }

    fn priority(&self, request: &mut Request<B>, trusted_header: Option<&str>) -> Option<Priority> {
        tower_keel_http::internal::priority_of(
            request.extensions(),
            request.headers(),
            trusted_header,
        )
    }

    fn refresh_deadline(&self, request: &mut Request<B>, time_left: Duration) {
        if let Some(own) = timeout::read(request.headers()) {
            timeout::write(request.headers_mut(), own.min(time_left));
        }
    }
}

// The head holds credentials.
impl fmt::Debug for SavedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedCall").finish_non_exhaustive()
    }
}
