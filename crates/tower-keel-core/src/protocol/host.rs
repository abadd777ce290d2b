//! Where a request is going.

/// Tells where a request is going.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't tell the host of a `{Req}`",
    note = "`per_host` works with `Http::client()`, on reqwest's requests with tower-keel's `reqwest` feature",
    note = "with any other protocol, leave it out or use `per_key`"
)]
pub trait RequestHost<Req> {
    /// The request's host. Requests without one share their state.
    fn host<'r>(&self, request: &'r Req) -> Option<Host<'r>>;
}

/// Tells where a request is going as far as it is known, for a config's overrides.
#[diagnostic::on_unimplemented(message = "`{Self}` can't be configured for a `{Req}`")]
#[doc(hidden)]
pub trait Locate<Req> {
    /// The request's host, if it has one, and its path, which may be empty.
    fn locate<'r>(&self, request: &'r Req) -> (Option<Host<'r>>, &'r str);
}

/// A scheme, host and port, borrowed from a request.
#[derive(Clone, Copy, Debug)]
pub struct Host<'r> {
    pub(crate) scheme: &'r str,
    pub(crate) name: &'r str,
    /// `None` for the scheme's default, so that both spellings are one host.
    pub(crate) port: Option<u16>,
}

impl<'r> Host<'r> {
    /// With no `port`, it is 443 for `https` and 80 for any other scheme.
    #[inline]
    pub fn new(scheme: &'r str, name: &'r str, port: Option<u16>) -> Self {
        Self { scheme, name, port: port.filter(|&port| port != default_port(scheme)) }
    }

    /// Whether this is the host `name`, and on `port` if one is given.
    #[doc(hidden)]
    pub fn is(&self, name: &str, port: Option<u16>) -> bool {
        let own_port = self.port.unwrap_or(default_port(self.scheme));
        self.name.eq_ignore_ascii_case(name) && port.is_none_or(|port| port == own_port)
    }
}

fn default_port(scheme: &str) -> u16 {
    if scheme == "https" { 443 } else { 80 }
}
