//! The protocol value and its settings.

use std::{borrow::Cow, error::Error, fmt, marker::PhantomData, sync::Arc};

use http::StatusCode;
use tower_keel_core::Verdict;

use crate::ResponseHead;

/// The HTTP protocol, for a [client](Self::client) or a [server](Self::server).
///
/// | Outcome | Verdict |
/// |---|---|
/// | 1xx, 2xx, 3xx | success |
/// | 429 | throttled: retried |
/// | 408, 425, a failed connect, a refused stream | unsent: retried |
/// | 500, 502, 503, 504, 529, a reset, a timeout | transient: retried if the request is idempotent |
/// | other 4xx, 501, 505 | permanent |
/// | other 5xx, a bad certificate, an unknown error | broken |
///
/// GET, HEAD, OPTIONS, TRACE, PUT and DELETE are idempotent.
///
/// The errors of hyper and reqwest are understood with the cargo features of those
/// names. The sources of an error type of your own can't be seen: box it beneath the
/// layers, with `.map_err(BoxError::from)`.
#[derive(Clone)]
#[must_use]
pub struct Http<S = Client> {
    /// The defaults are not behind a reference count, since each call clones this.
    custom: Option<Arc<Settings>>,
    side: PhantomData<S>,
}

/// The side of [`Http::client`].
#[derive(Clone, Copy, Debug)]
pub enum Client {}

/// The side of [`Http::server`].
#[derive(Clone, Copy, Debug)]
pub enum Server {}

type ResponseJudge = dyn Fn(&ResponseHead<'_>, Verdict) -> Verdict + Send + Sync;
type ErrorJudge = dyn Fn(&(dyn Error + 'static), Verdict) -> Verdict + Send + Sync;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) retry_statuses: Cow<'static, [u16]>,
    pub(crate) repeat_any_method: bool,
    pub(crate) response_judges: Vec<Arc<ResponseJudge>>,
    pub(crate) error_judges: Vec<Arc<ErrorJudge>>,
}

static DEFAULTS: Settings = Settings {
    retry_statuses: Cow::Borrowed(&[408, 425, 429, 500, 502, 503, 504, 529]),
    repeat_any_method: false,
    response_judges: Vec::new(),
    error_judges: Vec::new(),
};

impl Http<Client> {
    /// For layers around an HTTP client. A rejection is a `BoxError`.
    pub fn client() -> Self {
        Self { custom: None, side: PhantomData }
    }
}

impl Http<Server> {
    /// For layers around a handler. A rejection is a 503 with `Retry-After`, and the
    /// error type stays as it is.
    pub fn server() -> Self {
        Self { custom: None, side: PhantomData }
    }
}

impl<S> Http<S> {
    /// Retries these statuses, and no others. What the breaker counts stays as it is.
    pub fn retry_statuses(self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        let statuses = statuses.into_iter().map(u16::from).collect();
        self.with(|settings| settings.retry_statuses = statuses)
    }

    /// Retries `status` too, if the request is idempotent.
    pub fn also_retry(self, status: StatusCode) -> Self {
        self.with(|settings| settings.retry_statuses.to_mut().push(status.into()))
    }

    /// Takes every request to be idempotent, POST and PATCH included.
    ///
    /// Use it only where processing a request twice does no harm.
    pub fn repeat_any_method(self) -> Self {
        self.with(|settings| settings.repeat_any_method = true)
    }

    /// Lets `judge` revise the verdict on each response.
    ///
    /// ```
    /// use tower_keel_core::Verdict;
    /// use tower_keel_http::Http;
    ///
    /// let protocol = Http::client().classify_response(|response, verdict| {
    ///     if response.headers().contains_key("x-stale") { Verdict::transient() } else { verdict }
    /// });
    /// ```
    pub fn classify_response(
        self,
        judge: impl Fn(&ResponseHead<'_>, Verdict) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.response_judges.push(Arc::new(judge)))
    }

    /// Lets `judge` revise the verdict on each error that is boxed or of a known type.
    pub fn classify_error(
        self,
        judge: impl Fn(&(dyn Error + 'static), Verdict) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.error_judges.push(Arc::new(judge)))
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.custom.as_deref().unwrap_or(&DEFAULTS)
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(self.custom.get_or_insert_with(|| Arc::new(DEFAULTS.clone()))));
        self
    }
}

impl<S> fmt::Debug for Http<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { retry_statuses, repeat_any_method, .. } = self.settings();
        f.debug_struct("Http")
            .field("retry_statuses", retry_statuses)
            .field("repeat_any_method", repeat_any_method)
            .finish_non_exhaustive()
    }
}
