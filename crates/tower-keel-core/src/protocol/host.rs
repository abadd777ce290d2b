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

    /// Adds to the host's `key` what else an LLM API keeps a limit for.
    #[doc(hidden)]
    fn write_model_key(&self, request: &Req, key: &mut String) {
        let _ = (request, key);
    }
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
}

pub(crate) fn default_port(scheme: &str) -> u16 {
    if scheme == "https" { 443 } else { 80 }
}
