//! Saving a request and sending it again.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use http_body::Body as _;
use reqwest::{Body, Request, Url};
use tower_keel_core::{
    Verdict,
    internal::protocol::Operation,
    protocol::{CallLimits, Host, NextAttempt, Repeatable, Replay, Target},
};

use super::address::SentTo;
use crate::{
    Http, Replayable, RetryOptions,
    body::SavedBody,
    ledger::Ledger,
    message::{HttpRequest, HttpResponse},
    prompt::LazyPrompt,
    redirects,
    saved::{SavedHead, SavedRequest},
    vendor::Prompt,
};

#[derive(Debug)]
pub enum SavedReqwestBody {
    /// Kept in this form, since reqwest follows a 307 only with a body that it can copy.
    InMemory(Bytes),
    Streamed(SavedBody),
}

impl Replayable for Body {
    type Saved = SavedReqwestBody;

    fn save(&mut self, limit: usize) -> Option<Self::Saved> {
        Some(match self.whole() {
            Some(bytes) => SavedReqwestBody::InMemory(bytes),
            None => SavedReqwestBody::Streamed(SavedBody::record(self, limit, Self::wrap)),
        })
    }

    fn whole(&mut self) -> Option<Bytes> {
        self.as_bytes()?;
        // Polling is the one way to its `Bytes`, which can be shared without a copy.
        let bytes = match Pin::new(&mut *self).poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(Ok(frame))) => frame.into_data().ok()?,
            _ => Bytes::new(),
        };
        *self = bytes.clone().into();
        Some(bytes)
    }

    fn is_intact(saved: &Self::Saved) -> bool {
        match saved {
            SavedReqwestBody::InMemory(_) => true,
            SavedReqwestBody::Streamed(stream) => stream.is_intact(),
        }
    }

    fn can_overlap(saved: &Self::Saved) -> bool {
        match saved {
            SavedReqwestBody::InMemory(_) => true,
            SavedReqwestBody::Streamed(stream) => stream.is_complete(),
        }
    }

    fn wake_on_overlap(saved: &Self::Saved, waker: &Waker) {
        if let SavedReqwestBody::Streamed(stream) = saved {
            stream.wake_when_complete(waker);
        }
    }

    fn replay(saved: &Self::Saved) -> Option<Self> {
        match saved {
            SavedReqwestBody::InMemory(bytes) => Some(bytes.clone().into()),
            SavedReqwestBody::Streamed(stream) => stream.replay(Self::wrap),
        }
    }
}

impl SavedHead for Request {
    fn copy(&self) -> Option<Self> {
        self.try_clone()
    }

    fn ledger(&mut self) -> Option<Ledger> {
        self.with_extensions(|extensions| extensions.get().cloned())
    }
}

impl<Res: HttpResponse> Replay<Request, Res> for Http {
    type Saved = Saved;

    fn save(&self, request: &mut Request, limits: &mut CallLimits) -> Option<Self::Saved> {
        let settings = self.settings();
        let marks = settings.mark(request, |it| {
            it.body_mut().as_mut().map_or(Some(Bytes::new()), Body::whole).map(LazyPrompt::new)
        });
        // The headers have a cheaper copy, and `try_clone` gives up on a streamed body.
        let (headers, body) = (mem::take(request.headers_mut()), request.body_mut().take());
        let (head, may_have_options) = RetryOptions::are_cloned_by(|| request.try_clone());
        (*request.headers_mut(), *request.body_mut()) = (headers, body);

        let read = || request.with_extensions(|extensions| extensions.get().cloned());
        let options = may_have_options.then(read).flatten().unwrap_or_default();
        let safety = settings.prepare(request, marks, options, limits)?;
        let body = match request.body_mut() {
            Some(body) => Some(body.save(settings.replay_limit)?),
            None => None,
        };
        let saved = SavedRequest::new(head?, request.headers(), body, safety);
        self.watch_saved_body(&saved, request);
        Some(saved)
    }

    fn backend<'r>(&self, request: &'r Request) -> Option<Host<'r>> {
        self.host(request)
    }

    fn saved_backend<'s>(&self, saved: &'s Self::Saved) -> Option<Host<'s>> {
        self.host(&saved.head)
    }

    fn operation<'r>(&self, request: &'r Request) -> Option<Operation<'r>> {
        Some(Operation { method: request.method().as_str(), rpc: None })
    }

    fn pass_on_deadline(&self, request: &mut Request, time_left: Duration) {
        self.settings().write_deadline(request, time_left);
    }

    fn can_overlap(&self, saved: &Self::Saved) -> bool {
        saved.body.as_ref().is_none_or(Body::can_overlap)
    }

    fn wake_on_overlap(&self, saved: &Self::Saved, waker: &Waker) {
        saved.body.iter().for_each(|body| Body::wake_on_overlap(body, waker));
    }

    fn review(&self, saved: &mut Self::Saved, response: Option<&Res>, verdict: Verdict) -> Verdict {
        // Another's client does not say whether it was redirected, but the response has its last URL. A
        // redirect to the same one shows only in a body that is watched, which a stream can't be.
        let is_streamed = matches!(saved.body, Some(SavedReqwestBody::Streamed(_)));
        let is_redirected = |response: &Res| {
            let asked = SentTo::find(response).unwrap_or(saved.head.url());
            !self.settings().no_redirects
                && redirects::hops_of_response(response).is_none()
                && response.url().is_some_and(|reached| is_streamed || differ(asked, reached))
        };
        saved.review(if response.is_some_and(is_redirected) {
            verdict.of_last_step()
        } else {
            verdict
        })
    }

    fn repeatable(&self, saved: &Self::Saved) -> Repeatable {
        let is_job = || matches!(&saved.body, Some(SavedReqwestBody::InMemory(body)) if Prompt::starts_job(body));
        saved.repeatable(saved.body.as_ref().is_none_or(Body::is_intact), is_job)
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Request> {
        let (mut request, headers) = saved.next_head()?;
        *request.headers_mut() = headers;
        self.settings().number_attempt(&mut request, Some(next));
        if let Some(body) = &saved.body {
            *request.body_mut() = Some(Body::replay(body)?);
        }
        self.watch_saved_body(saved, &mut request);
        Some(request)
    }
}

type Saved = SavedRequest<Request, Option<SavedReqwestBody>>;

impl Http {
    fn watch_saved_body(&self, saved: &Saved, request: &mut Request) {
        match &saved.body {
            Some(SavedReqwestBody::Streamed(_)) => {}
            Some(SavedReqwestBody::InMemory(bytes)) => self.watch_body(bytes, request),
            None => self.watch_body(&Bytes::new(), request),
        }
    }

    /// Lets the layers see if the client follows a redirect of a write. Whoever keeps the `bytes` of a request calls this, since
    /// the sign is that the last copy of its body is dropped.
    pub(super) fn watch_body(&self, bytes: &Bytes, request: &mut Request) {
        if !self.settings().no_redirects && !request.method().is_safe() {
            *request.body_mut() = Some(redirects::watched(bytes.clone()).into());
        }
    }
}

fn differ(asked: &Url, reached: &Url) -> bool {
    (asked.origin(), asked.path(), asked.query())
        != (reached.origin(), reached.path(), reached.query())
}
