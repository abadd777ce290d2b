//! One view of the `http` crate's messages and reqwest's.

use std::{any::Any, fmt};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderValue, Method, StatusCode, Version,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH},
};
use http_body_util::Full;
use tower_keel_core::Summary;

use crate::buffer::BufferedBytes;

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

    /// As much of its body as a [`BufferResponseLayer`](crate::BufferResponseLayer)
    /// beneath has read.
    pub fn body(&self) -> Option<&'a [u8]> {
        self.extensions.get::<BufferedBytes>().map(|bytes| &bytes.0[..])
    }
}

impl fmt::Debug for ResponseHead<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseHead").field("status", &self.status).finish_non_exhaustive()
    }
}

#[diagnostic::on_unimplemented(
    message = "`Http` does not know the request type `{Self}`",
    note = "it knows `http::Request`, and `reqwest::Request` with tower-keel's `reqwest` feature"
)]
pub trait HttpRequest {
    fn method(&self) -> &Method;

    fn path(&self) -> &str;

    fn headers(&self) -> &HeaderMap;

    fn headers_mut(&mut self) -> &mut HeaderMap;

    fn with_extensions<R>(&mut self, action: impl FnOnce(&mut Extensions) -> R) -> R;
}

impl<B> HttpRequest for http::Request<B> {
    fn method(&self) -> &Method {
        self.method()
    }

    fn path(&self) -> &str {
        self.uri().path()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn with_extensions<R>(&mut self, action: impl FnOnce(&mut Extensions) -> R) -> R {
        action(self.extensions_mut())
    }
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Whether `response` can be kept unread at no cost to other calls. A short body takes no permit, and leaves an HTTP/1 connection by
/// itself, but stays in the window that an HTTP/2 connection's streams share.
pub(crate) fn is_light(response: &(impl HttpResponse + 'static)) -> bool {
    const SHORT: u64 = 4096;
    let (head, any) = (response.head(), response as &dyn Any);
    let read = head.body().map_or(0, |body| body.len() as u64);
    let is_short =
        |length| length <= SHORT && (length == read || response.version() < Version::HTTP_2);
    head.status.as_u16() >= 400
        && (content_length(head.headers).is_some_and(is_short)
            || any.is::<http::Response<()>>()
            || any.is::<http::Response<String>>()
            || any.is::<http::Response<Full<Bytes>>>())
}

/// `None` if the content is not compressed.
pub(crate) fn content_encoding(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(CONTENT_ENCODING).filter(|it| *it != "identity")
}

/// Asks for an answer with no compression, unless the caller has chosen an encoding.
pub(crate) fn ask_for_identity(headers: &mut HeaderMap) {
    // `entry` would panic on a map that is full.
    if let Ok(entry) = headers.try_entry(ACCEPT_ENCODING) {
        let _ = entry.or_try_insert(HeaderValue::from_static("identity"));
    }
}

#[diagnostic::on_unimplemented(
    message = "`Http` does not know the response type `{Self}`",
    note = "it knows `http::Response`, and `reqwest::Response` with tower-keel's `reqwest` feature"
)]
pub trait HttpResponse: Sized {
    fn head(&self) -> ResponseHead<'_>;

    fn version(&self) -> Version;

    fn extensions_mut(&mut self) -> &mut Extensions;

    fn headers_mut(&mut self) -> &mut HeaderMap;

    /// The same, where the query of any URL that it shows has passed this filter.
    fn filter_query(self, _: &dyn Fn(&str) -> String) -> Self {
        self
    }

    /// Where it came from, after any redirects, if it says.
    #[cfg(feature = "reqwest")]
    fn url(&self) -> Option<&reqwest::Url> {
        None
    }
}

impl<B> HttpResponse for http::Response<B> {
    fn version(&self) -> Version {
        self.version()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    fn head(&self) -> ResponseHead<'_> {
        ResponseHead {
            status: self.status(),
            headers: self.headers(),
            extensions: self.extensions(),
        }
    }
}

/// How the call went that ended in `response`, which is an `http::Response` or reqwest's.
///
/// A `RetryLayer` leaves that as a [`Summary`] extension, except on a first attempt that
/// succeeds, which is spared the allocation. This reads both cases.
pub fn summary(response: &impl HttpResponse) -> Summary {
    response.head().extensions.get().cloned().unwrap_or(Summary::AT_ONCE)
}
