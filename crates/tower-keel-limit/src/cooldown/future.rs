use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower_keel_core::{
    internal::scope::{Caller, Recipient},
    protocol::{Classify, Reject, Target},
};
use tower_service::Service;

use super::guess::Guess;
use crate::{answers::Sent, held::Held, wait::Wait};

pin_project! {
    /// The future of [`Cooldown`](super::Cooldown).
    pub struct ResponseFuture<S, P, Req, F> {
        held: Option<Box<Held<S, Req, Wait>>>,
        #[pin]
        inner: Option<F>,
        sent: Option<Sent>,
        guess: Option<Guess>,
        protocol: P,
        sender: Recipient,
    }
}

impl<S, P, Req, F> ResponseFuture<S, P, Req, F> {
    pub(super) fn new(
        held: Option<Box<Held<S, Req, Wait>>>,
        inner: Option<F>,
        sent: Option<Sent>,
        guess: Option<Guess>,
        protocol: P,
        caller: Caller,
    ) -> Self {
        Self { held, inner, sent, guess, protocol, sender: Recipient::Unlocated(caller) }
    }
}

impl<S, P, Req, F> Future for ResponseFuture<S, P, Req, F>
where
    S: Service<Req, Response: 'static, Future = F> + Clone,
    F: Future<Output = Result<S::Response, S::Error>>,
    P: Classify<S::Response, S::Error> + Reject<S::Response, S::Error> + Target<Req>,
{
    type Output = Result<S::Response, P::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(held) = this.held {
            match ready!(held.poll(cx, |wait, cx| wait.poll(this.sender, cx))) {
                Ok(ready) => ready.map_err(|error| this.protocol.pass_error(error))?,
                Err(rejected) => return Poll::Ready(this.protocol.reject(rejected)),
            }
        }
        if let Some(held) = this.held.take() {
            this.inner.set(Some(held.send(this.protocol, |wait| *this.sent = Some(wait.send()))));
        }

        let outcome =
            ready!(this.inner.as_pin_mut().expect("a call is either held or sent").poll(cx));
        let verdict = this.protocol.classify(&outcome);
        let read = || (verdict.inspector().allowance)(outcome.as_ref().ok()?);
        if let Some(mut sent) = this.sent.take() {
            if let Some(own) = this.guess.take().and_then(|guess| guess.check(verdict.is_success()))
            {
                sent = sent.moved_to(own);
            }
            sent.answer(&verdict, read, this.sender);
        }
        Poll::Ready(outcome.map_err(|error| this.protocol.pass_error(error)))
    }
}

impl<S, P, Req, F> fmt::Debug for ResponseFuture<S, P, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
