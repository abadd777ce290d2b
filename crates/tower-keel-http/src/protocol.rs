//! The protocol value and its settings.

use std::{error::Error, fmt, marker::PhantomData, sync::Arc};

use http::{HeaderName, StatusCode};
use tower_keel_core::{Verdict, protocol::Side};

use crate::{CloneBodies, KnownBodies, ResponseHead};

/// The HTTP protocol, for a [client](Self::client) or a [server](Self::server).
///
/// | Outcome | Verdict |
/// |---|---|
/// | 1xx, 2xx, 3xx | success |
/// | 429, or a 403 that is a rate limit | throttled: retried |
/// | 425, a failed connect, a refused stream | unsent: retried |
/// | 408, 500, 502-504, 520-524, 527, 529, a reset, a timeout | transient: retried if the request is idempotent |
/// | other 4xx, 501, 505 | permanent |
/// | other 5xx, a bad certificate, an unknown error | broken |
///
/// GET, HEAD, OPTIONS, TRACE and QUERY are idempotent, and so are PUT and DELETE without a
/// precondition, and a request with an `Idempotency-Key`. `x-should-retry` and `Stripe-Should-Retry`
/// override the status. A wait is read from `Retry-After`, its millisecond forms, and the reset
/// headers of a rate limit.
///
/// After a redirect, "unsent" and "throttled" say nothing of the request before it. So an error counts as
/// unsent only if it is `ReqwestClient`'s, or after [`no_redirects`](Self::no_redirects).
///
/// hyper's errors are understood, and reqwest's with the cargo feature of that name. The sources of
/// an error type of your own can't be seen: box it beneath the layers, with `.map_err(BoxError::from)`.
///
/// ```
/// use http::StatusCode;
/// use tower::ServiceBuilder;
/// use tower_keel::{CircuitBreakerLayer, RetryLayer, http::Http};
///
/// let protocol = Http::client().also_retry(StatusCode::LOCKED).generate_idempotency_keys();
/// let stack = ServiceBuilder::new()
///     .layer(RetryLayer::new(protocol.clone()))
///     .layer(CircuitBreakerLayer::new(protocol).per_host());
/// ```
///
#[doc = include_str!("../reference/http.md")]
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
pub(crate) type TokenEstimate = dyn Fn(&[u8]) -> u64 + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Plain,
    Llm,
}

/// The requests that are repeated even if they may have been processed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeats {
    Idempotent,
    AlsoGenerations,
    All,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) dialect: Dialect,
    pub(crate) retries_usual_statuses: bool,
    /// Besides the usual ones.
    pub(crate) retry_statuses: Vec<u16>,
    pub(crate) repeats: Repeats,
    pub(crate) no_redirects: bool,
    pub(crate) generate_keys: bool,
    pub(crate) attempt_header: Option<HeaderName>,
    pub(crate) deadline_header: Option<HeaderName>,
    pub(crate) replay_limit: usize,
    pub(crate) token_estimate: Option<Arc<TokenEstimate>>,
    pub(crate) response_judges: Vec<Arc<ResponseJudge>>,
    pub(crate) error_judges: Vec<Arc<ErrorJudge>>,
    /// Whether any of the above bears on a status below 400.
    pub(crate) revises_successes: bool,
}

static DEFAULTS: Settings = Settings {
    dialect: Dialect::Plain,
    retries_usual_statuses: true,
    retry_statuses: Vec::new(),
    repeats: Repeats::Idempotent,
    no_redirects: false,
    generate_keys: false,
    attempt_header: None,
    deadline_header: None,
    replay_limit: 1 << 20,
    token_estimate: None,
    response_judges: Vec::new(),
    error_judges: Vec::new(),
    revises_successes: false,
};

impl Http<Client> {
    /// For layers around an HTTP client. A rejection is a `BoxError`.
    pub fn client() -> Self {
        Self { custom: None, kind: PhantomData }
    }

    /// For LLM APIs such as OpenAI's, Anthropic's and Gemini's. Like their SDKs, it retries 408,
    /// 409, 429 and every 5xx, and also Groq's 498. It asks for answers with no compression, unless a request has
    /// an `Accept-Encoding`.
    ///
    /// A POST that generates, such as a chat or an embedding, is repeated as if it were idempotent, but only
    /// once after a timeout. One that creates something, such as a file or a batch, is an ordinary POST.
    ///
    /// A spent quota is not retried, unless the response states a wait. Only the body tells that
    /// from another 429, and Gemini's wait is there too, so it takes a
    /// [`BufferResponseLayer`](crate::BufferResponseLayer) beneath. So does telling a 400 or a 404 that another member of
    /// a failover need not give: for a missing model, a spent balance or a prompt that is too long.
    pub fn llm() -> Self {
        Self::client().with_llm(true)
    }
}

impl<B> Http<Client, B> {
    /// Promises that nothing beneath the layers follows redirects, as hyper's client does not. A POST whose
    /// connection was refused is then known to be unsent, and is retried. `ReqwestClient` needs no promise.
    pub fn no_redirects(self) -> Self {
        self.with(|settings| settings.no_redirects = true)
    }

    /// Has `estimate` tell the tokens of a request to an LLM API from its body, for a cooldown's `token_rate`.
    ///
    /// By default it is a token for every 4 bytes, about 1,600 for an attachment, and the most that the request lets
    /// the answer have. A body that is not in memory goes by its size alone.
    ///
    /// ```
    /// let input_only = tower_keel::http::Http::llm().estimate_tokens(|body| body.len() as u64 / 3);
    /// ```
    pub fn estimate_tokens(self, estimate: impl Fn(&[u8]) -> u64 + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.token_estimate = Some(Arc::new(estimate)))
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
        self.with(|settings| {
            (settings.retry_statuses, settings.retries_usual_statuses) = (statuses, false)
        })
    }

    /// Retries `status` too, if the request is idempotent.
    pub fn also_retry(self, status: StatusCode) -> Self {
        self.with(|settings| settings.retry_statuses.push(status.into()))
    }

    /// Takes every request to be idempotent, POST and PATCH included. A hedge copies them too.
    ///
    /// Use it only where processing a request twice does no harm.
    pub fn repeat_any_method(self) -> Self {
        self.with_any_method(true)
    }

    /// Sets [`repeat_any_method`](Self::repeat_any_method) or not. With `false`, even a POST that
    /// [generates](Http::llm) is not repeated.
    pub fn with_any_method(self, repeats: bool) -> Self {
        self.with(|settings| {
            settings.repeats = if repeats { Repeats::All } else { Repeats::Idempotent }
        })
    }

    /// Sets whether it judges and repeats as [`Http::llm`] does, and keeps its other settings.
    pub fn with_llm(self, is_llm: bool) -> Self {
        let (dialect, repeats) = match is_llm {
            true => (Dialect::Llm, Repeats::AlsoGenerations),
            false => (Dialect::Plain, Repeats::Idempotent),
        };
        self.with(|settings| {
            settings.dialect = dialect;
            if settings.repeats != Repeats::All {
                settings.repeats = repeats;
            }
        })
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

    /// Replays a `Clone` body of your own by cloning it, and checks each clone.
    ///
    /// The clones of some bodies share one cursor, so that a sent one drains the rest. So a request is
    /// repeated only if its body knows its exact size, and the clone still has that size. Only an empty one is
    /// hedged, since a copy could be drained halfway. Any other needs a [`ReplayBody`](crate::ReplayBody).
    pub fn clone_bodies(self) -> Http<S, CloneBodies> {
        Http { custom: self.custom, kind: PhantomData }
    }

    /// Lets `judge` revise the verdict on each response, except a rejection by our own layers.
    ///
    /// ```
    /// use tower_keel::{Verdict, http::Http};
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

    /// Lets `judge` revise the verdict on each error that is boxed or of a known type, except a
    /// rejection by our own layers.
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
        let Settings { dialect, retry_statuses, repeats, .. } = self.settings();
        f.debug_struct("Http")
            .field("dialect", dialect)
            .field("retry_statuses", retry_statuses)
            .field("repeats", repeats)
            .finish_non_exhaustive()
    }
}
