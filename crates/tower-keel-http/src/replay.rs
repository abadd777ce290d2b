//! Saving an `http::Request` and sending it again.

use std::fmt;

use http::{Method, Request, request::Parts};
use tower_keel_core::protocol::{Host, NextAttempt, Repeatable, Replay, RequestHost};

use crate::{Http, Replayable, protocol::Settings};

/// A request's head `H` and body `B`, kept for another attempt.
pub struct SavedRequest<H, B> {
    pub(crate) head: Option<H>,
    pub(crate) body: B,
    pub(crate) repeatable: Repeatable,
}

impl<S, B: Replayable> Replay<Request<B>> for Http<S> {
    type Saved = SavedRequest<Parts, B::Saved>;

    fn save(&self, request: &mut Request<B>) -> Option<Self::Saved> {
        let body = request.body_mut().save()?;
        let (mut head, ()) = Request::new(()).into_parts();
        head.method = request.method().clone();
        head.uri = request.uri().clone();
        head.version = request.version();
        head.headers = request.headers().clone();
        head.extensions = request.extensions().clone();
        Some(SavedRequest {
            repeatable: self.settings().repeatable(&head.method),
            head: Some(head),
            body,
        })
    }

    fn repeatable(&self, saved: &Self::Saved) -> Repeatable {
        saved.repeatable
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Request<B>> {
        Some(Request::from_parts(next.take(&mut saved.head)?, B::replay(&saved.body)?))
    }
}

impl Settings {
    pub(crate) fn repeatable(&self, method: &Method) -> Repeatable {
        use Method as M;
        let idempotent =
            matches!(*method, M::GET | M::HEAD | M::OPTIONS | M::TRACE | M::PUT | M::DELETE);
        if idempotent || self.repeat_any_method {
            Repeatable::Idempotent
        } else {
            Repeatable::IfUnprocessed
        }
    }
}

impl<B> RequestHost<Request<B>> for Http {
    fn host<'r>(&self, request: &'r Request<B>) -> Option<Host<'r>> {
        let uri = request.uri();
        let scheme = uri.scheme_str().unwrap_or("http");
        let default_port = if scheme == "https" { 443 } else { 80 };
        Some(Host::new(scheme, uri.host()?, uri.port_u16().filter(|&port| port != default_port)))
    }
}

// The head holds credentials.
impl<H, B> fmt::Debug for SavedRequest<H, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedRequest").finish_non_exhaustive()
    }
}
