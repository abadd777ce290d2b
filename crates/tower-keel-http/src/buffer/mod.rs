//! What a [`BufferResponseLayer`](crate::BufferResponseLayer) makes.

pub(crate) mod layer;

mod body;
mod event;
mod future;
mod plan;
mod reading;
mod scanner;
mod service;

use std::{error::Error, fmt};

pub use body::BufferedBody;
use bytes::Bytes;
pub(crate) use event::is_event_stream;
pub use event::{Event, EventKind};
pub use future::ResponseFuture;
use http::Response;
use http_body::Body;
pub(crate) use scanner::HiddenFailure;
pub(crate) use sealed::Bufferable;
pub use service::BufferResponse;
use tower_keel_core::BoxError;

mod sealed {
    use super::{BufferedBody, Response};
    use crate::message::HttpResponse;

    /// A response whose body can be taken out and put back.
    #[diagnostic::on_unimplemented(
        message = "`BufferResponseLayer` does not know the response type `{Self}`",
        note = "it knows `http::Response`, and `reqwest::Response` with the `reqwest` feature"
    )]
    pub trait Bufferable: HttpResponse {
        type Body;
        type Buffered;

        /// With nothing read ahead.
        fn pass(self) -> Self::Buffered;

        fn open(self) -> Response<Self::Body>;

        fn close(response: Response<BufferedBody<Self::Body>>) -> Self::Buffered;
    }
}

impl<B: Body<Error: Into<BoxError>>> Bufferable for Response<B> {
    type Body = B;
    type Buffered = Response<BufferedBody<B>>;

    fn pass(self) -> Self::Buffered {
        self.map(|body| BufferedBody::new(body, None))
    }

    fn open(self) -> Self {
        self
    }

    fn close(response: Self::Buffered) -> Self::Buffered {
        response
    }
}

/// The extension that shows a classifier what has been read.
#[derive(Clone)]
pub(crate) struct BufferedBytes(pub(crate) Bytes);

/// The body of a successful response failed while it was being buffered.
#[derive(Debug)]
pub(crate) struct BodyCut(BoxError);

impl fmt::Display for BodyCut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response body was cut short")
    }
}

impl Error for BodyCut {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}
