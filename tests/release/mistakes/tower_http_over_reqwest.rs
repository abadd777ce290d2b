use tower::{ServiceBuilder, ServiceExt};
use tower_http::trace::TraceLayer;
use tower_keel::{http::ReqwestClient, presets};

fn send(http: ReqwestClient, request: hyper::Request<String>) {
    let client =
        ServiceBuilder::new().layer(presets::client()).layer(TraceLayer::new_for_http()).service(http);
    let _ = client.oneshot(request);
}

fn main() {}
