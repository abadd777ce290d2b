//! A copy of all of a request but its headers and its body.

use std::fmt;

use http::{Extensions, HeaderMap, Method, Request, Uri, Version};

/// As `http`'s `Parts`, which can't be made without first making a default one.
#[derive(Clone)]
pub struct Head {
    method: Method,
    /// The target.
    pub uri: Uri,
    version: Version,
    pub(crate) extensions: Extensions,
}

impl Head {
    /// Copies the head of `request`.
    #[inline]
    pub fn of<B>(request: &Request<B>) -> Self {
        Self {
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            extensions: request.extensions().clone(),
        }
    }

    /// The request of this head, `headers` and `body`.
    pub fn into_request<B>(self, headers: HeaderMap, body: B) -> Request<B> {
        let mut request = Request::new(body);
        *request.method_mut() = self.method;
        *request.uri_mut() = self.uri;
        *request.version_mut() = self.version;
        *request.headers_mut() = headers;
        *request.extensions_mut() = self.extensions;
        request
    }
}

// It holds credentials.
impl fmt::Debug for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head").finish_non_exhaustive()
    }
}
