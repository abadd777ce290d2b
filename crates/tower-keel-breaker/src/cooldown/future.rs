use std::{
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep_until};
use tower_keel_core::{
    Health, RejectReason, Rejected,
    internal::{
        scope::{self, Caller, Notice, Recipient},
        telemetry::Event,
        time::{Instant, after, scale},
    },
    protocol::{Classify, Reject},
};
use tower_service::Service;

use super::hold::{Admission, Hold, Waiter};

pin_project! {
    /// The future of [`Cooldown`](super::Cooldown).
    pub struct ResponseFuture<S, P, Req, F> {
        held: Option<Box<Held<S, Req>>>,
        #[pin]
        sent: Option<F>,
        hold: Arc<Hold>,
        protocol: P,
        max_wait: Duration,
        sender: Recipient,
    }
}

/// A request that waits for the end of a pause.
pub(super) struct Held<S, Req> {
    service: S,
    request: Req,
    caller: Caller,
    since: Instant,
    limit: Instant,
    sleep: Option<(Pin<Box<Sleep>>, Waiter)>,
    newcomer: bool,
    slept: bool,
    pauses: u32,
}

enum Release<E> {
    Ready,
    NotReady(E),
    TooLate(Rejected),
}

impl<S: Service<Req> + Clone, Req> Held<S, Req> {
    pub(super) fn new(service: S, request: Req, max_wait: Duration) -> Self {
        let since = Instant::now();
        Self {
            service,
            request,
            caller: Caller::current(),
            since,
            limit: after(since, max_wait),
            sleep: None,
            newcomer: true,
            slept: false,
            pauses: 0,
        }
    }

    fn poll_release(
        &mut self,
        hold: &Arc<Hold>,
        sender: &mut Recipient,
        cx: &mut Context<'_>,
    ) -> Poll<Release<S::Error>> {
        let now = loop {
            if let Some((sleep, _)) = &mut self.sleep {
                ready!(sleep.as_mut().poll(cx));
                (self.sleep, self.slept) = (None, true);
            }
            // Asked again on every wake-up, since another answer may have begun a new pause.
            let now = Instant::now();
            let newcomer = mem::take(&mut self.newcomer) && !sender.has_resent();
            let deadline = scope::deadline();
            let can_wait_until =
                |until| until <= self.limit && deadline.is_none_or(|deadline| until < deadline);
            let (place, waiter) = match hold.join(now, newcomer, can_wait_until) {
                Admission::Wait(place, waiter) => (place, waiter),
                Admission::TooLate { until } => {
                    let rejected = Rejected::new(RejectReason::Cooldown, until - now);
                    return Poll::Ready(Release::TooLate(rejected));
                }
                Admission::Go => break now,
            };
            let limit = deadline.map_or(self.limit, |deadline| deadline.min(self.limit));
            // Who has sat out more pauses goes sooner, so that nobody starves.
            self.pauses = self.pauses.saturating_add(1);
            let release = (place.released - place.until).min((limit - place.until) / 2);
            let stagger = scale(release, place.share) / self.pauses;
            self.sleep = Some((Box::pin(sleep_until(place.until + stagger)), waiter));
            // It may be queued for capacity, which it must not win and sleep on.
            self.service = self.service.clone();
        };
        if mem::take(&mut self.slept) {
            hold.source.emit(Event::CooldownWaited(now - self.since));
            if scope::expiry().is_some() && sender.ask_to_resend() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        self.service
            .poll_ready(cx)
            .map(|ready| ready.map_or_else(Release::NotReady, |()| Release::Ready))
    }
}

impl<S, P, Req, F> ResponseFuture<S, P, Req, F> {
    pub(super) fn sent(sent: F, hold: Arc<Hold>, protocol: P, max_wait: Duration) -> Self {
        Self {
            held: None,
            sent: Some(sent),
            hold,
            protocol,
            max_wait,
            sender: Recipient::Unlocated(Caller::current()),
        }
    }

    pub(super) fn held(
        held: Held<S, Req>,
        hold: Arc<Hold>,
        protocol: P,
        max_wait: Duration,
    ) -> Self {
        Self {
            held: Some(Box::new(held)),
            sent: None,
            hold,
            protocol,
            max_wait,
            sender: Recipient::Unlocated(Caller::current()),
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
            match ready!(held.poll_release(this.hold, this.sender, cx)) {
                Release::Ready => {}
                Release::NotReady(error) => {
                    return Poll::Ready(Err(this.protocol.pass_error(error)));
                }
                Release::TooLate(rejected) => {
                    this.hold.source.emit(Event::CooldownRejected);
                    return Poll::Ready(this.protocol.reject(rejected));
                }
            }
        }
        if let Some(held) = this.held.take() {
            let Held { mut service, request, caller, .. } = *held;
            this.sent.set(Some(caller.call(|| service.call(request))));
        }

        let outcome =
            ready!(this.sent.as_pin_mut().expect("a call is either held or sent").poll(cx));
        let verdict = this.protocol.classify(&outcome);
        if let Some(hint) = verdict.hint().filter(|_| verdict.health() != Health::Healthy) {
            let (now, max_wait) = (Instant::now(), *this.max_wait);
            let pause = this.hold.extend(now, hint) - now;
            // A retry above need not sleep for an attempt that would be rejected.
            let until = now + pause.saturating_sub(max_wait);
            this.sender.post(Notice { until, reason: RejectReason::Cooldown });
        }
        Poll::Ready(outcome.map_err(|error| this.protocol.pass_error(error)))
    }
}

impl<S, P, Req, F> fmt::Debug for ResponseFuture<S, P, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
