//! Between reqwest's messages and the `http` crate's, which tower-http's layers take.

use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body_util::Full;
use reqwest::Body;
use tower_keel_core::{BoxError, internal::chain::cast};
use tower_layer::Layer;
use tower_service::Service;

use crate::{ReplayBody, buffer::Bufferable};

/// Turns reqwest's requests into the `http` crate's for the layers beneath it, and their responses back.
///
/// With an [`IntoReqwestLayer`] beneath those, a reqwest client can have tower-http's layers:
///
/// ```no_run
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_keel::{http::{IntoHttpLayer, IntoReqwestLayer, ReqwestClient}, presets};
///
/// # async fn run() -> Result<(), tower::BoxError> {
/// # let tower_https_layers = tower::layer::util::Identity::new();
/// let http = ReqwestClient::new()?;
/// let client = ServiceBuilder::new()
///     .layer(presets::client())
///     .layer(IntoHttpLayer::new())
///     .layer(tower_https_layers)
///     .layer(IntoReqwestLayer::new())
///     .service(http.clone());
/// let text = client.oneshot(http.get("https://example.com").build()?).await?.text().await?;
/// # Ok(()) }
/// ```
///
/// A request keeps its extensions and its timeout, and a response its extensions and its URL. Bodies still stream.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntoHttpLayer(());

impl IntoHttpLayer {
    /// The layer.
    pub fn new() -> Self {
        Self(())
    }
}

/// Turns the `http` crate's requests into reqwest's for the client beneath it, and its responses back.
///
/// Requests may have any body `B`. See also [`IntoHttpLayer`].
///
/// ```no_run
/// use tower::{Layer, ServiceExt};
/// use tower_keel::{http::{IntoReqwestLayer, ReqwestClient}, presets};
///
/// # async fn run() -> Result<(), tower::BoxError> {
/// let client = (presets::client(), IntoReqwestLayer::new()).layer(ReqwestClient::new()?);
/// let response = client.oneshot(http::Request::get("https://example.com").body(String::new())?).await?;
/// # Ok(()) }
/// ```
// With `B` only in the `Service` impl, `ready()` would need a type annotation.
#[derive(Debug)]
pub struct IntoReqwestLayer<B = Body>(PhantomData<fn(B)>);

impl<B> IntoReqwestLayer<B> {
    /// The layer.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<B> Default for IntoReqwestLayer<B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B> Clone for IntoReqwestLayer<B> {
    fn clone(&self) -> Self {
        Self::new()
    }
}

/// The service that an [`IntoHttpLayer`] makes.
#[derive(Clone, Debug)]
pub struct IntoHttp<S>(S);

/// The service that an [`IntoReqwestLayer`] makes.
#[derive(Debug)]
pub struct IntoReqwest<S, B = Body>(S, PhantomData<fn(B)>);

impl<S: Clone, B> Clone for IntoReqwest<S, B> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<S> Layer<S> for IntoHttpLayer {
    type Service = IntoHttp<S>;

    fn layer(&self, inner: S) -> IntoHttp<S> {
        IntoHttp(inner)
    }
}

impl<S, B> Layer<S> for IntoReqwestLayer<B> {
    type Service = IntoReqwest<S, B>;

    fn layer(&self, inner: S) -> Self::Service {
        IntoReqwest(inner, PhantomData)
    }
}

impl<S, B> Service<reqwest::Request> for IntoHttp<S>
where
    S: Service<http::Request<Body>, Response = http::Response<B>, Error: Into<BoxError>>,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = reqwest::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future, http::Response<B>, reqwest::Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: reqwest::Request) -> Self::Future {
        ResponseFuture::new(request.try_into().map(|it| self.0.call(it)), |it| {
            it.map(into_body).into()
        })
    }
}

impl<S, B> Service<http::Request<B>> for IntoReqwest<S, B>
where
    S: Service<reqwest::Request, Response = reqwest::Response, Error: Into<BoxError>>,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future, reqwest::Response, http::Response<Body>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        ResponseFuture::new(
            request.map(into_body).try_into().map(|it| self.0.call(it)),
            Bufferable::open,
        )
    }
}

/// One that is in memory stays so, since reqwest follows a 307 only with a body that it can copy.
fn into_body<B: http_body::Body<Error: Into<BoxError>> + Send + 'static>(body: B) -> Body {
    cast::<B, Body>(body)
        .or_else(|body| cast::<B, String>(body).map(Body::from))
        .or_else(|body| {
            cast::<B, Full<Bytes>>(body).map(|it| it.into_inner().unwrap_or_default().into())
        })
        .unwrap_or_else(|body| {
            if body.is_end_stream() { Body::default() } else { Body::wrap(ReplayBody::new(body)) }
        })
}

pin_project_lite::pin_project! {
    /// The future of [`IntoHttp`] and [`IntoReqwest`].
    pub struct ResponseFuture<F, From, To> {
        #[pin]
        inner: Option<F>,
        invalid: Option<reqwest::Error>,
        convert: fn(From) -> To,
    }
}

impl<F, From, To> ResponseFuture<F, From, To> {
    fn new(sent: reqwest::Result<F>, convert: fn(From) -> To) -> Self {
        match sent {
            Ok(inner) => Self { inner: Some(inner), invalid: None, convert },
            Err(error) => Self { inner: None, invalid: Some(error), convert },
        }
    }
}

impl<F: Future<Output = Result<From, E>>, E: Into<BoxError>, From, To> Future
    for ResponseFuture<F, From, To>
{
    type Output = Result<To, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.inner.as_pin_mut() {
            Some(inner) => inner.poll(cx).map_ok(*this.convert).map_err(Into::into),
            None => Poll::Ready(Err(this.invalid.take().expect("polled after completion").into())),
        }
    }
}

impl<F, From, To> fmt::Debug for ResponseFuture<F, From, To> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
