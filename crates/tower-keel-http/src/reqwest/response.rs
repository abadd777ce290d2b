//! Reading a response, and giving it another body.

use http::{Extensions, HeaderMap};
use reqwest::{Body, Response, ResponseBuilderExt, Url};
use tower_keel_core::internal::protocol::{CarriedPermit, Carry};

use super::address::{SentTo, filter_query};
use crate::{
    Http, PermitBody, ResponseHead,
    buffer::{Bufferable, BufferedBody},
    message::HttpResponse,
    resume::{Resumable, ResumedBody},
};

impl HttpResponse for Response {
    fn version(&self) -> http::Version {
        self.version()
    }

    fn head(&self) -> ResponseHead<'_> {
        ResponseHead {
            status: self.status(),
            headers: self.headers(),
            extensions: self.extensions(),
        }
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn filter_query(self, filter: &dyn Fn(&str) -> String) -> Self {
        let mut url = self.url().clone();
        filter_query(&mut url, filter);
        open_at(self, url).into()
    }

    fn url(&self) -> Option<&Url> {
        // A response that a layer has rebuilt has this in place of its URL.
        Some(self.url()).filter(|url| url.host_str() != Some("no.url.provided.local"))
    }
}

impl Bufferable for Response {
    type Body = Body;
    type Buffered = Self;

    // Opening and closing it takes a dozen allocations.
    fn pass(self) -> Self {
        self
    }

    fn open(self) -> http::Response<Body> {
        let url = self.url().clone();
        open_at(self, url)
    }

    fn close(response: http::Response<BufferedBody<Body>>) -> Self {
        response.map(Body::wrap).into()
    }
}

/// `response` in a form that has `url` when it is converted back.
fn open_at(mut response: Response, url: Url) -> http::Response<Body> {
    // The builder alone can make the extension that carries a URL back into reqwest.
    if let Ok(carrier) = http::Response::builder().url(url).body(()) {
        response.extensions_mut().extend(carrier.into_parts().0.extensions);
    }
    response.into()
}

impl Resumable for Response {
    type Resumed = Self;

    fn path(&self) -> Option<String> {
        let (url, sent) = (self.url(), self.extensions().get::<SentTo>());
        Some(sent.and_then(|sent| sent.path_below_base(url)).unwrap_or(url.path()).into())
    }

    fn resumed(response: http::Response<ResumedBody>) -> Self {
        response.map(Body::wrap).into()
    }
}

impl<Bodies> Carry<Response> for Http<crate::Client, Bodies> {
    type Carrier = Response;

    fn carry(response: Response, permit: impl FnOnce() -> Option<CarriedPermit>) -> Response {
        response.open().map(|body| Body::wrap(PermitBody::new(body, permit))).into()
    }
}
