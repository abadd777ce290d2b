//! Forwarding to the `[members]` of the config file, such as LLM providers.

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::header::{CONTENT_TYPE, TRANSFER_ENCODING},
};
use reqwest::{Url, redirect, retry};
use tower::{BoxError, service_fn};
use tower_keel::{
    config::ConfigLayer,
    http::{Http, ReplayBody},
};

use crate::forward::forward;

/// The most that Anthropic's API takes.
const LONGEST_JSON: usize = 32 << 20;

pub type Layers = ConfigLayer<Http, reqwest::Request>;

pub fn router(layers: &Layers) -> Result<Router, BoxError> {
    let client = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .build()?;
    let members = layers.members(client)?;
    let send = service_fn(move |request| {
        let members = members.clone();
        async move {
            let response = members.send(into_reqwest(request).await?).await?;
            Ok(axum::http::Response::from(response).map(Body::new))
        }
    });
    Ok(forward(None, send))
}

/// JSON is read whole, so that the layers see its model.
async fn into_reqwest(request: Request) -> Result<reqwest::Request, BoxError> {
    let (mut head, body) = request.into_parts();
    let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let body = if kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("application/json"))
    {
        head.headers.remove(TRANSFER_ENCODING);
        to_bytes(body, LONGEST_JSON).await.map_err(|_| Unreadable)?.into()
    } else {
        reqwest::Body::wrap(ReplayBody::new(body))
    };
    // Each member puts its own in place of this host.
    let mut url = Url::parse("http://members")?;
    url.set_path(head.uri.path());
    url.set_query(head.uri.query());
    let mut request = reqwest::Request::new(head.method, url);
    (*request.headers_mut(), *request.body_mut()) = (head.headers, Some(body));
    Ok(request)
}

#[derive(Debug)]
pub struct Unreadable;

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the request's JSON was cut off, or is over 32 MiB\n")
    }
}

impl std::error::Error for Unreadable {}
