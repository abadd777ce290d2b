//! One view of the `http` crate's responses and reqwest's.

use std::fmt;

use http::{Extensions, HeaderMap, StatusCode};

/// A response, as a classifier sees it.
#[derive(Clone, Copy)]
pub struct ResponseHead<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) extensions: &'a Extensions,
}

impl<'a> ResponseHead<'a> {
    /// Its status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Its headers.
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// Its extensions.
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }
}

impl fmt::Debug for ResponseHead<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseHead").field("status", &self.status).finish_non_exhaustive()
    }
}

#[diagnostic::on_unimplemented(
    message = "`Http` does not know the response type `{Self}`",
    note = "it knows `http::Response`, and `reqwest::Response` with tower-keel's `reqwest` feature"
)]
pub trait HttpResponse {
    fn head(&self) -> ResponseHead<'_>;
}

impl<B> HttpResponse for http::Response<B> {
    fn head(&self) -> ResponseHead<'_> {
        ResponseHead {
            status: self.status(),
            headers: self.headers(),
            extensions: self.extensions(),
        }
    }
}
