//! The protocol value and its settings.

use std::{borrow::Cow, error::Error, fmt, marker::PhantomData, sync::Arc};

use http::{HeaderName, StatusCode};
use tower_keel_core::{Verdict, protocol::Side};

use crate::{CloneBodies, KnownBodies, ResponseHead};

/// The HTTP protocol, for a [client](Self::client) or a [server](Self::server).
///
/// | Outcome | Verdict |
/// |---|---|
/// | 1xx, 2xx, 3xx | success |
/// | 429, or a 403 that is a rate limit | throttled: retried |
/// | 408, 425, a failed connect, a refused stream | unsent: retried |
/// | 500, 502, 503, 504, 529, a reset, a timeout | transient: retried if the request is idempotent |
/// | other 4xx, 501, 505 | permanent |
/// | other 5xx, a bad certificate, an unknown error | broken |
///
/// GET, HEAD, OPTIONS, TRACE, PUT and DELETE are idempotent, and so is a request with an
/// `Idempotency-Key`. `x-should-retry` overrides the status. A wait is read from
/// `Retry-After`, its millisecond forms, and the reset headers of a used-up rate limit.
///
/// The errors of hyper and reqwest are understood with the cargo features of those
/// names. The sources of an error type of your own can't be seen: box it beneath the
/// layers, with `.map_err(BoxError::from)`.
#[derive(Clone)]
#[must_use]
pub struct Http<S = Client, B = KnownBodies> {
    /// The defaults are not behind a reference count, since each call clones this.
    custom: Option<Arc<Settings>>,
    kind: PhantomData<(S, B)>,
}

/// The side of a protocol that is made by `client()`.
#[derive(Clone, Copy, Debug)]
pub enum Client {}

/// The side of a protocol that is made by `server()`.
#[derive(Clone, Copy, Debug)]
pub enum Server {}

/// [`Client`] or [`Server`].
pub trait Role {
    const SIDE: Side;
}

impl Role for Client {
    const SIDE: Side = Side::Client;
}

impl Role for Server {
    const SIDE: Side = Side::Server;
}

type ResponseJudge = dyn Fn(&ResponseHead<'_>, Verdict) -> Verdict + Send + Sync;
type ErrorJudge = dyn Fn(&(dyn Error + 'static), Verdict) -> Verdict + Send + Sync;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) retry_statuses: Cow<'static, [u16]>,
    pub(crate) repeat_any_method: bool,
    pub(crate) generate_keys: bool,
    pub(crate) attempt_header: Option<HeaderName>,
    pub(crate) deadline_header: Option<HeaderName>,
    pub(crate) replay_limit: usize,
    pub(crate) response_judges: Vec<Arc<ResponseJudge>>,
    pub(crate) error_judges: Vec<Arc<ErrorJudge>>,
    /// Whether any of the above bears on a status below 400.
    pub(crate) revises_successes: bool,
}

static DEFAULTS: Settings = Settings {
    retry_statuses: Cow::Borrowed(&[408, 425, 429, 500, 502, 503, 504, 529]),
    repeat_any_method: false,
    generate_keys: false,
    attempt_header: None,
    deadline_header: None,
    replay_limit: 1 << 20,
    response_judges: Vec::new(),
    error_judges: Vec::new(),
    revises_successes: false,
};

impl Http<Client> {
    /// For layers around an HTTP client. A rejection is a `BoxError`.
    pub fn client() -> Self {
        Self { custom: None, kind: PhantomData }
    }

    /// For LLM APIs such as OpenAI's and Anthropic's: repeats POST, and does not retry
    /// an exhausted quota.
    ///
    /// Only the body tells that from another 429, so it takes a
    /// [`BufferResponseLayer`](crate::BufferResponseLayer) beneath.
    pub fn llm() -> Self {
        const NO_QUOTA: &[u8] = b"insufficient_quota";
        Self::client().repeat_any_method().classify_response(|response, verdict| {
            let body =
                response.body().filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS);
            match body {
                Some(body) if body.windows(NO_QUOTA.len()).any(|part| part == NO_QUOTA) => {
                    Verdict::permanent().with_cause("quota exhausted")
                }
                _ => verdict,
            }
        })
    }
}

impl Http<Server> {
    /// For layers around a handler. A rejection is a 503 with `Retry-After`, and the
    /// error type stays as it is.
    pub fn server() -> Self {
        Self { custom: None, kind: PhantomData }
    }
}

impl<S, B> Http<S, B> {
    /// Retries these statuses, and no others but a 409 to a request with a key. What
    /// the breaker counts stays as it is.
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

    /// Gives each request that is not idempotent an `Idempotency-Key`, the same on all its
    /// attempts, which makes it safe to repeat. The server must honour the header.
    pub fn generate_idempotency_keys(self) -> Self {
        self.with(|settings| settings.generate_keys = true)
    }

    /// Sends the number of each attempt, counted from 1, in the header `name`. A hedge's copies
    /// count too, if the hedge has this protocol.
    pub fn attempt_header(self, name: HeaderName) -> Self {
        self.with(|settings| settings.attempt_header = Some(name))
    }

    /// Names the header that carries a deadline, as the milliseconds that are left.
    ///
    /// A client's retry sends it with each attempt of a call that is under a
    /// `DeadlineLayer`, and never raises a value that the request came with.
    /// A server's `DeadlineLayer` reads it after `honor_caller`.
    pub fn deadline_header(self, name: HeaderName) -> Self {
        self.with(|settings| settings.deadline_header = Some(name))
    }

    /// How much of a streamed request body is kept for a retry. 1 MiB by default.
    ///
    /// A longer one is sent once, and so is any past the [limit of the
    /// process](crate::set_total_replay_limit). A body that is already in memory has no limit.
    pub fn replay_limit(self, bytes: usize) -> Self {
        self.with(|settings| settings.replay_limit = bytes)
    }

    /// Replays request bodies by cloning them, for a `Clone` body of your own.
    ///
    /// Each clone must yield the whole body, whatever the others have yielded.
    pub fn clone_bodies(self) -> Http<S, CloneBodies> {
        Http { custom: self.custom, kind: PhantomData }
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

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        self.custom.as_deref().unwrap_or(&DEFAULTS)
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        let settings = Arc::make_mut(self.custom.get_or_insert_with(|| Arc::new(DEFAULTS.clone())));
        change(settings);
        settings.revises_successes = !settings.response_judges.is_empty()
            || settings.retry_statuses.iter().any(|&status| status < 400);
        self
    }
}

impl<S, B> fmt::Debug for Http<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { retry_statuses, repeat_any_method, .. } = self.settings();
        f.debug_struct("Http")
            .field("retry_statuses", retry_statuses)
            .field("repeat_any_method", repeat_any_method)
            .finish_non_exhaustive()
    }
}
