//! Where a request is going.

use std::{borrow::Cow, time::Duration};

use crate::{Priority, internal::protocol::UnreadKind};

/// Tells a request's *target*: the backend that it goes to, whose it is, and what kind of request it is.
///
/// Circuits, budgets, rate limits and a config's overrides are all kept by parts of that. A layer asks only
/// for the parts that it needs. A protocol that tells none writes `impl<Req> Target<Req> for Mine {}`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't tell the target of a `{Req}`",
    note = "`Http` knows `http::Request`, and reqwest's with tower-keel's `reqwest` feature",
    note = "for a protocol of your own, `impl<Req> Target<Req> for Mine {{}}` is enough"
)]
pub trait Target<Req> {
    /// Whether [`host`](Self::host) tells any. `per_host` does not compile without it.
    const HAS_HOSTS: bool = false;

    /// The backend. Requests without one share their state.
    fn host<'r>(&self, request: &'r Req) -> Option<Host<'r>> {
        let _ = request;
        None
    }

    /// A digest of the credential, which must be the same in every process of a fleet. A cooldown with `per_model` keys
    /// by this and the [`kind`](Self::kind).
    fn credential(&self, request: &Req) -> Option<u64> {
        let _ = request;
        None
    }

    /// What tells the request from others that its backend may treat differently, such as its method and
    /// route, or its model. `route` is the one of a config file that its [`path`](Self::path) is under.
    /// Logs and labels leave out what comes after a `?`.
    fn kind<'r>(&self, request: &'r Req, route: Option<&'r str>) -> Option<Cow<'r, str>> {
        let _ = request;
        route.map(Cow::Borrowed)
    }

    /// There if the kind is in the request's body, and so takes as long to tell as that is.
    #[doc(hidden)]
    fn unread_kind(&self, _: &mut Req) -> Option<UnreadKind> {
        None
    }

    /// The method, if the [`kind`](Self::kind) leaves it out. Calls are not held back for the failures of another.
    fn method<'r>(&self, request: &'r Req) -> &'r str {
        let _ = request;
        ""
    }

    /// An estimate of the tokens that an LLM API will count for the request, for a cooldown's `token_rate`.
    fn tokens(&self, request: &Req) -> u64 {
        let _ = request;
        0
    }

    /// What a config file's routes are matched against.
    fn path<'r>(&self, request: &'r Req) -> &'r str {
        let _ = request;
        ""
    }

    /// The priority that `request` has been given, or else the one in its `trusted_header`. It is mutable only because
    /// reqwest shows a request's extensions in no other way.
    fn priority(&self, request: &mut Req, trusted_header: Option<&str>) -> Option<Priority> {
        let _ = (request, trusted_header);
        None
    }

    /// If `request` tells its backend how much time is left, lowers that to `time_left`. A layer calls this
    /// when it has made the request wait.
    fn refresh_deadline(&self, request: &mut Req, time_left: Duration) {
        let _ = (request, time_left);
    }
}

/// A scheme, host and port, borrowed from a request.
#[derive(Clone, Copy, Debug)]
pub struct Host<'r> {
    pub(crate) scheme: &'r str,
    pub(crate) name: &'r str,
    /// `None` for the scheme's default, so that both spellings are one host.
    pub(crate) port: Option<u16>,
    pub(crate) is_lowercase: bool,
}

impl<'r> Host<'r> {
    /// With no `port`, it is 443 for `https` and 80 for any other scheme.
    #[inline]
    pub fn new(scheme: &'r str, name: &'r str, port: Option<u16>) -> Self {
        Self {
            scheme,
            name,
            port: port.filter(|&port| port != default_port(scheme)),
            is_lowercase: false,
        }
    }

    /// Says that it has no capitals, which spares each of its keys the search for them.
    #[doc(hidden)]
    #[inline]
    pub fn in_lowercase(self) -> Self {
        Self { is_lowercase: true, ..self }
    }

    /// The name in lower case, and the port.
    pub fn address(&self) -> (String, u16) {
        (self.name.to_ascii_lowercase(), self.port.unwrap_or(default_port(self.scheme)))
    }
}

fn default_port(scheme: &str) -> u16 {
    if scheme == "https" { 443 } else { 80 }
}
