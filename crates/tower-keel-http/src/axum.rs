//! axum's body and routes.

use std::fmt;

use axum::{body::Body, extract::MatchedPath};
use http::{Method, Request};

crate::body::replay_by_recording!(Body, Body::new);

/// A key for `per_key` that is the method and the route that axum matched, such as `GET /users/{id}`.
///
/// One layer on a whole `Router` then keeps a circuit for each route. Requests that
/// match none share the key `*`.
pub fn matched_route(request: &Request<Body>) -> impl fmt::Display + use<> {
    Route(
        request
            .extensions()
            .get()
            .map(|path: &MatchedPath| (request.method().clone(), path.clone())),
    )
}

struct Route(Option<(Method, MatchedPath)>);

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some((method, path)) => write!(f, "{method} {}", path.as_str()),
            None => f.write_str("*"),
        }
    }
}
