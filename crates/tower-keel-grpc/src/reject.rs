//! The answers that the layers give in place of the service's.

use std::sync::Arc;

use http::Response;
use tonic::{Status, body::Body};
use tower_keel_core::{
    BoxError, Rejected,
    internal::{
        chain,
        protocol::{Answer, CarriedPermit, Carry, Decline},
    },
    protocol::{Reject, Side},
};

use tower_keel_http::{PermitBody, shed};

use crate::{Grpc, Server, status::PUSHBACK, timeout};

impl<Res, Err: Into<BoxError>> Reject<Res, Err> for Grpc {
    type Error = BoxError;

    // tonic shows an error as UNKNOWN unless it holds a `Status`.
    fn reject(&self, rejected: Rejected) -> Result<Res, BoxError> {
        let mut status = Status::unavailable(rejected.to_string());
        status.set_source(Arc::new(rejected));
        Err(status.into())
    }

    fn expire(&self) -> Result<Res, BoxError> {
        Err(timeout::expired().into())
    }

    fn pass_error(&self, error: Err) -> BoxError {
        error.into()
    }
}

#[diagnostic::do_not_recommend]
impl<B: Default, Err> Reject<Response<B>, Err> for Grpc<Server> {
    type Error = Err;

    fn reject(&self, rejected: Rejected) -> Result<Response<B>, Err> {
        // Some clients read more than 32 bits as "do not retry".
        let millis =
            i32::try_from(rejected.retry_after().as_micros().div_ceil(1000)).unwrap_or(i32::MAX);
        let mut response = Status::unavailable(rejected.to_string()).into_http::<B>();
        response.headers_mut().insert(PUSHBACK, millis.into());
        shed::mark(response.headers_mut(), rejected.reason());
        response.extensions_mut().insert(rejected);
        Ok(response)
    }

    fn expire(&self) -> Result<Response<B>, Err> {
        Ok(timeout::expired().into_http())
    }

    fn pass_error(&self, error: Err) -> Err {
        error
    }

    fn side(&self) -> Side {
        Side::Server
    }
}

impl<B: Default> Answer<Response<B>> for Grpc<Server> {
    fn answer(error: BoxError) -> Response<B> {
        let status = match Status::try_from_error(error) {
            Ok(status) => status,
            Err(error) if chain::timeout(&*error).is_some() => timeout::expired(),
            Err(error) if chain::shed(&*error).is_some() => Status::unavailable("overloaded"),
            Err(error) => {
                let mut status = Status::internal("the service failed");
                status.set_source(error.into());
                status
            }
        };
        status.into_http()
    }
}

impl<S> Carry<Response<Body>> for Grpc<S> {
    type Carrier = Response<Body>;

    fn carry(
        response: Response<Body>,
        permit: impl FnOnce() -> Option<CarriedPermit>,
    ) -> Response<Body> {
        response.map(|body| Body::new(PermitBody::new(body, permit)))
    }

    fn mark_started(response: &mut Response<Body>) {
        unmark(response);
    }
}

/// tonic hands a status on with its metadata, and a pushback invites a retry as much as the mark does.
pub(crate) fn unmark<B>(response: &mut Response<B>) {
    if shed::unmark(response) {
        response.headers_mut().remove(PUSHBACK);
    }
}

impl<B> Decline<Response<B>> for Grpc<Server> {
    fn decline(&self, response: &mut Response<B>) {
        // `insert` would panic on a map that is full.
        let _ = response.headers_mut().try_insert(PUSHBACK, (-1).into());
    }
}
