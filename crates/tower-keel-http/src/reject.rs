//! The answers that the layers give in place of the service's.

use std::{convert::Infallible, error::Error, sync::Arc};

use http::{HeaderValue, Response, StatusCode, header::RETRY_AFTER};
use tower_keel_core::{
    BoxError, DeadlineExceeded, Rejected,
    internal::{
        chain,
        protocol::{Answer, Decline},
    },
    protocol::{Reject, Side},
};

use crate::{Client, Http, Server, hint::SHOULD_RETRY, shed};

impl<Res, Err: Into<BoxError> + 'static, Bodies> Reject<Res, Err> for Http<Client, Bodies> {
    type Error = BoxError;

    fn reject(&self, rejected: Rejected) -> Result<Res, BoxError> {
        Err(Box::new(rejected))
    }

    fn expire(&self) -> Result<Res, BoxError> {
        Err(Box::new(DeadlineExceeded::of_dropped_call()))
    }

    fn pass_error(&self, error: Err) -> BoxError {
        chain::boxed(error)
    }
}

#[diagnostic::do_not_recommend]
impl<B: Default, Err, Bodies> Reject<Response<B>, Err> for Http<Server, Bodies> {
    type Error = Err;

    fn reject(&self, rejected: Rejected) -> Result<Response<B>, Err> {
        let reason = rejected.reason();
        let mut response = rejection_response(rejected);
        shed::mark(response.headers_mut(), reason);
        Ok(response)
    }

    fn expire(&self) -> Result<Response<B>, Err> {
        let mut response = Response::new(B::default());
        *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
        Ok(response)
    }

    fn pass_error(&self, error: Err) -> Err {
        error
    }

    fn side(&self) -> Side {
        Side::Server
    }
}

impl<B: Default, Bodies> Answer<Response<B>> for Http<Server, Bodies> {
    fn answer(error: BoxError) -> Response<B> {
        let mut response = Response::new(B::default());
        // A rejection may be that of a handler's own call, so none is marked as unprocessed.
        *response.status_mut() = match chain::refusal(&*error).or_else(|| chain::shed(&*error)) {
            Some(_) => StatusCode::SERVICE_UNAVAILABLE,
            None if chain::timeout(&*error).is_some() => StatusCode::GATEWAY_TIMEOUT,
            None => StatusCode::INTERNAL_SERVER_ERROR,
        };
        response.extensions_mut().insert(Arc::<dyn Error + Send + Sync>::from(error));
        response
    }
}

impl<B, Bodies> Decline<Response<B>> for Http<Server, Bodies> {
    fn decline(&self, response: &mut Response<B>) {
        // `insert` would panic on a map that is full.
        let _ = response.headers_mut().try_insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}

/// A client's breaker on an axum route fails with "`Infallible: From<Box<dyn Error>>` is not
/// satisfied". The compiler then lists the impls that there are, and this one's name is the advice.
#[derive(Debug)]
pub enum OnAnAxumRouteUseHttpServerNotHttpClient {}

impl From<OnAnAxumRouteUseHttpServerNotHttpClient> for Infallible {
    fn from(never: OnAnAxumRouteUseHttpServerNotHttpClient) -> Self {
        match never {}
    }
}

/// The same for Tower's `.timeout()` among a server's layers.
#[derive(Debug)]
pub enum PutPresetsServerAboveTowersTimeoutOrUseDeadlineLayer {}

impl From<PutPresetsServerAboveTowersTimeoutOrUseDeadlineLayer> for Infallible {
    fn from(never: PutPresetsServerAboveTowersTimeoutOrUseDeadlineLayer) -> Self {
        match never {}
    }
}

/// The 503 that stands for `rejected`: no body, `Retry-After`, and `rejected` as an extension.
///
/// [`Http::server`] answers with this. A proxy can do the same for its client's rejections.
pub fn rejection_response<B: Default>(rejected: Rejected) -> Response<B> {
    let wait = rejected.retry_after();
    // Rounded up, so that nobody comes back early.
    let seconds = wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0)).max(1);
    let mut response = Response::new(B::default());
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response.headers_mut().insert(RETRY_AFTER, seconds.into());
    response.extensions_mut().insert(rejected);
    response
}
