//! reqwest's own types. A round trip through the `http` crate's would lose the response's URL.

use std::{
    any::Any,
    borrow::Cow,
    mem,
    ops::ControlFlow,
    pin::Pin,
    sync::LazyLock,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, StatusCode};
use http_body::Body as _;
use reqwest::{Body, Method, Request, Response, ResponseBuilderExt, Url};
use tower_keel_core::{
    BoxError, Priority, Verdict,
    internal::protocol::{CarriedPermit, Carry},
    protocol::{CallLimits, Host, NextAttempt, Repeatable, Replay, Target},
};

use crate::{
    Http, PermitBody, Replayable, ResponseHead, RetryOptions,
    body::SavedBody,
    buffer::{Bufferable, BufferedBody},
    endpoint::{Base, InvalidRequest, Readdress},
    ledger::Ledger,
    message::{HttpRequest, HttpResponse},
    prompt::guess_tokens,
    redirects,
    resume::{Resumable, ResumedBody},
    saved::{SavedHead, SavedRequest},
    target::{credential, path_and_model, priority_of},
    vendor::{Prompt, delivery_of},
};

impl HttpResponse for Response {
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
    fn pass_if(
        self,
        is_of_no_interest: impl FnOnce(StatusCode, &HeaderMap) -> bool,
    ) -> ControlFlow<Self, Self> {
        if is_of_no_interest(self.status(), self.headers()) {
            ControlFlow::Break(self)
        } else {
            ControlFlow::Continue(self)
        }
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

#[derive(Debug)]
pub enum SavedReqwestBody {
    /// Kept in this form, since reqwest follows a 307 only with a body that it can copy.
    InMemory(Bytes),
    Streamed(SavedBody),
}

impl Replayable for Body {
    type Saved = SavedReqwestBody;

    fn save(&mut self, limit: usize) -> Option<Self::Saved> {
        if self.as_bytes().is_none() {
            return Some(SavedReqwestBody::Streamed(SavedBody::record(self, limit, Self::wrap)));
        }
        // Polling is the one way to its `Bytes`, which can be shared without a copy.
        let bytes = match Pin::new(&mut *self).poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(Ok(frame))) => frame.into_data().ok()?,
            _ => Bytes::new(),
        };
        *self = bytes.clone().into();
        Some(SavedReqwestBody::InMemory(bytes))
    }

    fn read_whole<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.as_bytes().map(read)
    }

    fn is_intact(saved: &Self::Saved) -> bool {
        match saved {
            SavedReqwestBody::InMemory(_) => true,
            SavedReqwestBody::Streamed(stream) => stream.is_intact(),
        }
    }

    fn can_overlap(saved: &Self::Saved) -> bool {
        match saved {
            SavedReqwestBody::InMemory(_) => true,
            SavedReqwestBody::Streamed(stream) => stream.is_complete(),
        }
    }

    fn wake_on_overlap(saved: &Self::Saved, waker: &Waker) {
        if let SavedReqwestBody::Streamed(stream) = saved {
            stream.wake_when_complete(waker);
        }
    }

    fn replay(saved: &Self::Saved) -> Option<Self> {
        match saved {
            SavedReqwestBody::InMemory(bytes) => Some(bytes.clone().into()),
            SavedReqwestBody::Streamed(stream) => stream.replay(Self::wrap),
        }
    }
}

impl SavedHead for Request {
    fn copy(&self) -> Option<Self> {
        self.try_clone()
    }

    fn ledger(&mut self) -> Option<Ledger> {
        self.with_extensions(|extensions| extensions.get().cloned())
    }
}

impl<Res: HttpResponse> Replay<Request, Res> for Http {
    type Saved = Saved;

    fn save(&self, request: &mut Request, limits: &mut CallLimits) -> Option<Self::Saved> {
        let settings = self.settings();
        let marks = settings.mark(request, |it| bytes_of(it).map(delivery_of));
        // The headers have a cheaper copy, and `try_clone` gives up on a streamed body.
        let (headers, body) = (mem::take(request.headers_mut()), request.body_mut().take());
        let (head, may_have_options) = RetryOptions::are_cloned_by(|| request.try_clone());
        (*request.headers_mut(), *request.body_mut()) = (headers, body);

        let read = || request.with_extensions(|extensions| extensions.get().cloned());
        let options = may_have_options.then(read).flatten().unwrap_or_default();
        let safety = settings.prepare(request, marks, options, limits)?;
        let body = match request.body_mut() {
            Some(body) => Some(body.save(settings.replay_limit)?),
            None => None,
        };
        let saved = SavedRequest::new(head?, request.headers(), body, safety);
        self.watch_body(&saved, request);
        Some(saved)
    }

    fn backend<'r>(&self, request: &'r Request) -> Option<Host<'r>> {
        self.host(request)
    }

    fn pass_on_deadline(&self, request: &mut Request, time_left: Duration) {
        self.settings().write_deadline(request, time_left);
    }

    fn can_overlap(&self, saved: &Self::Saved) -> bool {
        saved.body.as_ref().is_none_or(Body::can_overlap)
    }

    fn wake_on_overlap(&self, saved: &Self::Saved, waker: &Waker) {
        saved.body.iter().for_each(|body| Body::wake_on_overlap(body, waker));
    }

    fn review(&self, saved: &mut Self::Saved, response: Option<&Res>, verdict: Verdict) -> Verdict {
        // Another's client does not say whether it was redirected, but the response has its last URL. A
        // redirect to the same one shows only in a body that is watched, which a stream can't be.
        let is_streamed = matches!(saved.body, Some(SavedReqwestBody::Streamed(_)));
        let is_redirected = |response: &Res| {
            let asked = SentTo::find(response).unwrap_or(saved.head.url());
            !self.settings().no_redirects
                && redirects::hops_of_response(response).is_none()
                && response.url().is_some_and(|reached| is_streamed || differ(asked, reached))
        };
        saved.review(if response.is_some_and(is_redirected) {
            verdict.of_last_step()
        } else {
            verdict
        })
    }

    fn repeatable(&self, saved: &Self::Saved) -> Repeatable {
        saved.repeatable(saved.body.as_ref().is_none_or(Body::is_intact))
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Request> {
        let (mut request, headers) = saved.next_head()?;
        *request.headers_mut() = headers;
        self.settings().number_attempt(&mut request, Some(next));
        if let Some(body) = &saved.body {
            *request.body_mut() = Some(Body::replay(body)?);
        }
        self.watch_body(saved, &mut request);
        Some(request)
    }
}

type Saved = SavedRequest<Request, Option<SavedReqwestBody>>;

impl Http {
    /// Lets the layers see if the client follows a redirect of a write.
    fn watch_body(&self, saved: &Saved, request: &mut Request) {
        if self.settings().no_redirects || request.method().is_safe() {
            return;
        }
        let bytes = match &saved.body {
            Some(SavedReqwestBody::Streamed(_)) => return,
            Some(SavedReqwestBody::InMemory(bytes)) => bytes.clone(),
            None => Bytes::new(),
        };
        *request.body_mut() = Some(redirects::watched(bytes).into());
    }
}

/// The URL that an `EndpointLayer` gave the request, less the base's query, as an extension of the response.
#[derive(Clone)]
struct SentTo {
    url: Url,
    /// How many bytes of its path are the base URL's.
    base_length: usize,
}

impl SentTo {
    fn find(response: &impl HttpResponse) -> Option<&Url> {
        response.head().extensions.get().map(|Self { url, .. }| url)
    }

    /// Members with different base paths have one file under the same such path.
    fn path_below_base<'u>(&self, reached: &'u Url) -> Option<&'u str> {
        let path = reached.path().strip_prefix(self.url.path().get(..self.base_length)?)?;
        (reached.origin() == self.url.origin()).then_some(path)
    }
}

/// On a request whose credentials an `EndpointLayer` has removed, the headers that it was told to pass.
#[derive(Clone)]
pub(crate) struct Forwarded(pub(crate) Vec<HeaderName>);

impl Readdress for Request {
    fn query(&self) -> Option<&str> {
        self.url().query()
    }

    fn any_body(&mut self) -> Option<&mut dyn Any> {
        Some(self.body_mut().as_mut()?)
    }

    fn readdress(&mut self, base: &Base) -> Result<Extensions, InvalidRequest> {
        let url = base.url(self.method(), self.url().path(), self.url().query())?;
        let mut url: Url = url.parse().map_err(|_| InvalidRequest::Path)?;
        let base_length = url.path().len().saturating_sub(self.url().path().len());
        *self.url_mut() = url.clone();
        filter_query(&mut url, &|query| base.rest_of(query));
        base.set_headers(self);
        if let Some(names) = base.forwarded_headers() {
            self.with_extensions(|extensions| extensions.insert(Forwarded(names.into())));
        }
        let mut extensions = Extensions::new();
        extensions.insert(SentTo { url, base_length });
        Ok(extensions)
    }
}

/// Its body, unless that is a stream.
fn bytes_of(request: &Request) -> Option<&[u8]> {
    request.body().map_or(Some(&[]), Body::as_bytes)
}

fn differ(asked: &Url, reached: &Url) -> bool {
    (asked.origin(), asked.path(), asked.query())
        != (reached.origin(), reached.path(), reached.query())
}

fn filter_query(url: &mut Url, filter: &dyn Fn(&str) -> String) {
    let kept = url.query().map(filter);
    url.set_query(kept.as_deref().filter(|kept| !kept.is_empty()));
}

/// Takes the parts that may hold a credential out of the URL that reqwest's `error` shows.
pub(crate) fn hide_credentials(error: &mut BoxError) {
    if let Some(url) = error.downcast_mut().and_then(reqwest::Error::url_mut) {
        url.set_query(None);
        url.set_fragment(None);
        // These fail only for a URL that can't have a user.
        _ = (url.set_username(""), url.set_password(None));
    }
}

impl Target<Request> for Http {
    const HAS_HOSTS: bool = true;

    fn host<'r>(&self, request: &'r Request) -> Option<Host<'r>> {
        let url = request.url();
        Some(Host::new(url.scheme(), url.host_str()?, url.port()))
    }

    fn credential(&self, request: &Request) -> Option<u64> {
        Some(credential(request.headers(), request.url().query()))
    }

    fn kind<'r>(&self, request: &'r Request, _: Option<&'r str>) -> Option<Cow<'r, str>> {
        let model = bytes_of(request).and_then(|body| Prompt::of(body).model());
        Some(path_and_model(request.url().path(), model.as_deref()))
    }

    fn tokens(&self, request: &Request) -> u64 {
        let (method, path) = (request.method(), request.url().path());
        match bytes_of(request).filter(|_| method == Method::POST) {
            Some(body) => self.settings().asked(path, body, &Prompt::of(body)).tokens,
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

impl<Bodies> Carry<Response> for Http<crate::Client, Bodies> {
    type Carrier = Response;

    fn carry(response: Response, permit: impl FnOnce() -> Option<CarriedPermit>) -> Response {
        response.open().map(|body| Body::wrap(PermitBody::new(body, permit))).into()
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
        static STAND_IN: LazyLock<Url> = LazyLock::new(|| "a://b".parse().expect(CONVERTS));

        let mut real = mem::replace(self, Request::new(Method::GET, STAND_IN.clone()));
        let (url, body) = (mem::replace(real.url_mut(), STAND_IN.clone()), real.body_mut().take());
        let mut opened = http::Request::<Body>::try_from(real).expect(CONVERTS);
        let result = action(opened.extensions_mut());
        *self = opened.try_into().expect(CONVERTS);
        (*self.url_mut(), *self.body_mut()) = (url, body);
        result
    }
}
