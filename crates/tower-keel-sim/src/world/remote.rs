//! A server's layers as its client sees them.

use std::{
    error::Error,
    fmt,
    pin::Pin,
    sync::Arc,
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
    S: Service<Request<String>, Response = Response<B>, Error: Into<BoxError>, Future: 'static>,
{
    type Response = Response<String>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<String>, BoxError>>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<String>) -> Self::Future {
        let answer = apart(set_aside(|| self.0.call(request)));
        Box::pin(async {
            let mut response = answer.await.map_err(Into::into)?.map(|_| String::new());
            response.extensions_mut().remove::<Rejected>();
            // The errors of a simulated server are those of the network, which no layer of a real one could answer.
            match response.extensions_mut().remove() {
                Some(error) => Err(Network(error).into()),
                None => Ok(response),
            }
        })
    }
}

#[derive(Debug)]
struct Network(Arc<dyn Error + Send + Sync>);

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the network failed")
    }
}

impl Error for Network {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}
