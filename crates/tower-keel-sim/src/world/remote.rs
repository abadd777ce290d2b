//! A server's layers as its client sees them.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use http::{Request, Response};
use tower_keel_core::{BoxError, Rejected, apart, internal::scope::set_aside};
use tower_service::Service;

/// What [`Worlds::guarded`](crate::Worlds::guarded) puts beneath the client's stack. As over a network, the layers on
/// either side know nothing of each other.
#[derive(Clone, Debug)]
pub struct Remote<S>(pub(super) S);

impl<S, B> Service<Request<String>> for Remote<S>
where
    S: Service<Request<String>, Response = Response<B>, Error = BoxError, Future: 'static>,
{
    type Response = Response<String>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<String>, BoxError>>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<String>) -> Self::Future {
        let answer = apart(set_aside(|| self.0.call(request)));
        Box::pin(async {
            let mut response = answer.await?.map(|_| String::new());
            response.extensions_mut().remove::<Rejected>();
            Ok(response)
        })
    }
}
