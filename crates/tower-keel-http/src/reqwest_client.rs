//! A reqwest client whose redirects the layers know of.

use std::{
    fmt,
    ops::Deref,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{TryFutureExt, future::BoxFuture};
use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{ACCEPT, LOCATION, TRANSFER_ENCODING},
};
use reqwest::{Client, ClientBuilder, Request, Response, Url, redirect, retry};
use tower::util::MapErrLayer;
use tower_keel_core::{
    BoxError, Verdict,
    internal::{chain, scope::Sign},
};
use tower_service::Service;

use crate::{
    credentials::is_harmless,
    message::HttpRequest,
    redirects::{Hops, RedirectFailed, Unsent},
    reqwest::{Forwarded, hide_credentials},
    transport,
};

/// As in reqwest.
const MAX_REDIRECTS: usize = 10;

/// reqwest's client, made safe to retry over. It follows redirects itself, so:
///
/// - the layers can tell a POST that was never sent from one that was processed and then redirected, and
///   retry only the first;
/// - a redirect to another origin gets only the headers that an [`EndpointLayer`](crate::EndpointLayer) lets
///   pass, from that hop on. No hop gets a `Referer`;
/// - beneath an `EndpointLayer`, the builder's default headers pass only as the request's own would.
///
/// reqwest's own retries are off, since they would multiply with those of the layers. The errors of a call are
/// boxed, and the URL in them has no query and no user.
///
/// ```no_run
/// use tower::{Layer, ServiceExt};
/// use tower_keel::{http::ReqwestClient, presets};
///
/// # async fn run() -> Result<(), tower::BoxError> {
/// let http = ReqwestClient::new()?;
/// let request = http.post("https://example.com/orders").body("one tea").build()?;
/// let response = presets::client().layer(http).oneshot(request).await?;
/// # Ok(()) }
/// ```
///
/// It dereferences to the `reqwest::Client` inside, to build requests with. That one follows no redirect.
///
#[doc = include_str!("../reference/reqwest.md")]
#[derive(Clone)]
pub struct ReqwestClient {
    client: Client,
    /// The builder's default headers that may be secret. `None` if they are not known.
    secret_defaults: Option<Arc<[HeaderName]>>,
}

impl ReqwestClient {
    /// A client with reqwest's default settings.
    ///
    /// # Errors
    ///
    /// If TLS or the resolver can't be set up.
    pub fn new() -> reqwest::Result<Self> {
        Self::from_builder(Client::builder())
    }

    /// A client with the settings of `builder`, apart from its `redirect` and `retry`. Its timeouts are for
    /// each hop.
    ///
    /// # Errors
    ///
    /// If the builder fails.
    pub fn from_builder(builder: ClientBuilder) -> reqwest::Result<Self> {
        // Marked in here, a failed connect stays a `reqwest::Error` for the caller.
        let mark = |source| BoxError::from(Unsent(source));
        let builder = builder.redirect(redirect::Policy::none()).retry(retry::never());
        let client = builder.connector_layer(MapErrLayer::new(mark)).build()?;
        Ok(Self { secret_defaults: secret_defaults(&client), client })
    }

    /// Sends `request` with no layers, and follows its redirects.
    ///
    /// # Errors
    ///
    /// reqwest's, or if there are more than 10 redirects.
    pub async fn execute(&self, request: Request) -> Result<Response, BoxError> {
        self.follow(request, |request| self.client.execute(request).err_into()).await
    }

    /// The same, where `send` takes the hops to the request's own origin, and may add credentials to them.
    #[doc(hidden)]
    pub async fn follow<F: Future<Output = Result<Response, BoxError>>>(
        &self,
        mut request: Request,
        mut send: impl FnMut(Request) -> F,
    ) -> Result<Response, BoxError> {
        if self.secret_defaults.as_deref() != Some(&[])
            && let Some(Forwarded(names)) = request.with_extensions(|it| it.remove())
        {
            self.blank_defaults(&mut request, &names)
                .ok_or("the client's default headers can't be kept from this endpoint")?;
        }
        let (mut hops, mut has_left_origin) = (Hops::One, false);
        for _ in 0..=MAX_REDIRECTS {
            let sent = Sent::of(&mut request);
            let outcome = match has_left_origin {
                true => self.client.execute(request).err_into().await,
                false => send(request).await,
            };
            let mut response = outcome.map_err(|error| explain(error, hops))?;
            let next = sent.and_then(|sent| sent.redirected_by(&response)).and_then(|mut next| {
                has_left_origin |= next.url().origin() != response.url().origin();
                if has_left_origin {
                    next.headers_mut().retain(|name, value| is_harmless(name, value));
                    self.blank_defaults(&mut next, &[])?;
                }
                Some(next)
            });
            let Some(next) = next else {
                if hops == Hops::One {
                    Sign::NotRedirected.raise();
                }
                // A plain success is spared the allocation.
                if hops == Hops::Several || !response.status().is_success() {
                    response.extensions_mut().insert(hops);
                }
                return Ok(response);
            };
            (request, hops) = (next, Hops::Several);
        }
        Err(RedirectFailed { cause: "too many redirects".into(), verdict: Verdict::permanent() }
            .into())
    }

    /// reqwest adds each default that a request lacks, so an empty value is the one way to keep it out.
    fn blank_defaults(&self, request: &mut Request, except: &[HeaderName]) -> Option<()> {
        for name in self.secret_defaults.as_deref()?.iter().filter(|name| !except.contains(name)) {
            let entry = request.headers_mut().try_entry(name).ok()?;
            entry.or_try_insert(HeaderValue::from_static("")).ok()?;
        }
        Some(())
    }
}

/// reqwest shows its default headers only in `Debug`, one on a line. `Accept` is always among them.
fn secret_defaults(client: &Client) -> Option<Arc<[HeaderName]>> {
    let text = format!("{client:#?}");
    let lines = text.split_once("default_headers: {\n")?.1.lines();
    let names: Vec<HeaderName> = lines
        .map_while(|line| line.trim().strip_prefix('"')?.split('"').next()?.parse().ok())
        .collect();
    let is_secret = |name: &HeaderName| !is_harmless(name, &HeaderValue::from_static(""));
    names.contains(&ACCEPT).then(|| names.into_iter().filter(is_secret).collect())
}

/// Says which hop failed, if `error` reads as if nothing had been sent.
fn explain(mut error: BoxError, hops: Hops) -> BoxError {
    hide_credentials(&mut error);
    let (verdict, is_marked) =
        (transport::judge(&*error), chain::find::<Unsent>(&*error).is_some());
    match hops {
        Hops::One if verdict.looks_unsent() && !is_marked => Unsent(error).into(),
        Hops::Several if verdict.looks_unsent() || is_marked => {
            let cause = chain::links(&*error).last().map(ToString::to_string).unwrap_or_default();
            let verdict = if verdict.looks_unsent() { Verdict::transient() } else { verdict };
            RedirectFailed { cause, verdict }.into()
        }
        _ => error,
    }
}

/// A copy of a request, to make the next hop from.
struct Sent {
    request: Request,
    lost_its_stream: bool,
}

impl Sent {
    fn of(request: &mut Request) -> Option<Self> {
        let stream = request.body_mut().take_if(|body| body.as_bytes().is_none());
        let (copy, lost_its_stream) = (request.try_clone(), stream.is_some());
        if lost_its_stream {
            *request.body_mut() = stream;
        }
        Some(Self { request: copy?, lost_its_stream })
    }

    /// The request that `response` asks for, by RFC 9110, 15.4.
    fn redirected_by(self, response: &Response) -> Option<Request> {
        let Self { mut request, lost_its_stream } = self;
        let becomes_get = match response.status() {
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => request.method() == Method::POST,
            StatusCode::SEE_OTHER => request.method() != Method::HEAD,
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => false,
            _ => return None,
        };
        if becomes_get {
            (*request.method_mut(), *request.body_mut()) = (Method::GET, None);
            let headers = request.headers_mut();
            headers.retain(|name, _| {
                !name.as_str().starts_with("content-") && name != TRANSFER_ENCODING
            });
        } else if lost_its_stream {
            return None;
        }
        let location = str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?;
        *request.url_mut() = Url::join(response.url(), location).ok()?;
        Some(request)
    }
}

#[rustfmt::skip] // The compiler quotes the next line.
impl Service<Request> for ReqwestClient { // For `http::Request`, put `IntoReqwestLayer::new()` above it.
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let client = self.clone();
        Box::pin(async move { client.execute(request).await })
    }
}

impl Deref for ReqwestClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

// The default headers may hold credentials.
impl fmt::Debug for ReqwestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReqwestClient").finish_non_exhaustive()
    }
}
