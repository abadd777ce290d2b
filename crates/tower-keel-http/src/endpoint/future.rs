use std::{
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::Extensions;
use pin_project_lite::pin_project;
use tower_keel_core::BoxError;

use super::{InvalidUrl, Target};
use crate::message::HttpResponse;

pin_project! {
    /// The future of [`Endpoint`](super::Endpoint).
    pub struct ResponseFuture<F> {
        // `None` if the request could not be given its URL.
        #[pin]
        pub(super) inner: Option<F>,
        pub(super) extensions: Result<Extensions, InvalidUrl>,
        // There if it has a query to keep out of the outcome.
        pub(super) target: Option<Arc<Target>>,
    }
}

impl<F, Res: HttpResponse, Err: Into<BoxError>> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Res, Err>>,
{
    type Output = Result<Res, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let extensions = this.extensions.as_mut().map_err(|error| error.clone())?;
        let inner = this.inner.as_pin_mut().expect("a request that got its URL was sent");
        let mut response = match (ready!(inner.poll(cx)).map_err(Into::into), this.target) {
            (Ok(response), Some(target)) => response.without_query_of(target),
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
