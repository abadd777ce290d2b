//! axum's body and routes.

use std::fmt;

use axum::{body::Body, extract::MatchedPath};
use http::Request;

crate::body::replay_by_recording!(Body, Body::new);

/// A key for `per_key` that is the route that axum matched, such as `/users/{id}`.
///
/// One layer on a whole `Router` then keeps a circuit for each route. Requests that
/// match none share the key `*`.
pub fn matched_route(request: &Request<Body>) -> impl fmt::Display + use<> {
    Route(request.extensions().get().cloned())
}

struct Route(Option<MatchedPath>);

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_ref().map_or("*", MatchedPath::as_str))
    }
}
