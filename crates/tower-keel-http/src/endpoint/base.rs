//! Giving a request another address and other credentials.

use std::{any::Any, fmt};

use http::{Extensions, HeaderName, HeaderValue, Method, Request, Uri, header::HOST};
use tower_keel_core::{
    ConfigError,
    internal::{scope::Sign, telemetry::AttemptSpan},
};

use super::{InvalidRequest, Models};
use crate::{
    credentials::{is_credential, is_harmless, looks_secret, name_of},
    message::HttpRequest,
    target::host_of,
    vendor::{self, CREDENTIAL_HEADERS, CREDENTIAL_PARAMETER},
};

/// A base URL, and what goes with the requests to it.
#[derive(Clone)]
pub struct Base {
    /// The scheme, host, port and path, with no slash at the end.
    url: String,
    query: String,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    pub(super) forwards_credentials: bool,
    pub(super) forwarded_headers: Vec<HeaderName>,
    pub(super) forwarded_parameters: Vec<String>,
    pub(super) models: Option<Models>,
}

/// On a 4xx, that the request had none of its caller's credentials. So a refusal of those that it had is the member's.
#[derive(Clone, Copy, Debug)]
pub struct OwnAccount;

/// The headers that the layers above write into a request, as an extension of it. They hold no secret.
#[derive(Clone, Default)]
pub(crate) struct OwnHeaders(Vec<HeaderName>);

impl OwnHeaders {
    pub(crate) fn add(extensions: &mut Extensions, name: &HeaderName) {
        extensions.get_or_insert_default::<Self>().0.push(name.clone());
    }
}

impl Base {
    pub(super) fn name_server(&self, span: &AttemptSpan) {
        if let Some(host) = self.url.parse().ok().as_ref().and_then(host_of) {
            AttemptSpan::server(host)(span);
            Sign::NamedServer.raise();
        }
    }

    pub(super) fn parse(url: &str) -> Result<Self, ConfigError> {
        let invalid = |allowed| ConfigError::secret("base_url", allowed);
        if url.contains(|c: char| !c.is_ascii_graphic()) {
            return Err(invalid(
                "in ASCII with no spaces: percent-encode the path, and give the host as Punycode",
            ));
        }
        let uri = url.parse::<Uri>().ok();
        let parts = uri.as_ref().and_then(|uri| Some((uri.scheme_str()?, uri.authority()?, uri)));
        let Some((scheme @ ("http" | "https"), authority, uri)) = parts else {
            return Err(invalid("a URL that starts with http:// or https://"));
        };
        if authority.as_str().contains('@') {
            return Err(invalid("free of a user name; send that as a header"));
        }
        let has_port = authority.host().len() < authority.as_str().len();
        if authority.host().is_empty() || has_port && authority.port_u16().is_none() {
            return Err(invalid("a URL with a host, and no port above 65535"));
        }
        Ok(Self {
            url: format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/')),
            query: uri.query().unwrap_or_default().into(),
            headers: Vec::new(),
            forwards_credentials: false,
            forwarded_headers: Vec::new(),
            forwarded_parameters: Vec::new(),
            models: None,
        })
    }

    /// The URL for a request with this `method`, `path` and `query`.
    pub(crate) fn url(
        &self,
        method: &Method,
        path: &str,
        query: Option<&str>,
    ) -> Result<String, InvalidRequest> {
        let may_pass = |parameter: &&str| {
            self.forwards_credentials || !parameter.contains('=') || {
                let name = name_of(parameter);
                self.forwarded_parameters.contains(&name) || !looks_secret(&name)
            }
        };
        let parameters = query.into_iter().flat_map(|query| self.without_own(query));
        let (kept, removed): (Vec<_>, Vec<_>) = parameters.partition(may_pass);
        // In `DELETE /coupons?code=7`, what looks like a credential is all that spares the other coupons.
        if let (&Method::DELETE | &Method::PATCH, Some(filter)) = (method, removed.first()) {
            return Err(InvalidRequest::Parameter(name_of(filter)));
        }
        // Without the slash, a path such as `*` would run on from the host's name.
        let mut url =
            [&self.url, "/", below_root(&self.url, path.strip_prefix('/').unwrap_or(path))]
                .concat();
        for (at, parameter) in kept.into_iter().chain(self.own_parameters()).enumerate() {
            url.extend([if at == 0 { "?" } else { "&" }, parameter]);
        }
        Ok(url)
    }

    /// The parameters of `query` whose names the base URL does not have.
    fn without_own<'q>(&self, query: &'q str) -> impl Iterator<Item = &'q str> {
        query.split('&').filter(|it| !self.own_parameters().any(|own| name_of(own) == name_of(it)))
    }

    pub(crate) fn rest_of(&self, query: &str) -> String {
        self.without_own(query).collect::<Vec<_>>().join("&")
    }

    fn own_parameters(&self) -> impl Iterator<Item = &str> {
        self.query.split('&').filter(|parameter| !parameter.is_empty())
    }

    /// The names that pass besides the harmless ones. `None` if all do.
    #[cfg(feature = "reqwest")]
    pub(crate) fn forwarded_headers(&self) -> Option<&[HeaderName]> {
        (!self.forwards_credentials).then_some(&self.forwarded_headers)
    }

    pub(super) fn has_query(&self) -> bool {
        !self.query.is_empty()
    }

    /// Whether none of the credentials that a rate limit is kept for reaches the member.
    pub(super) fn removes_credentials(&self) -> bool {
        !self.forwards_credentials
            && !self.forwarded_headers.iter().any(|name| CREDENTIAL_HEADERS.contains(name))
            && !self
                .forwarded_parameters
                .iter()
                .any(|name| CREDENTIAL_PARAMETER.strip_suffix('=') == Some(name))
    }

    /// Whether the `request` that it has readdressed goes on the member's account, and not on its caller's.
    pub(super) fn is_own_account(&self, request: &mut impl Readdress) -> bool {
        let may_have_callers = self.forwards_credentials
            || self.forwarded_headers.iter().any(is_credential)
            || !self.forwarded_parameters.is_empty();
        if !may_have_callers {
            return true;
        }
        let is_secret =
            |parameter: &str| parameter.contains('=') && looks_secret(&name_of(parameter));
        let own = || self.headers.iter().map(|(name, _)| name);
        let is_callers = |name: &HeaderName| !own().any(|own| own == name) && is_credential(name);
        // Where only the callers bring credentials, it is a caller's fault to bring none.
        (own().any(is_credential) || self.own_parameters().any(is_secret))
            && !request.headers_mut().keys().any(is_callers)
            && !self.without_own(request.query().unwrap_or_default()).any(is_secret)
    }

    pub(crate) fn set_headers(&self, request: &mut impl HttpRequest) {
        request.headers_mut().remove(HOST);
        let may_pass =
            |name: &_, value: &_| is_harmless(name, value) || self.forwarded_headers.contains(name);
        if !self.forwards_credentials
            && request.headers_mut().iter().any(|(name, value)| !may_pass(name, value))
        {
            let OwnHeaders(own) =
                request.with_extensions(|it| it.get().cloned()).unwrap_or_default();
            request.headers_mut().retain(|name, value| may_pass(name, value) || own.contains(name));
        }
        for (name, value) in &self.headers {
            // `insert` would panic on a map that is full.
            let _ = request.headers_mut().try_insert(name, value.clone());
        }
    }
}

// The path, the query and the headers may hold credentials.
impl fmt::Debug for Base {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Base").field("host", &self.url.split('/').nth(2)).finish_non_exhaustive()
    }
}

/// A request that can be given another address.
#[diagnostic::on_unimplemented(
    message = "`EndpointLayer` does not know the request type `{Self}`",
    note = "it knows `http::Request`, and `reqwest::Request` with tower-keel's `reqwest` feature"
)]
pub trait Readdress: HttpRequest {
    fn query(&self) -> Option<&str>;

    fn any_body(&mut self) -> Option<&mut dyn Any>;

    /// Returns the extensions to give its response.
    fn readdress(&mut self, base: &Base) -> Result<Extensions, InvalidRequest>;
}

impl<B: 'static> Readdress for Request<B> {
    fn query(&self) -> Option<&str> {
        self.uri().query()
    }

    fn any_body(&mut self) -> Option<&mut dyn Any> {
        Some(self.body_mut())
    }

    fn readdress(&mut self, base: &Base) -> Result<Extensions, InvalidRequest> {
        // reqwest has resolved such segments already. A server would, and leave the base's path.
        let is_up = |segment: &str| segment.to_ascii_lowercase().replace("%2e", ".") == "..";
        if self
            .uri()
            .path()
            .split(['/', '\\'])
            .any(|segment| segment.len() <= "%2e%2e".len() && is_up(segment))
        {
            return Err(InvalidRequest::Path);
        }
        let url = base.url(self.method(), self.uri().path(), self.uri().query())?;
        *self.uri_mut() = url.try_into().map_err(|_| InvalidRequest::Path)?;
        base.set_headers(self);
        Ok(Extensions::new())
    }
}

/// `path` without the root of the API, where an SDK has put that in front and the `base` ends in one too. A root ends in
/// a version, as `/v1` and `/openai/v1` do.
fn below_root<'p>(base: &str, path: &'p str) -> &'p str {
    let own: Vec<_> = base.split('/').skip(3).collect();
    // Gemini's and DeepInfra's put `openai` after the version.
    let last = own.strip_suffix(&["openai"]).unwrap_or(&own).last();
    let Some(version) = last.filter(|it| vendor::is_version(it)) else { return path };
    let mut length = 0;
    for segment in path.split('/') {
        length += segment.len() + 1;
        if segment == *version || segment == "v1" {
            return path.get(length..).unwrap_or_default();
        }
        if !own.contains(&segment) && !vendor::ROOT_SEGMENTS.contains(&segment) {
            break;
        }
    }
    path
}
