//! The protocol value and its settings.

use std::{marker::PhantomData, sync::Arc};

use tonic::Code;
use tower_keel_core::ConfigError;

use crate::{
    Client, Server,
    code::CodeSet,
    methods::{ByMethod, MethodRules, check_name},
};

/// The gRPC protocol for a [client](Self::client) or a [server](Self::server).
///
/// | Code | Retried by default | Breaker counts |
/// |---|---|---|
/// | `UNAVAILABLE` | if that is safe | failure |
/// | `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `DATA_LOSS` | no | failure |
/// | `CANCELLED`, `RESOURCE_EXHAUSTED` | no | nothing |
/// | `OK`, `INVALID_ARGUMENT`, `NOT_FOUND`, `ALREADY_EXISTS`, `PERMISSION_DENIED`, `FAILED_PRECONDITION`, `ABORTED`, `OUT_OF_RANGE`, `UNIMPLEMENTED`, `UNAUTHENTICATED` | no | healthy |
///
/// A failed connect and a lost connection count as `UNAVAILABLE`. A retry is safe if the call was not
/// processed, if the server invites it with a pushback or a `RetryInfo`, or if the method is a health check or is
/// named [`idempotent`](Self::idempotent). Codes that you [give](Self::retry_codes_for) are retried whatever the
/// server may have done. A stream that it refused unseen is retried once for free, whatever the codes.
///
/// A call is committed once its response headers arrive, so a failure in later trailers is not
/// retried, unless an [`AwaitMessageLayer`](crate::AwaitMessageLayer) is beneath. On a client it still
/// counts for the breaker, the throttling and the telemetry.
///
/// A request's timeout covers all its attempts and the response. Unless the
/// retry's policy sets a jitter, it is gRPC's ±20%.
///
/// ```
/// use tonic::Code;
/// use tower_keel::{RetryLayer, grpc::Grpc};
///
/// let protocol = Grpc::client()
///     .idempotent("shop.Prices")?
///     .retry_codes_for("shop.Orders/Update", [Code::Aborted])?;
/// let layer = RetryLayer::new(protocol);
/// # Ok::<(), tower_keel::ConfigError>(())
/// ```
///
#[doc = include_str!("../reference/grpc.md")]
#[derive(Clone, Debug)]
#[must_use]
pub struct Grpc<S = Client> {
    pub(crate) settings: Arc<Settings>,
    side: PhantomData<S>,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) methods: ByMethod<MethodRules>,
    pub(crate) other_methods: MethodRules,
    pub(crate) idempotent: ByMethod<()>,
    pub(crate) replay_limit: usize,
}

impl<S> Grpc<S> {
    fn new() -> Self {
        let mut idempotent = ByMethod::default();
        idempotent.insert("grpc.health.v1.Health", ());
        let settings = Settings {
            methods: ByMethod::default(),
            other_methods: MethodRules { codes: CodeSet::DEFAULT, ..MethodRules::default() },
            idempotent,
            replay_limit: 1 << 20,
        };
        Self { settings: Arc::new(settings), side: PhantomData }
    }
}

impl Grpc<Server> {
    /// For layers on a tonic server. A rejection answers `UNAVAILABLE` with a pushback.
    pub fn server() -> Self {
        Self::new()
    }
}

impl Grpc<Client> {
    /// For layers around a `Channel`. A rejection is a `Status` of `UNAVAILABLE` whose
    /// source is the `Rejected`.
    pub fn client() -> Self {
        Self::new()
    }

    /// Retries these codes, and no others, **on every method**, even if the server may have processed the call.
    pub fn retry_codes(mut self, codes: impl IntoIterator<Item = Code>) -> Self {
        self.settings_mut().other_methods.codes = codes.into_iter().collect();
        self
    }

    /// Retries these codes, and no others, for one service (`shop.Orders`) or one method
    /// (`shop.Orders/Create`). The most specific name wins.
    ///
    /// # Errors
    ///
    /// As for [`idempotent`](Self::idempotent).
    pub fn retry_codes_for(
        mut self,
        name: &str,
        codes: impl IntoIterator<Item = Code>,
    ) -> Result<Self, ConfigError> {
        check_name("retry_codes_for", name)?;
        let rules = MethodRules { codes: codes.into_iter().collect(), ..MethodRules::default() };
        self.settings_mut().methods.insert(name, rules);
        Ok(self)
    }

    /// Declares one service (`shop.Orders`) or one method (`shop.Orders/Get`) safe to run
    /// twice, also at once. It is retried even if it may have been processed, and a `HedgeLayer` copies it.
    ///
    /// # Errors
    ///
    /// If the name is empty or looks as if it can never match, such as `Get` with no service or `shop.Orders.Get`. A service
    /// with no package looks the same, so write that with a slash: `Orders/`.
    pub fn idempotent(mut self, name: &str) -> Result<Self, ConfigError> {
        check_name("idempotent", name)?;
        self.settings_mut().idempotent.insert(name, ());
        Ok(self)
    }

    /// Declares every method [`idempotent`](Self::idempotent).
    pub fn all_idempotent(mut self) -> Self {
        self.settings_mut().idempotent.insert("", ());
        self
    }

    /// How much of a request is kept for a retry. 1 MiB by default. A longer one is sent once,
    /// and so is any past the [limit of the process](tower_keel_http::set_total_replay_limit).
    pub fn replay_limit(mut self, bytes: usize) -> Self {
        self.settings_mut().replay_limit = bytes;
        self
    }

    pub(crate) fn settings_mut(&mut self) -> &mut Settings {
        Arc::make_mut(&mut self.settings)
    }
}
