use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;

use crate::internal::scope;

/// Runs `future` apart from the call that awaits it, as if it had been spawned.
///
/// The layers above a future reach the clients that it uses: with their deadline, and with their
/// budget if a client has none. That is wrong for work that is not that call's own:
///
/// - a future that several callers share, such as a token refresh or a cache fill, which would
///   keep to the deadline of whichever polls it;
/// - a call whose result is of no account to the caller, such as an audit record.
///
/// Make the call inside `future`, with `oneshot` or in an `async` block: `Service::call` on its
/// own already sees the layers above.
///
/// ```
/// use futures_util::FutureExt;
/// use tower_keel::apart;
///
/// async fn fetch_token() -> String {
///     // A call through a client with retries.
/// #   String::new()
/// }
///
/// let token = apart(fetch_token()).shared();
/// ```
pub fn apart<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    Apart { inner: Some(future.into_future()), context: scope::Context::default() }
}

pin_project! {
    struct Apart<F> {
        #[pin]
        inner: Option<F>,
        context: scope::Context,
    }

    impl<F> PinnedDrop for Apart<F> {
        // A breaker looks at the deadline when its call is dropped.
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            this.context.stand_in(|| this.inner.set(None));
        }
    }
}

impl<F: Future> Future for Apart<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.context
            .stand_in(|| this.inner.as_pin_mut().map_or(Poll::Pending, |inner| inner.poll(cx)))
    }
}
