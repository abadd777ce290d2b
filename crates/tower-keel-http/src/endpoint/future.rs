use std::{
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::Extensions;
use pin_project_lite::pin_project;
use tower_keel_core::BoxError;

use super::{Base, InvalidUrl};
use crate::message::HttpResponse;

pin_project! {
    /// The future of [`Endpoint`](super::Endpoint).
    pub struct ResponseFuture<F> {
        #[pin]
        pub(super) state: State<F>,
    }
}

pin_project! {
    #[project = StateProjection]
    pub(super) enum State<F> {
        Sent {
            #[pin]
            inner: F,
            extensions: Extensions,
            // There if it has a query to keep out of the outcome.
            base: Option<Arc<Base>>,
        },
        Refused { error: InvalidUrl },
    }
}

impl<F, Res: HttpResponse, Err: Into<BoxError>> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Res, Err>>,
{
    type Output = Result<Res, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (inner, extensions, base) = match self.project().state.project() {
            StateProjection::Sent { inner, extensions, base } => (inner, extensions, base),
            StateProjection::Refused { error } => return Poll::Ready(Err(error.clone().into())),
        };
        let mut response = match (ready!(inner.poll(cx)).map_err(Into::into), base) {
            (Ok(response), Some(base)) => response.filter_query(&|query| base.rest_of(query)),
            #[cfg(feature = "reqwest")]
            (Err(mut error), Some(_)) => {
                crate::reqwest::hide_credentials(&mut error);
                return Poll::Ready(Err(error));
            }
            (outcome, _) => outcome?,
        };
        response.extensions_mut().extend(mem::take(extensions));
        Poll::Ready(Ok(response))
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
