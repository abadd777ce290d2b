use std::{fmt, sync::Arc};

use http::{HeaderName, HeaderValue};
use tower_keel_core::ConfigError;
use tower_layer::Layer;

use super::{Base, Endpoint, Models};

/// Sends requests to one base URL, with headers of its own. It goes around each member of a `Failover`.
///
/// The request's path goes below that of the base URL, and its scheme and host are ignored. If the base
/// ends in a version, and the path begins with the same or with `/v1`, the path's is dropped.
///
/// **The request's credentials are removed**, since they may be another member's. Only headers that are known
/// to be harmless pass, such as `Content-Type`, `Accept`, `Range`, `traceparent` and `anthropic-version`, and
/// those that you [name](Self::forward_header). The URL loses its user name, and each parameter whose name looks
/// like that of a key, a token or a signature. A DELETE or a PATCH with such a parameter is refused, since that may
/// be its filter. Replicas of one service, which share their credentials, need
/// [`forward_credentials`](Self::forward_credentials). Where none of the caller's pass, a 401 or a 403 is the member's
/// own failure, and a failover moves on.
///
/// ```
/// use tower_keel::http::EndpointLayer;
///
/// # let key = "secret";
/// // `/chat/completions` goes to `https://api.openai.com/v1/chat/completions`.
/// let openai = EndpointLayer::new("https://api.openai.com/v1")?.bearer(key)?;
/// let azure = EndpointLayer::new("https://mine.openai.azure.com/openai/v1")?.header("api-key", key)?;
/// # Ok::<(), tower_keel::ConfigError>(())
/// ```
///
/// A path with a `..` segment is refused. Over `ReqwestClient`, the endpoint's headers do not follow a redirect to another
/// origin, and the builder's default headers pass only as the request's own would. Any other client adds its defaults
/// where the endpoint can't see them, and follows redirects by its own rules.
///
/// It takes `http::Request`, and reqwest's with that feature. The error type becomes `BoxError`.
///
#[doc = include_str!("../../reference/endpoint.md")]
#[derive(Clone)]
#[must_use]
pub struct EndpointLayer(Arc<Base>);

impl EndpointLayer {
    /// Sends requests below `base_url`. Its query, if it has one, is added to theirs, and is kept out of
    /// the URL of reqwest's responses and errors.
    ///
    /// # Errors
    ///
    /// Unless it is an `http` or `https` URL with no user name. The error does not repeat the URL.
    pub fn new(base_url: &str) -> Result<Self, ConfigError> {
        Base::parse(base_url.trim()).map(|base| Self(Arc::new(base)))
    }

    /// Sets a header on each request, in place of any that it has. Space around the `value` is dropped.
    ///
    /// # Errors
    ///
    /// If the name or the value has a character that a header can't. The error repeats neither.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, ConfigError> {
        let name = header_name("header", name)?;
        let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
            ConfigError::secret("header", "free of line breaks and control characters")
        })?;
        value.set_sensitive(true);
        let headers = &mut Arc::make_mut(&mut self.0).headers;
        headers.retain(|(known, _)| *known != name);
        headers.push((name, value));
        Ok(self)
    }

    /// Sets `Authorization: Bearer` and `token` on each request.
    ///
    /// # Errors
    ///
    /// If the token is empty, or has a character that a header can't.
    pub fn bearer(self, token: &str) -> Result<Self, ConfigError> {
        ConfigError::unless(!token.trim().is_empty(), "bearer", "", "a token")?;
        self.header("authorization", &format!("Bearer {}", token.trim()))
    }

    /// Sets or maps the `model` of a JSON body, and leaves all its other bytes as they were.
    ///
    /// ```
    /// use tower_keel::http::EndpointLayer;
    ///
    /// let endpoint = EndpointLayer::new("https://openrouter.ai/api/v1")?;
    /// let always = endpoint.clone().model("mistralai/mistral-large")?;
    /// let mapped = endpoint.clone().model([("large", "openai/gpt-4o"), ("*", "openai/gpt-4o-mini")])?;
    /// let prefixed = endpoint.model(|name: &str| format!("openai/{name}"))?;
    /// # Ok::<(), tower_keel::ConfigError>(())
    /// ```
    ///
    /// Among pairs, `*` stands for any other name, and without it such a name stays. A request that
    /// [generates](crate::Http::llm) and names no model is given the one for `*`. A streamed body is read whole
    /// first, up to 128 MiB, unless its content type rules out JSON. The body must be one of the
    /// [`Replayable`](crate::Replayable) types that this crate lists, or else the call fails.
    ///
    /// # Errors
    ///
    /// If a name is empty.
    pub fn model(mut self, model: impl Into<Models>) -> Result<Self, ConfigError> {
        let models = model.into();
        ConfigError::unless(!models.has_empty_name(), "model", "", "a model's name")?;
        Arc::make_mut(&mut self.0).models = Some(models);
        Ok(self)
    }

    /// Lets the request's header of this `name` pass.
    ///
    /// # Errors
    ///
    /// If the name has a character that a header can't.
    pub fn forward_header(mut self, name: &str) -> Result<Self, ConfigError> {
        Arc::make_mut(&mut self.0).forwarded_headers.push(header_name("forward_header", name)?);
        Ok(self)
    }

    /// Lets the request's parameter of this `name` pass, although it looks like a credential.
    pub fn forward_parameter(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).forwarded_parameters.push(name.trim().into());
        self
    }

    /// Lets all the request's headers and parameters pass, its credentials among them.
    pub fn forward_credentials(mut self) -> Self {
        Arc::make_mut(&mut self.0).forwards_credentials = true;
        self
    }
}

// The error does not repeat the name, which may be a value in the wrong place.
fn header_name(setting: &'static str, name: &str) -> Result<HeaderName, ConfigError> {
    name.trim()
        .parse()
        .map_err(|_| ConfigError::secret(setting, "given a name such as `x-api-key`"))
}

impl<S> Layer<S> for EndpointLayer {
    type Service = Endpoint<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Endpoint { inner, base: Arc::clone(&self.0) }
    }
}

impl fmt::Debug for EndpointLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EndpointLayer").field(&self.0).finish()
    }
}
