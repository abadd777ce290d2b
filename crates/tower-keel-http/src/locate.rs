//! Where a request is going.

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

    #[cfg(feature = "axum")]
    fn route<'r>(&self, request: &'r Request<B>) -> Option<&'r str> {
        request.extensions().get().map(axum::extract::MatchedPath::as_str)
    }
}
