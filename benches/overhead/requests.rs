//! The rows whose requests are HTTP's or gRPC's.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    hint::black_box,
    sync::mpsc,
    time::Duration,
};

use axum::{Router, error_handling::HandleErrorLayer, routing::get};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, duplex};
use tonic::{GrpcMethod, body::Body};
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_keel::{
    config::Config,
    grpc::Grpc,
    http::{Http, RetryOptions},
    presets,
};

use crate::{
    peers,
    timing::{Caller, Contestant, after, contestant, layers, row},
};

const VALUE: &str = "a value of a usual length";

pub fn all() {
    headers();
    of_reqwest();
    hosts();
    grpc();
    waiting();
    config();
    server();
}

/// One thread keeps `service`, and sends it what `request` makes.
pub fn kept<S, Req>(service: S, request: impl Fn(u32) -> Req + Sync + 'static) -> Contestant
where
    S: Service<Req> + Clone + Send + 'static,
{
    contestant(service, request, Caller::Keeps, 1)
}

pub fn copies<Req: Clone>(request: &Req) -> impl Fn(u32) -> Req + use<Req> {
    let request = request.clone();
    move |_| request.clone()
}

fn answer(request: Request<()>) -> Ready<Result<Response<()>, Infallible>> {
    drop(black_box(request));
    ready(Ok(Response::new(())))
}

pub fn for_reqwest(request: Request<Bytes>) -> impl Fn(u32) -> reqwest::Request {
    let request = reqwest::Request::try_from(request).unwrap();
    move |_| request.try_clone().unwrap()
}

pub fn eight_headers() -> Request<()> {
    let mut request = Request::get("https://api.example.com/v1/items?page=2").body(()).unwrap();
    for number in 0..8 {
        let name = HeaderName::try_from(format!("x-header-{number}")).unwrap();
        request.headers_mut().insert(name, HeaderValue::from_str(VALUE).unwrap());
    }
    request
}

/// Half of its headers have names that `http` knows, and those cost nothing to clone.
#[tokio::main(flavor = "current_thread")]
async fn parsed_by_hyper() -> Request<()> {
    let names = ["host", "accept", "authorization", "user-agent", "x-a", "x-b", "x-c", "x-d"];
    let headers = names.map(|name| format!("{name}: {VALUE}\r\n")).concat();
    let ((mut client, server), (sender, parsed)) = (duplex(4096), mpsc::channel());
    let head = format!("GET /v1/items?page=2 HTTP/1.1\r\n{headers}\r\n");
    client.write_all(head.as_bytes()).await.unwrap();
    let keep = hyper::service::service_fn(|request: Request<_>| {
        ready(sender.send(request.map(drop)).map(|()| Response::new(String::new())))
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).serve_connection(TokioIo::new(server), keep).await.unwrap();
    parsed.recv().unwrap()
}

fn headers() {
    let (made, parsed, mut once) = (eight_headers(), parsed_by_hyper(), eight_headers());
    once.extensions_mut().insert(RetryOptions::new().max_retries(0));
    for (name, ours, theirs) in [
        ("8 headers", &made, &made),
        ("8 headers, parsed by hyper", &parsed, &parsed),
        ("8 headers, no retries", &once, &made),
    ] {
        row(
            &format!("{name} / tower's Retry alone"),
            kept(layers(Http::client()).layer(service_fn(answer)), copies(ours)),
            kept(peers::tower_retry(service_fn(answer)), copies(theirs)),
        );
    }
}

// By now the program has used `RetryOptions`, which must cost other requests nothing.
fn of_reqwest() {
    let inner = service_fn(|request| ready(Ok::<_, Infallible>(peers::empty_response(request))));
    let request = || for_reqwest(eight_headers().map(|()| Bytes::new()));
    row(
        "8 headers, presets::client() on reqwest's request / reqwest-retry",
        kept(presets::client().layer(inner), request()),
        kept(peers::reqwest_retry(peers::empty_response), request()),
    );
}

/// Requests to so many `hosts`, in an order that no prefetcher can follow.
pub fn to_hosts(hosts: u32) -> impl Fn(u32) -> Request<()> + Clone {
    move |number| {
        let host = u64::from(number) * 7919 % u64::from(hosts);
        Request::get(format!("https://host-{host}.example.com/")).body(()).unwrap()
    }
}

fn hosts() {
    for keys in [1000, 10_000] {
        let request = to_hosts(keys);
        let (budget, retry, breaker) = layers(Http::client());
        row(
            &format!("per_host, {keys} keys / our unkeyed stack"),
            kept((budget, retry, breaker.per_host()).layer(service_fn(answer)), request.clone()),
            kept(layers(Http::client()).layer(service_fn(answer)), request),
        );
    }
    let client = || presets::client().layer(service_fn(answer));
    row(
        "presets::client(), 10000 hosts / one host",
        kept(client(), to_hosts(10_000)),
        kept(client(), to_hosts(1)),
    );
}

/// A unary call, with both bodies read to their ends. No peer can send tonic's request again.
fn grpc() {
    let message = || Full::new(Bytes::from_static(b"\0\0\0\0\x02\x08\x01"));
    let server = service_fn(move |request: Request<Body>| async move {
        black_box(request.into_body().collect().await?);
        let status = (HeaderName::from_static("grpc-status"), HeaderValue::from_static("0"));
        let trailers = ready(Some(Ok(HeaderMap::from_iter([status]))));
        Ok::<_, BoxError>(Response::new(Body::new(message().with_trailers(trailers))))
    });
    let head = Request::post("/shop.Orders/Get").header("te", "trailers");
    let head = head.header("content-type", "application/grpc");
    let head = head.extension(GrpcMethod::new("shop.Orders", "Get")).body(()).unwrap();
    let request = move |_| head.clone().map(|()| Body::new(message()));
    let read = async |response: Response<Body>| Ok::<_, BoxError>(response.collect().await?);
    row(
        "a gRPC call / the same with no layers",
        kept(layers(Grpc::client()).layer(server).and_then(read), request.clone()),
        kept(server.and_then(read), request),
    );
}

/// Only an attempt that waits starts the timer of a preset's limit for the head.
fn waiting() {
    let inner = service_fn(async |request| {
        after(1, ()).await;
        answer(request).await
    });
    row(
        "8 headers, pending once, presets::client() / the three layers",
        kept(presets::client().layer(inner), copies(&eight_headers())),
        kept(layers(Http::client()).layer(inner), copies(&eight_headers())),
    );
}

fn config() {
    let inner = service_fn(answer);
    for (name, text) in [("a config", ""), ("a config with a route", "routes.'/a'.retry = {}")] {
        let layer = toml::from_str::<Config>(text).unwrap().to_layer(Http::client());
        for (caller, how) in [(Caller::Keeps, ""), (Caller::Clones, ", cloned")] {
            row(
                &format!("8 headers, {name}{how} / presets::client()"),
                contestant(layer.layer(inner), copies(&eight_headers()), caller, 1),
                contestant(presets::client().layer(inner), copies(&eight_headers()), caller, 1),
            );
        }
    }
}

/// An axum route whose handler waits once, with the response's body read to its end.
fn server() {
    let router = || Router::new().route("/v1/items", get(|| after(1, "done")));
    let of_tower = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(async |_: BoxError| StatusCode::SERVICE_UNAVAILABLE))
        .timeout(Duration::from_secs(30))
        .load_shed()
        .concurrency_limit(100);
    let read =
        async |response: axum::response::Response| Ok::<_, BoxError>(response.collect().await?);
    let [ours, theirs] = [router().layer(presets::server()), router().layer(of_tower)].map(|app| {
        let request = copies(&eight_headers());
        let request = move |number| request(number).map(|()| axum::body::Body::empty());
        kept(ServiceExt::<axum::extract::Request>::and_then(app.with_state(()), read), request)
    });
    row("presets::server() on an axum route / tower's timeout, load shed and limit", ours, theirs);
}
