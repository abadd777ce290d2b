use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower_keel_core::{
    Priority,
    internal::{protocol::Carry, scope},
    protocol::{Classify, Reject, Target},
};
use tower_service::Service;

use super::{permit::Permit, wait::Wait};
use crate::held::Held;

pin_project! {
    /// The future of [`Concurrency`](super::Concurrency).
    pub struct ResponseFuture<S, P, Req, F, C = P> {
        pub(super) held: Option<Box<Held<S, Req, Wait>>>,
        #[pin]
        pub(super) inner: Option<F>,
        pub(super) permit: Option<Permit>,
        pub(super) priority: Priority,
        pub(super) protocol: P,
        pub(super) carrier: PhantomData<fn() -> C>,
    }
}

impl<S, P, Req, F, C> Future for ResponseFuture<S, P, Req, F, C>
where
    S: Service<Req, Future = F> + Clone,
    F: Future<Output = Result<S::Response, S::Error>>,
    P: Classify<S::Response, S::Error> + Reject<S::Response, S::Error> + Target<Req>,
    C: Carry<S::Response>,
{
    type Output = Result<C::Carrier, P::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let protocol = &*this.protocol;
        if let Some(held) = this.held {
            let turn = |wait: &mut Wait, cx: &mut Context<'_>| match this.permit {
                Some(_) => Poll::Ready(Ok(())),
                None => wait.poll(cx).map_ok(|permit| *this.permit = Some(permit)),
            };
            match ready!(held.poll(cx, turn)) {
                Ok(ready) => ready.map_err(|error| protocol.pass_error(error))?,
                Err(rejected) => {
                    return Poll::Ready(protocol.reject(rejected).map(|it| C::carry(it, || None)));
                }
            }
        }
        let outcome = ready!(scope::with_priority(*this.priority, || {
            if let Some(held) = this.held.take() {
                this.inner.set(Some(held.send(protocol, drop)));
            }
            this.inner.as_pin_mut().expect("a call is either held or started").poll(cx)
        }));

        let permit = this.permit.take().map(|permit| permit.answered(&protocol.classify(&outcome)));
        let mut response = outcome.map_err(|error| protocol.pass_error(error))?;
        C::mark_started(&mut response);
        Poll::Ready(Ok(C::carry(response, || Some(Box::new(permit?)))))
    }
}

impl<S, P, Req, F, C> fmt::Debug for ResponseFuture<S, P, Req, F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
