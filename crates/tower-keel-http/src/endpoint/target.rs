//! Giving a request another address and other credentials.

use std::{error::Error, fmt};

use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Request, Uri, header::HOST};
use tower_keel_core::ConfigError;

use crate::vendor::{CREDENTIAL_HEADERS, OTHER_SECRET_HEADERS, SECRET_PARAMETERS};

#[derive(Clone)]
pub struct Target {
    /// The scheme, host, port and path, with no slash at the end.
    base: String,
    query: String,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    pub(super) forwards_credentials: bool,
}

impl Target {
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
            base: format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/')),
            query: uri.query().unwrap_or_default().into(),
            headers: Vec::new(),
            forwards_credentials: false,
        })
    }

    /// The URL for a request with this `path` and `query`.
    pub(crate) fn url(&self, path: &str, query: Option<&str>) -> String {
        let own = || self.query.split('&').filter(|parameter| !parameter.is_empty());
        let is_kept = |parameter: &&str| {
            (self.forwards_credentials || !is_secret(parameter))
                && !own().any(|own| own.split('=').next() == parameter.split('=').next())
        };
        // Without the slash, a path such as `*` would run on from the host's name.
        let mut url = [&self.base, "/", path.strip_prefix('/').unwrap_or(path)].concat();
        let kept = query.into_iter().flat_map(|query| query.split('&')).filter(is_kept);
        for (at, parameter) in kept.chain(own()).enumerate() {
            url.extend([if at == 0 { "?" } else { "&" }, parameter]);
        }
        url
    }

    pub(crate) fn set_headers(&self, headers: &mut HeaderMap) {
        headers.remove(HOST);
        if !self.forwards_credentials {
            let is_credential = |(name, value): &(&HeaderName, &HeaderValue)| {
                value.is_sensitive()
                    || OTHER_SECRET_HEADERS.contains(&name.as_str())
                    || CREDENTIAL_HEADERS.contains(&name.as_str())
            };
            let names: Vec<_> =
                headers.iter().filter(is_credential).map(|(name, _)| name.clone()).collect();
            names.iter().for_each(|name| _ = headers.remove(name));
        }
        for (name, value) in &self.headers {
            // `insert` would panic on a map that is full.
            let _ = headers.try_insert(name, value.clone());
        }
    }
}

/// In any letter case, since `apiKey` is as usual as `apikey`.
fn is_secret(parameter: &str) -> bool {
    SECRET_PARAMETERS
        .iter()
        .any(|name| parameter.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name)))
}

// The path, the query and the headers may hold credentials.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("host", &self.base.split('/').nth(2)).finish_non_exhaustive()
    }
}

/// A request that can be given another address.
#[diagnostic::on_unimplemented(
    message = "`EndpointLayer` does not know the request type `{Self}`",
    note = "it knows `http::Request`, and `reqwest::Request` with tower-keel's `reqwest` feature"
)]
pub trait Readdress {
    /// Returns the extensions to give its response.
    fn readdress(&mut self, target: &Target) -> Result<Extensions, InvalidUrl>;
}

impl<B> Readdress for Request<B> {
    fn readdress(&mut self, target: &Target) -> Result<Extensions, InvalidUrl> {
        // reqwest has resolved such segments already. A server would, and leave the base's path.
        let is_up = |segment: &str| segment.to_ascii_lowercase().replace("%2e", ".") == "..";
        if self
            .uri()
            .path()
            .split(['/', '\\'])
            .any(|segment| segment.len() <= "%2e%2e".len() && is_up(segment))
        {
            return Err(InvalidUrl);
        }
        let url = target.url(self.uri().path(), self.uri().query());
        *self.uri_mut() = url.try_into().map_err(|_| InvalidUrl)?;
        target.set_headers(self.headers_mut());
        Ok(Extensions::new())
    }
}

/// A request that can't be given the base URL.
#[derive(Debug)]
pub struct InvalidUrl;

impl fmt::Display for InvalidUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "the request's path can't go below the base URL: it is too long, or has a `..` segment",
        )
    }
}

impl Error for InvalidUrl {}
