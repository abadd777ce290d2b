use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tower_keel_core::{
    internal::{
        scope::{Caller, Recipient, Role},
        telemetry::Event,
    },
    protocol::{Classify, Reject},
};
use tower_service::Service;

use super::{
    answers::{Answer, pause_asked_by},
    held::{Held, Release},
    hold::Hold,
    pace::Stamp,
};

pin_project! {
    /// The future of [`Cooldown`](super::Cooldown).
    pub struct ResponseFuture<S, P, Req, F> {
        held: Option<Box<Held<S, Req>>>,
        #[pin]
        sent: Option<F>,
        stamp: Option<Stamp>,
        had_waited: bool,
        terms: Terms,
        protocol: P,
        sender: Recipient,
    }
}

/// What a call is held by.
pub(super) struct Terms {
    pub(super) hold: Arc<Hold>,
    pub(super) cost: u64,
    pub(super) max_wait: Duration,
}

impl<S, P, Req, F> ResponseFuture<S, P, Req, F> {
    pub(super) fn sent(send: impl FnOnce() -> F, terms: Terms, protocol: P) -> Self {
        let (stamp, sender) = (terms.hold.stamp(), Recipient::Unlocated(Caller::current()));
        Self { held: None, sent: Some(send()), stamp, had_waited: false, terms, protocol, sender }
    }

    pub(super) fn held(held: Held<S, Req>, terms: Terms, protocol: P) -> Self {
        let sender = Recipient::Unlocated(Caller::current());
        Self {
            held: Some(Box::new(held)),
            sent: None,
            stamp: None,
            had_waited: false,
            terms,
            protocol,
            sender,
        }
    }
}

impl<S, P, Req, F> Future for ResponseFuture<S, P, Req, F>
where
    S: Service<Req, Future = F> + Clone,
    F: Future<Output = Result<S::Response, S::Error>>,
    P: Classify<S::Response, S::Error> + Reject<S::Response, S::Error>,
{
    type Output = Result<S::Response, P::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(held) = this.held {
            match ready!(held.poll_release(this.sender, cx)) {
                Release::Ready => {}
                Release::NotReady(error) => {
                    return Poll::Ready(Err(this.protocol.pass_error(error)));
                }
                Release::Elsewhere(rejected) => return Poll::Ready(this.protocol.reject(rejected)),
                Release::TooLate(rejected) => {
                    held.wait.hold.source.emit(Event::CooldownRejected);
                    return Poll::Ready(this.protocol.reject(rejected));
                }
            }
        }
        if let Some(held) = this.held.take() {
            let Held { mut service, request, caller, wait } = *held;
            *this.had_waited = wait.has_had_its_wait();
            this.terms.hold = Arc::clone(&wait.hold);
            *this.stamp = wait.hold.stamp();
            this.sent.set(Some(caller.call(|| service.call(request))));
        }

        let outcome =
            ready!(this.sent.as_pin_mut().expect("a call is either held or sent").poll(cx));
        let verdict = this.protocol.classify(&outcome);
        let Terms { ref hold, cost, max_wait } = *this.terms;
        let hold = hold.latest();
        let notice = match this.stamp.filter(|_| hold.settings.paces()) {
            _ if verdict.rest().is_some() && this.sender.is(Role::Failover) => {
                verdict.rest().map(|time| hold.rest(time))
            }
            Some(sent) => {
                let response = outcome.as_ref().ok().filter(|_| hold.settings.learns);
                let readings = response.map(|it| this.protocol.allowances(it)).unwrap_or_default();
                hold.hear(
                    Answer { sent, verdict, readings, cost, had_waited: *this.had_waited },
                    max_wait,
                )
            }
            None => pause_asked_by(&verdict).map(|hint| hold.pause(hint, max_wait)),
        };
        if let Some(notice) = notice {
            this.sender.post(notice);
        }
        Poll::Ready(outcome.map_err(|error| this.protocol.pass_error(error)))
    }
}

impl<S, P, Req, F> fmt::Debug for ResponseFuture<S, P, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
