//! Running a Tower stack as a middleware of reqwest-middleware.

use std::{
    error::Error,
    fmt,
    future::poll_fn,
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tower_keel_core::internal::sync::{Mutex, lock};
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    BoxError, DeadlineExceeded, Rejected, RetryError, Stack, Summary,
    http::{Http, ReqwestClient, RetryOptions, set_priority},
    presets,
};

type BoxFuture<'a> = Pin<Box<dyn Future<Output = Result<Response, BoxError>> + Send + 'a>>;

/// Runs a stack of layers inside reqwest-middleware's client, so that
/// `client.get(url).send()` goes through it.
///
/// ```no_run
/// use tower_keel::{KeelMiddleware, http::ReqwestClient};
///
/// let client = KeelMiddleware::default().over(ReqwestClient::new()?).build();
/// # Ok::<(), reqwest::Error>(())
/// ```
///
/// Middleware that is added after this runs once for each attempt. reqwest's errors come
/// back as `Error::Reqwest`, which has no room for the call's [`Summary`]: that is among the request's extensions.
/// [`Rejected::find`] and [`Summary::find`] see into all others.
///
/// A request takes [`RetryOptions`] and a [`Priority`](crate::Priority) through `with_extension`.
///
/// The layers are applied anew for each request. Ours keep their state in the layer, but
/// one that makes it in `Layer::layer`, such as Tower's rate limit, would start afresh.
#[derive(Clone, Debug)]
pub struct KeelMiddleware<L = Stack<Http>> {
    layers: L,
    /// Follows the redirects, if the chain ends in it.
    client: Option<ReqwestClient>,
}

impl<L> KeelMiddleware<L> {
    /// Runs `layers`: a preset, a `ServiceBuilder` or any other layer that does not need
    /// a `'static` service.
    pub fn new(layers: L) -> Self {
        Self { layers, client: None }
    }

    /// A builder that begins with this middleware and ends in `client`. The middleware that is added to it
    /// does not see a redirect to another origin.
    pub fn over(self, client: ReqwestClient) -> ClientBuilder
    where
        Self: Middleware,
    {
        ClientBuilder::new(reqwest::Client::clone(&client))
            .with(Self { client: Some(client), ..self })
    }
}

/// Runs [`presets::client`].
impl Default for KeelMiddleware {
    fn default() -> Self {
        Self::new(presets::client())
    }
}

#[async_trait::async_trait]
impl<L> Middleware for KeelMiddleware<L>
where
    L: for<'a> Wraps<'a> + Send + Sync + 'static,
{
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        if let Some(options) = extensions.get::<RetryOptions>() {
            options.clone().attach(&mut request);
        }
        if let Some(&priority) = extensions.get() {
            set_priority(&mut request, priority);
        }
        let latest = Mutex::new(None);
        let rest = Rest { next, client: self.client.as_ref(), extensions, latest: &latest };
        let result = self.layers.run(rest, request).await;
        if let Some(latest) = lock(&latest).take() {
            *extensions = latest;
        }
        if let Some(summary) = result.as_ref().err().and_then(|error| Summary::find(&**error)) {
            extensions.insert(summary.clone());
        }
        result.map_err(unbox)
    }
}

/// A layer that can wrap the [`Rest`] of a chain that lives for `'a`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't run inside reqwest-middleware",
    note = "its service must take reqwest's requests, be `Send`, and not need `'static`, as `Buffer` and boxing do"
)]
pub trait Wraps<'a> {
    fn run(&self, rest: Rest<'a>, request: Request) -> BoxFuture<'a>;
}

impl<'a, L, S> Wraps<'a> for L
where
    L: Layer<Rest<'a>, Service = S>,
    S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send> + Send + 'a,
{
    fn run(&self, rest: Rest<'a>, request: Request) -> BoxFuture<'a> {
        let mut service = self.layer(rest);
        Box::pin(async move {
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(Into::into)?;
            service.call(request).await.map_err(Into::into)
        })
    }
}

/// The middleware after ours and the client, as a service.
#[derive(Clone)]
pub struct Rest<'a> {
    next: Next<'a>,
    client: Option<&'a ReqwestClient>,
    /// Each attempt starts from a copy of these.
    extensions: &'a Extensions,
    /// As the last attempt left them, for the middleware before ours.
    latest: &'a Mutex<Option<Extensions>>,
}

impl<'a> Service<Request> for Rest<'a> {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'a>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Some(client) = self.client else { return self.run(request) };
        let rest = self.clone();
        Box::pin(client.follow(request, move |request| rest.run(request)))
    }
}

impl<'a> Rest<'a> {
    fn run(&self, request: Request) -> BoxFuture<'a> {
        let Self { next, extensions, latest, .. } = self.clone();
        Box::pin(async move {
            let mut extensions = extensions.clone();
            let result = next.run(request, &mut extensions).await;
            *lock(latest) = Some(mem::take(&mut extensions));
            result.map_err(|error| match error {
                reqwest_middleware::Error::Reqwest(error) => error.into(),
                reqwest_middleware::Error::Middleware(error) => FromMiddleware(error).into(),
            })
        })
    }
}

impl fmt::Debug for Rest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rest").finish_non_exhaustive()
    }
}

/// Carries another middleware's error through the stack, and gives it back as it was.
#[derive(Debug)]
struct FromMiddleware(anyhow::Error);

impl fmt::Display for FromMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a middleware failed")
    }
}

impl Error for FromMiddleware {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

/// reqwest's errors and those of other middleware come back as they were.
fn unbox(error: BoxError) -> reqwest_middleware::Error {
    use reqwest_middleware::Error;

    let is_foreign = |it: &(dyn std::error::Error + 'static)| {
        it.is::<reqwest::Error>() || it.is::<FromMiddleware>()
    };
    let error = match error.downcast::<RetryError>() {
        Ok(explained) if explained.source().is_some_and(is_foreign) => explained.into_source(),
        Ok(explained) => explained,
        Err(error) => error,
    };
    (error.downcast().map(|error| Error::Reqwest(*error)))
        .or_else(|error| error.downcast::<FromMiddleware>().map(|error| Error::Middleware(error.0)))
        .unwrap_or_else(|error| Error::Middleware(report(error)))
}

/// reqwest-middleware's error stands in for the outermost one of a report, which is then not among its sources. So
/// that one is only a copy of the text. `anyhow` can downcast only to a type that it was given, so ours leave their box.
fn report(error: BoxError) -> anyhow::Error {
    let text = error.to_string();
    (error.downcast::<Rejected>().map(|error| anyhow::Error::new(*error)))
        .or_else(|error| error.downcast::<RetryError>().map(|error| anyhow::Error::new(*error)))
        .or_else(|error| {
            error.downcast::<DeadlineExceeded>().map(|error| anyhow::Error::new(*error))
        })
        .unwrap_or_else(anyhow::Error::from_boxed)
        .context(text)
}
