//! Where a request is going.

use std::borrow::Cow;

use http::Request;
use tower_keel_core::{
    internal::protocol::Locate,
    protocol::{Host, RequestHost},
};

use crate::{Client, Http, Server, model_key::ModelKey};

impl<B, Bodies> RequestHost<Request<B>> for Http<Client, Bodies> {
    fn host<'r>(&self, request: &'r Request<B>) -> Option<Host<'r>> {
        let (scheme, authority) =
            (request.uri().scheme_str().unwrap_or("http"), request.uri().authority()?);
        // Most are a name alone, and are spared the slow search for their parts.
        let has_parts =
            authority.as_str().bytes().fold(false, |has, byte| has | b":@".contains(&byte));
        Some(match has_parts {
            true => Host::new(scheme, authority.host(), authority.port_u16()),
            false => Host::new(scheme, authority.as_str(), None),
        })
    }

    fn write_model_key(&self, request: &Request<B>, key: &mut String) {
        let (uri, headers, model) = (request.uri(), request.headers(), request.extensions().get());
        ModelKey { path: uri.path(), query: uri.query(), headers, model }.write(key);
    }
}

impl<B, Bodies> Locate<Request<B>> for Http<Client, Bodies> {
    const HAS_HOSTS: bool = true;

    fn locate<'r>(&self, request: &'r Request<B>) -> (Option<Host<'r>>, &'r str) {
        (self.host(request), request.uri().path())
    }

    fn write_model_key(&self, request: &Request<B>, key: &mut String) {
        RequestHost::write_model_key(self, request, key);
    }
}

// On a server the host is whatever the client says, so it must not choose a circuit.
impl<B, Bodies> Locate<Request<B>> for Http<Server, Bodies> {
    fn locate<'r>(&self, request: &'r Request<B>) -> (Option<Host<'r>>, &'r str) {
        (None, request.uri().path())
    }

    /// The method and the route: axum's, or else the file's if that is the whole path, or else a guess.
    /// That may hold a secret, so it comes after a `?`, where logs and labels cut a key off.
    fn route<'r>(&self, request: &'r Request<B>, listed: Option<&'r str>) -> Option<Cow<'r, str>> {
        let path = request.uri().path();
        let known = listed.filter(|route| route.matches('/').count() == path.matches('/').count());
        #[cfg(feature = "axum")]
        let known = request.extensions().get().map(axum::extract::MatchedPath::as_str).or(known);
        let route = known.map_or_else(|| format!("?{}", guess_route(path)).into(), Cow::Borrowed);
        Some(format!("{} {route}", request.method()).into())
    }
}

/// `path` with `{id}` for each segment that does not look like a word or a version.
fn guess_route(path: &str) -> String {
    const LONGEST_WORD: usize = 20;
    let is_word = |segment: &str| {
        let is_version =
            segment.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
        let is_letter = |byte: u8| byte.is_ascii_alphabetic() || b"-_.".contains(&byte);
        is_version || segment.len() <= LONGEST_WORD && segment.bytes().all(is_letter)
    };
    path.split('/')
        .map(|segment| if is_word(segment) { segment } else { "{id}" })
        .collect::<Vec<_>>()
        .join("/")
}
