use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::time::{Sleep, sleep};
use tower_keel_core::{
    Rejected,
    internal::{
        group::Group,
        key::{KeyOf, Keying},
        protocol::Outlook,
    },
    key::Unkeyed,
    protocol::{Classify, Reject, Target},
};
use tower_service::Service;

use super::ResponseFuture;
use crate::{CircuitBreaker, permit::Permit, wakeups::Wakeup};

/// The service that a [`CircuitBreakerLayer`](crate::CircuitBreakerLayer) makes.
#[derive(Debug)]
#[rustfmt::skip] // The compiler quotes the next line.
pub struct CircuitBreakerService<S, P, K = Unkeyed> { // Not a Service? ServiceExt::oneshot(it, request) says why.
    inner: S,
    protocol: P,
    key: K,
    breaker: CircuitBreaker,
    /// Set if `poll_ready` found the circuit open. The inner service was then not
    /// asked, so the next call must be rejected even if the circuit has closed since.
    rejection: Option<Box<Rejected>>,
    /// Set while `poll_ready` waits.
    waiting: Option<Box<Waiting>>,
}

#[derive(Debug)]
struct Waiting {
    change: Wakeup,
    /// For a breaker that is not ready while it is open.
    probe_is_due: Option<Pin<Box<Sleep>>>,
}

impl Waiting {
    /// Ready when the circuit has changed, or its `rejection` may be over.
    fn poll(&mut self, rejection: Option<&Rejected>, cx: &mut Context<'_>) -> Poll<()> {
        match (self.change.as_mut().poll(cx), rejection) {
            (Poll::Pending, Some(rejected)) => {
                let timer = || Box::pin(sleep(rejected.retry_after()));
                self.probe_is_due.get_or_insert_with(timer).as_mut().poll(cx)
            }
            (changed, _) => changed,
        }
    }
}

impl<S, P, K> CircuitBreakerService<S, P, K> {
    pub(super) fn new(inner: S, protocol: P, key: K, breaker: CircuitBreaker) -> Self {
        Self { inner, protocol, key, breaker, rejection: None, waiting: None }
    }

    tower_keel_core::inner_accessors!(S);
}

impl<S: Clone, P: Clone, K: Clone> Clone for CircuitBreakerService<S, P, K> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.protocol.clone(), self.key.clone(), self.breaker.clone())
    }
}

impl<S, P, K, Req> Service<Req> for CircuitBreakerService<S, P, K>
where
    S: Service<Req> + Clone,
    P: Classify<S::Response, S::Error> + Reject<S::Response, S::Error> + Target<Req> + Clone,
    K: KeyOf<Req>,
{
    type Response = S::Response;
    type Error = P::Error;
    type Future = ResponseFuture<P, S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        // A keyed circuit is not known until the request is.
        let (keying, circuits) = (self.key.keying(), self.breaker.circuits());
        let circuit =
            matches!(keying, Keying::Single | Keying::Balanced).then_some(&circuits.unkeyed);
        let ready = loop {
            let (rejection, may_spare) = circuit.and_then(|circuit| circuit.would_reject()).unzip();
            self.rejection = rejection.map(Box::new);
            if may_spare == Some(true)
                && keying == Keying::Single
                && let Poll::Ready(ready) = self.inner.poll_ready(cx)
            {
                self.rejection = None;
                break ready;
            }
            if self.rejection.is_some() {
                // Gives back any capacity that an earlier poll reserved or queued for.
                self.inner = self.inner.clone();
                if keying != Keying::Balanced {
                    break Ok(());
                }
            } else if let Poll::Ready(ready) = self.inner.poll_ready(cx) {
                break ready;
            }
            // The circuit may open before the inner service is ready. Going round again
            // catches a change from just before the listening began.
            match &mut self.waiting {
                Some(waiting) => ready!(waiting.poll(self.rejection.as_deref(), cx)),
                None if circuit.is_none() => return Poll::Pending,
                None => {}
            }
            let change = circuit.map(|circuit| circuit.common.wakeups.next());
            self.waiting = change.map(|change| Box::new(Waiting { change, probe_is_due: None }));
        };
        drop(self.waiting.take());
        Poll::Ready(ready.map_err(|error| self.protocol.pass_error(error)))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let (protocol, keying, circuits) =
            (&self.protocol, self.key.keying(), self.breaker.circuits());
        if let Some(rejected) = self.rejection.take() {
            circuits.unkeyed.announce_rejection();
            return ResponseFuture::rejected(*rejected, protocol.clone());
        }
        if keying == Keying::Single {
            circuits.note_unkeyed_call();
        }
        let circuit = match self.key.key_of(&request) {
            Some(key) => circuits.keyed(&key),
            None => Arc::clone(&circuits.unkeyed),
        };
        let permit = match keying {
            Keying::Off => Ok(Permit::unrecorded(circuit)),
            // A balancer has to know of a rejection before there is a request.
            Keying::Balanced => Permit::request(circuit, protocol.side(), Group::default),
            _ => Permit::request(circuit, protocol.side(), || {
                Group::of(protocol, &request, self.key.member())
            }),
        };
        match permit {
            Ok(mut permit) => {
                if keying == Keying::Balanced {
                    permit.tell_nobody();
                }
                ResponseFuture::admitted(self.inner.call(request), permit, protocol.clone())
            }
            Err(rejected) => {
                // Dropping the ready instance gives back the capacity that it reserved.
                self.inner = self.inner.clone();
                // The circuit has opened since it was ready, and a retry will reach another replica.
                let rejected = if keying == Keying::Balanced {
                    rejected.with_outlook(Outlook::Passing)
                } else {
                    rejected
                };
                ResponseFuture::rejected(rejected, protocol.clone())
            }
        }
    }
}
