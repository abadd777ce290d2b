use http::Response;
use http_body::Body;
use tower_keel_core::BoxError;

use super::ResumedBody;
use crate::buffer::Bufferable;

/// A response that can be given a [`ResumedBody`].
#[diagnostic::on_unimplemented(
    message = "`ResumeLayer` does not know the response type `{Self}`",
    note = "it knows `http::Response` with a `Send` body, and `reqwest::Response` with the `reqwest` feature"
)]
pub trait Resumable:
    Bufferable<Body: Body<Data: Send, Error: Into<BoxError>> + Send> + Send + 'static
{
    type Resumed;

    /// Of its URL, after any redirects and without an endpoint's base path.
    fn path(&self) -> Option<String> {
        None
    }

    fn resumed(response: Response<ResumedBody>) -> Self::Resumed;
}

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static> Resumable for Response<B> {
    type Resumed = Response<ResumedBody>;

    fn resumed(response: Self::Resumed) -> Self::Resumed {
        response
    }
}
