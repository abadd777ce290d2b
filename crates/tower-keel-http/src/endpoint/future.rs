use std::{
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::Extensions;
use pin_project_lite::pin_project;
use tower_keel_core::{BoxError, internal::scope::Caller};
use tower_service::Service;

use super::{Base, InvalidRequest, OwnAccount, Readdress, rewrite::Reading};
use crate::message::HttpResponse;

pin_project! {
    /// The future of [`Endpoint`](super::Endpoint).
    pub struct ResponseFuture<S, Req, F> {
        pub(super) refusal: Option<InvalidRequest>,
        pub(super) held: Option<Box<Held<S, Req>>>,
        #[pin]
        pub(super) inner: Option<F>,
        pub(super) extensions: Extensions,
        pub(super) is_own_account: bool,
        pub(super) base: Arc<Base>,
    }
}

/// A request whose body is being read, and the service that is ready for it.
pub(super) struct Held<S, Req> {
    pub(super) service: S,
    pub(super) request: Req,
    pub(super) reading: Reading,
    pub(super) caller: Caller,
}

impl<S, Req: Readdress, F, Res: HttpResponse, Err: Into<BoxError>> Future
    for ResponseFuture<S, Req, F>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<Res, Err>>,
{
    type Output = Result<Res, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        this.refusal.take().map_or(Ok(()), Err)?;
        if let Some(held) = this.held {
            let body = ready!(held.reading.whole.as_mut().poll(cx))?;
            held.reading.finish(&mut held.request, body, this.base);
        }
        if let Some(Held { mut service, request, caller, .. }) = this.held.take().map(|it| *it) {
            this.inner.set(Some(caller.call(|| service.call(request))));
        }
        let outcome = ready!(this.inner.as_pin_mut().expect("polled after completion").poll(cx));
        let mut response = match (outcome.map_err(Into::into), this.base.has_query()) {
            (Ok(response), true) => response.filter_query(&|query| this.base.rest_of(query)),
            #[cfg(feature = "reqwest")]
            (Err(mut error), true) => {
                crate::reqwest::hide_credentials(&mut error);
                return Poll::Ready(Err(error));
            }
            (outcome, _) => outcome?,
        };
        response.extensions_mut().extend(mem::take(this.extensions));
        if *this.is_own_account && response.head().status.is_client_error() {
            response.extensions_mut().insert(OwnAccount);
        }
        Poll::Ready(Ok(response))
    }
}

impl<S, Req, F> fmt::Debug for ResponseFuture<S, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
