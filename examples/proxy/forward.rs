//! Forwarding one request.

use std::{convert::Infallible, time::Duration};

use axum::{
    Router,
    extract::Request,
    http::{
        self, HeaderMap, HeaderName, StatusCode, Version,
        header::{CONNECTION, EXPECT, HOST, TRANSFER_ENCODING},
    },
    response::{IntoResponse, Response},
};
use tower::{
    BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn, timeout::error::Elapsed,
};
use tower_keel::{
    DeadlineExceeded, Rejected, Stack, VerdictKind,
    config::{Config, ConfigLayer},
    find_error,
    http::{Http, rejection_response},
    protocol::Classify,
};

use crate::{call_log, gateway::Unreadable, upstream::Upstream};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

pub type Layers = ConfigLayer<Http, Request>;

/// hyper's client follows no redirects.
pub fn protocol() -> Http {
    Http::client().no_redirects()
}

pub fn layers(config: Config) -> Layers {
    config.or_attempt_deadline(ATTEMPT_TIMEOUT).to_layer(protocol())
}

/// With no config file the layers need no boxing.
pub fn plain(upstream: Upstream, preset: &Stack<Http>) -> Result<Router, BoxError> {
    let client =
        ServiceBuilder::new().layer(preset).timeout(ATTEMPT_TIMEOUT).service(upstream.client()?);
    Ok(forward(Some(upstream), client))
}

pub fn configured(upstream: Upstream, layers: &Layers) -> Result<Router, BoxError> {
    let client = layers.layer(upstream.client()?);
    Ok(forward(Some(upstream), client))
}

pub fn failover(
    equals: &[Upstream],
    fallbacks: &[Upstream],
    layers: &Layers,
) -> Result<Router, BoxError> {
    let mut members = Vec::new();
    for upstream in equals {
        members.push(upstream.member(members.len() + 1)?.replica_of("upstream"));
    }
    for fallback in fallbacks {
        members.push(fallback.member(members.len() + 1)?.priority(1));
    }
    Ok(forward(None, layers.failover(members)?))
}

pub fn bare(upstream: Upstream) -> Result<Router, BoxError> {
    let client = ServiceBuilder::new().timeout(ATTEMPT_TIMEOUT).service(upstream.client()?);
    Ok(forward(Some(upstream), client))
}

/// With no `upstream`, the client chooses one.
pub fn forward<S>(upstream: Option<Upstream>, client: S) -> Router
where
    S: Service<Request, Response = Response, Error = BoxError, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    Router::new().fallback_service(service_fn(move |request| {
        let call =
            outbound(request, upstream.as_ref()).map(|request| client.clone().oneshot(request));
        async move {
            Ok::<_, Infallible>(match call {
                Ok(call) => {
                    let outcome = call.await;
                    call_log::note(&outcome);
                    outcome.map_or_else(failure, inbound)
                }
                Err(_) => StatusCode::BAD_REQUEST.into_response(),
            })
        }
    }))
}

fn outbound(mut request: Request, upstream: Option<&Upstream>) -> Result<Request, http::Error> {
    *request.uri_mut() = match upstream {
        Some(upstream) => upstream.locate(request.uri())?,
        None => request.uri().path_and_query().map_or("/", |path| path.as_str()).try_into()?,
    };
    *request.version_mut() = Version::HTTP_11;
    *request.extensions_mut() = Default::default();
    // `Transfer-Encoding` stays: without it hyper would drop the chunked body of a GET.
    remove_hop_headers(request.headers_mut(), [HOST, EXPECT]);
    Ok(request)
}

fn inbound(mut response: Response) -> Response {
    *response.version_mut() = Version::HTTP_11;
    remove_hop_headers(response.headers_mut(), [TRANSFER_ENCODING]);
    response
}

fn failure(error: BoxError) -> Response {
    if let Some(rejected) = Rejected::find(&*error) {
        return rejection_response(rejected.clone());
    }
    if error.is::<Unreadable>() {
        return (StatusCode::PAYLOAD_TOO_LARGE, error.to_string()).into_response();
    }
    let timed_out = find_error::<Elapsed>(&*error).is_some() || error.is::<DeadlineExceeded>();
    match protocol().classify(&Err::<Response, _>(error)).kind() {
        VerdictKind::Local => {
            (StatusCode::BAD_REQUEST, "the request was not valid\n").into_response()
        }
        _ if timed_out => {
            (StatusCode::GATEWAY_TIMEOUT, "the upstream did not answer\n").into_response()
        }
        VerdictKind::Unsent => {
            (StatusCode::BAD_GATEWAY, "the upstream could not be reached\n").into_response()
        }
        _ => (StatusCode::BAD_GATEWAY, "the upstream failed\n").into_response(),
    }
}

/// Removes the headers that are about one connection, and `others`.
fn remove_hop_headers(headers: &mut HeaderMap, others: impl IntoIterator<Item = HeaderName>) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|names| names.to_str().ok());
    let listed: Vec<HeaderName> = listed
        .flat_map(|names| names.split(','))
        .filter_map(|name| name.trim().parse().ok())
        .collect();
    let always = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "upgrade",
    ];
    for name in always.map(HeaderName::from_static).into_iter().chain(listed).chain(others) {
        headers.remove(name);
    }
}
