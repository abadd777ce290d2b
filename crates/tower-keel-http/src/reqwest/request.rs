//! Reading a request, and reaching its extensions.

use std::{borrow::Cow, mem, sync::LazyLock, time::Duration};

use http::{Extensions, HeaderMap};
use http_body::Body as _;
use reqwest::{Body, Method, Request, Url};
use tower_keel_core::{
    Priority,
    internal::protocol::UnreadKind,
    protocol::{Host, Target},
};

use crate::{
    Http, Replayable, RetryOptions,
    message::HttpRequest,
    prompt::{count_tokens, guess_tokens},
    target::{credential, path_and_model, priority_of},
    vendor::Prompt,
};

/// Its body, unless that is a stream.
fn bytes_of(request: &Request) -> Option<&[u8]> {
    request.body().map_or(Some(&[]), Body::as_bytes)
}

impl Target<Request> for Http {
    const HAS_HOSTS: bool = true;

    fn host<'r>(&self, request: &'r Request) -> Option<Host<'r>> {
        let url = request.url();
        Some(Host::new(url.scheme(), url.host_str()?, url.port()).in_lowercase())
    }

    fn credential(&self, request: &Request) -> Option<u64> {
        Some(credential(request.headers(), request.url().query()))
    }

    fn kind<'r>(&self, request: &'r Request, _: Option<&'r str>) -> Option<Cow<'r, str>> {
        let model = bytes_of(request).and_then(|body| Prompt::of(body).model);
        Some(path_and_model(request.url().path(), model.as_deref()))
    }

    fn unread_kind(&self, request: &mut Request) -> Option<UnreadKind> {
        let (body, path) = (request.body_mut().as_mut()?.whole()?, request.url().path().to_owned());
        self.watch_body(&body, request);
        Some(Box::new(move || path_and_model(&path, Prompt::of(&body).model.as_deref()).into()))
    }

    fn tokens(&self, request: &Request) -> u64 {
        let (method, path) = (request.method(), request.url().path());
        match bytes_of(request).filter(|_| method == Method::POST) {
            Some(body) => count_tokens(
                path,
                body,
                &Prompt::of(body),
                self.settings().token_estimate.as_deref(),
            ),
            None => guess_tokens(
                method,
                path,
                request.headers(),
                request.body().and_then(|it| it.size_hint().exact()),
            ),
        }
    }

    fn method<'r>(&self, request: &'r Request) -> &'r str {
        request.method().as_str()
    }

    fn path<'r>(&self, request: &'r Request) -> &'r str {
        request.url().path()
    }

    fn priority(&self, request: &mut Request, trusted_header: Option<&str>) -> Option<Priority> {
        let own = request.with_extensions(|extensions| extensions.get().copied());
        own.or_else(|| priority_of(&Extensions::new(), request.headers(), trusted_header))
    }

    fn refresh_deadline(&self, request: &mut Request, time_left: Duration) {
        self.settings().refresh_deadline(request, time_left);
    }
}

/// Gives a request of reqwest's a `priority` of its own, since reqwest hides its extensions.
pub fn set_priority(request: &mut Request, priority: Priority) {
    request.with_extensions(|extensions| extensions.insert(priority));
}

impl RetryOptions {
    /// Gives these options to a request of reqwest's.
    pub fn attach(self, request: &mut Request) {
        request.with_extensions(|extensions| extensions.insert(self));
    }
}

impl HttpRequest for Request {
    fn method(&self) -> &Method {
        self.method()
    }

    fn path(&self) -> &str {
        self.url().path()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    /// reqwest shows a request's extensions only to a conversion into `http::Request`. That
    /// could fail on the URL and would change it and the body, so those two stay behind.
    fn with_extensions<R>(&mut self, action: impl FnOnce(&mut Extensions) -> R) -> R {
        const CONVERTS: &str = "the stand-in is both a URL and a URI";
        static STAND_IN: LazyLock<Url> = LazyLock::new(|| "a:1".parse().expect(CONVERTS));

        let mut real = mem::replace(self, Request::new(Method::GET, STAND_IN.clone()));
        let (url, body) = (mem::replace(real.url_mut(), STAND_IN.clone()), real.body_mut().take());
        let mut opened = http::Request::<Body>::try_from(real).expect(CONVERTS);
        let result = action(opened.extensions_mut());
        *self = opened.try_into().expect(CONVERTS);
        (*self.url_mut(), *self.body_mut()) = (url, body);
        result
    }
}
