use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower_keel_core::{
    internal::scope,
    protocol::{Classify, Reject, Replay},
};
use tower_service::Service;

use super::pass::Pass;

pin_project! {
    /// The future of [`Failover`](crate::Failover).
    pub struct ResponseFuture<S, P, Req, Saved, F, Out> {
        #[pin]
        sent: Option<F>,
        #[pin]
        sent_next: Option<F>,
        pass: Pass<S, P, Req, Saved, Out>,
    }

    impl<S, P, Req, Saved, F, Out> PinnedDrop for ResponseFuture<S, P, Req, Saved, F, Out> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            let mut places = [this.sent, this.sent_next];
            scope::leave_steps(|| this.pass.cut_off(&mut places));
            this.pass.discard(places[1].as_mut());
        }
    }
}

impl<S, P, Req, Saved, F, Out> ResponseFuture<S, P, Req, Saved, F, Out> {
    pub(super) fn new(pass: Pass<S, P, Req, Saved, Out>) -> Self {
        Self { sent: None, sent_next: None, pass }
    }
}

impl<S, P, Req, Saved, F, Res, Err> Future for ResponseFuture<S, P, Req, Saved, F, Result<Res, Err>>
where
    S: Service<Req, Response = Res, Error = Err, Future = F> + Clone,
    F: Future<Output = Result<Res, Err>>,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, Err> + Reject<Res, Err, Error: 'static>,
    Err: 'static,
{
    type Output = Result<Res, P::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.pass.poll([this.sent, this.sent_next], cx)
    }
}

impl<S, P, Req, Saved, F, Out> fmt::Debug for ResponseFuture<S, P, Req, Saved, F, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
