use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::Extensions;
use pin_project_lite::pin_project;
use tower_keel_core::BoxError;

use super::InvalidUrl;
use crate::message::HttpResponse;

pin_project! {
    /// The future of [`Endpoint`](super::Endpoint).
    pub struct ResponseFuture<F> {
        // `None` if the request could not be given its URL.
        #[pin]
        pub(super) inner: Option<F>,
        pub(super) extensions: Extensions,
    }
}

impl<F, Res: HttpResponse, Err: Into<BoxError>> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Res, Err>>,
{
    type Output = Result<Res, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let inner = this.inner.as_pin_mut().ok_or(InvalidUrl)?;
        let mut response = ready!(inner.poll(cx)).map_err(Into::into)?;
        response.extensions_mut().extend(mem::take(this.extensions));
        Poll::Ready(Ok(response))
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
